"""The parts that every kind of data shares: the dataset interface, splits, seeds and limits."""
