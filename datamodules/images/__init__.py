"""Images and masks: reading users' folders, and caching, augmenting and batching the images.

A *frame* is one image of a dataset, with its class or its mask. `user_folders.load` turns a user's
folders into an `ImageSet` of frames. `frame_cache` resizes each frame once, and `datamodule` makes
batches from that cache.
"""
