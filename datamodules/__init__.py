"""Datasets, and the LightningDataModules that split, scale and batch them."""
