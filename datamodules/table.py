"""An import path of the first release."""

from datamodules.tables.table import Table

__all__ = ["Table"]
