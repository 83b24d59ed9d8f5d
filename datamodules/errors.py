"""An import path of the first release."""

from datamodules.core.errors import InputError

__all__ = ["InputError"]
