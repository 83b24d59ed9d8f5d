"""From a model's card and weights to predictive distributions, for tests and for `predict`."""
