"""An import path of the first release."""

from datamodules.images.image_set import ImageSet as Scenes

__all__ = ["Scenes"]
