"""What a study needs to know of a dataset. Free of torch, so that planning is quick."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from datamodules.core.seeding import Member

if TYPE_CHECKING:
    from datamodules.core.datamodule import StackDataModule
    from datamodules.images.backbone import Backbone

TaskName = Literal["regression", "classification", "segmentation", "control"]
Layout = Literal["rows", "images", "other"]
"""What one example is: a vector, an image with its channels first, or anything else."""

VOID = 255
"""The label of a pixel that counts neither in the loss nor in the metrics."""


@dataclass(frozen=True)
class DatasetInfo:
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
    layout: Layout = "rows"

    @property
    def resampled(self) -> bool:
        """Whether the seeds draw their splits from the same rows."""
        return self.rows > 0 and not self.fixed_split

    @property
    def rows(self) -> int:
        return self.train_rows + self.validation_rows + self.test_rows


class Input(NamedTuple):
    """One example as a network gets it. Its first axis holds the features or channels."""

    shape: tuple[int, ...]
    integer: bool = False


@dataclass(frozen=True)
class Transforms:
    """How frames are shown to a network. Tables ignore it."""

    size: tuple[int, int] | None = None
    """Width and height."""
    crop: int | None = None
    full_frames: float = 0.0
    """The share of the steps, at the end, that go without cropping."""
    flip: bool = False
    backbone: "Backbone | None" = None
    mixed: bool = False
    """Whether the backbone may compute in bfloat16."""


@dataclass(frozen=True)
class LoaderSettings:
    """How one training reads a dataset."""

    steps: int
    batch_size: int
    validation_rows: int
    """The most rows that a validation check reads."""
    refit: bool = False
    """Train on the training and validation rows together."""
    train_rows: int | None = None
    """Train on this many of a table's training rows, drawn by the seed."""
    view: Transforms = field(default_factory=Transforms)


class Dataset(ABC):
    """Data that has been read and checked, but not yet split or scaled."""

    notes: tuple[str, ...] = ()
    """How a user's own data was read, in sentences."""

    @property
    def stackable(self) -> bool:
        """Whether several seeds can be read side by side."""
        return False

    @property
    @abstractmethod
    def info(self) -> DatasetInfo: ...

    @abstractmethod
    def datamodule(self, members: Sequence[Member], loading: LoaderSettings) -> "StackDataModule":
        """The splits of these members, side by side."""

    def check(self, loading: LoaderSettings) -> None:  # noqa: B027 - most have nothing to check
        """Raise an InputError if the data cannot be loaded in this way."""

    def prepare(self, loading: LoaderSettings) -> float:
        """Do the work that all trainings share. Returns the seconds that features took, ever."""
        return 0.0

    def fingerprint(self) -> str:
        """Of what the dataset reads from this machine's disk, to compare with another machine."""
        return ""

    def sample(self, count: int) -> Self:
        """A part that is quick to prepare and has `count` rows to train on, for timing."""
        return self
