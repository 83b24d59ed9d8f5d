"""Datasets, and the datamodules that split, scale and batch them.

Start with `datamodules.core.dataset.Dataset`, which is all that a study knows of its data, and
`datamodules.catalog`, which lists the datasets that a study can name.
"""
