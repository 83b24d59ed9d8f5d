"""What a study needs to know of a dataset. Free of torch, so that planning is quick."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from datamodules.seeding import Member

if TYPE_CHECKING:
    from datamodules.stacked import StackDataModule

TaskName = Literal["regression", "classification", "segmentation"]


@dataclass(frozen=True)
class Facts:
    """A dataset's description, as the study folder keeps it."""

    task: TaskName
    digest: str
    inputs: int
    """Features of a row, or channels of an image."""
    classes: tuple[str, ...]
    """Empty for regression."""
    train_rows: int
    validation_rows: int
    test_rows: int
    fixed_split: bool
    published_splits: int | None = None


@dataclass(frozen=True)
class Loading:
    """How one training reads a dataset."""

    steps: int
    batch_size: int
    validation_rows: int
    """The most rows that a validation check reads."""
    refit: bool = False
    """Train on the training and validation rows together."""


class Dataset(ABC):
    """Data that has been read and checked, but not yet split or scaled."""

    @property
    @abstractmethod
    def facts(self) -> Facts: ...

    @abstractmethod
    def datamodule(self, members: Sequence[Member], loading: Loading) -> "StackDataModule":
        """The splits of these members, side by side."""
