"""Datasets, and the datamodules that split, scale and batch them."""
