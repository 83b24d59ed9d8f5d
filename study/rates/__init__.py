"""How rates move in training."""
