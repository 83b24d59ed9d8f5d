"""What every kind of data shares: the dataset's interface, splits, seeds and limits."""
