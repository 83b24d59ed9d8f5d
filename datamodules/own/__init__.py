"""Readers of a user's own tables, image folders and LightningDataModules."""
