"""What a study asks of a dataset. Free of torch, so that planning is quick."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from datamodules.core.descriptions import DatasetInfo, LoaderSettings
from datamodules.core.seeding import Member

if TYPE_CHECKING:
    from datamodules.core.datamodule import DataModule
    from datamodules.core.test_set import TestSet


class Dataset(ABC):
    """Data that has been read and checked, but not yet split or scaled."""

    notes: tuple[str, ...] = ()
    """How a user's own data was read, in sentences."""
    may_be_mirrored: bool = True
    """What `images.flip=auto` means for it. Only frames are ever mirrored."""

    @property
    def stackable(self) -> bool:
        """Whether several seeds can be read side by side."""
        return False

    @property
    def has_independent_rows(self) -> bool:
        """Whether a random part of the training rows is as new to a model as the test rows are."""
        return False

    def part_sizes(self, seed: int) -> tuple[int, ...]:
        """Return how many rows train, validate and test. Seeds stack only where these agree."""
        return self.info.train_rows, self.info.validation_rows, self.info.test_rows

    @property
    def shifts(self) -> tuple[str, ...]:
        """Those that it can be tested under."""
        return ()

    def with_gaps(self, seeds: Sequence[int]) -> tuple["Dataset", list[int]]:
        """For the shift `gap`: the data so split, and those of the seeds whose gaps differ."""
        raise NotImplementedError

    @property
    @abstractmethod
    def info(self) -> DatasetInfo: ...

    @abstractmethod
    def datamodule(self, member: Member, loading: LoaderSettings) -> "DataModule":
        """One member's training and validation examples: all that a fit is given."""

    @abstractmethod
    def test_set(self, data: Any) -> "TestSet":
        """The test examples that belong to one of its datamodules, encoded as that one's are."""

    def training_rows(self, seed: int) -> tuple[NDArray[Any] | None, NDArray[Any]]:
        """For a regression: one seed's training features, if it is a table, and their targets."""
        raise NotImplementedError

    def stacked(self, members: Sequence[Member], loading: LoaderSettings) -> "DataModule":
        """For rows of numbers: a datamodule whose tensors have a leading member axis."""
        raise NotImplementedError

    def check(self, loading: LoaderSettings) -> None:  # noqa: B027 - most have nothing to check
        """Raise an InputError if the data cannot be loaded in this way."""

    def notes_on(self, loading: LoaderSettings) -> list[str]:
        """What the user should know about loading it in this way."""
        return []

    def prepare(self, loading: LoaderSettings) -> float:
        """Do the work that all fits share. Returns the seconds that features took, ever."""
        return 0.0

    def fingerprint(self) -> str:
        """Of what the dataset reads from this machine's disk, to compare with another machine."""
        return ""

    def sample(self, count: int) -> Self:
        """A part that is quick to prepare and has `count` rows to train on, for timing."""
        return self
