"""A user's LightningDataModule as a dataset."""
