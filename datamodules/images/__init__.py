"""Images and masks: reading users' folders, caching and batching."""
