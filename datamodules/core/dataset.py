"""The interface between a study and its data. It imports no torch, so that planning is quick."""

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
    """The base class of all data that a study runs on: read and checked, but not yet split.

    Most new datasets need no subclass: build a `Table` from arrays, or an `ImageSet` from images. A
    subclass must implement three members:

    - `info`, which describes the task and the sizes of the split;
    - `datamodule`, which gives one seed's training and validation batches;
    - `test_set`, which gives that seed's test batches.

    A regression also implements `training_rows`. All other members are optional. A dataset is
    pickled and sent to the workers, and must give the same batches in each of them.

    Example:
        >>> import numpy as np
        >>> from datamodules.tables.table import Table
        >>> dataset = Table(features=np.eye(100)[:, :3], targets=np.arange(100.0))
        >>> loading = LoaderSettings(steps=5, batch_size=8, validation_rows=100)
        >>> data = dataset.datamodule(Member(seed=0), loading)
        >>> x, y = next(iter(data.train_dataloader()))
        >>> tuple(x.shape), tuple(y.shape)
        ((8, 3), (8,))
        >>> len(dataset.test_set(data).rows)
        10
    """

    notes: tuple[str, ...] = ()
    """Sentences that tell the user how their own data was read and split."""
    may_be_mirrored: bool = True
    """Whether `images.flip=auto` mirrors its training images. Only an `ImageSet` uses this."""

    @property
    def stackable(self) -> bool:
        """Whether `stacked` can give the batches of several seeds side by side."""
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
        """The names of the distribution shifts that it can be tested under, such as `noise`."""
        return ()

    def with_gap_splits(self, seeds: Sequence[int]) -> tuple["Dataset", list[int]]:
        """Return the dataset with gap splits, and those of the seeds that have different gaps.

        A dataset must implement this only if `gap` is among its `shifts`.
        """
        raise NotImplementedError

    @property
    @abstractmethod
    def info(self) -> DatasetInfo:
        """The dataset's task, sizes and digest."""

    @abstractmethod
    def datamodule(self, member: Member, loading: LoaderSettings) -> "DataModule":
        """Return one network's training and validation examples, which are all that it may see.

        Args:
            member: The seed, which chooses the split, and the replica, which changes only the
                batches.
            loading: The number of steps, the batch size and other settings of the training.
        """

    @abstractmethod
    def test_set(self, data: Any) -> "TestSet":
        """Return the test examples of one seed, encoded as its training examples are.

        Args:
            data: What `datamodule` returned for that seed.
        """

    def training_rows(self, seed: int) -> tuple[NDArray[Any] | None, NDArray[Any]]:
        """Return one seed's unscaled training data, from which a regression's likelihood is chosen.

        Returns:
            The features, shaped (rows, columns), or None if the data is not a table; and the
            targets, shaped (rows,).
        """
        raise NotImplementedError

    def stacked(self, members: Sequence[Member], loading: LoaderSettings) -> "DataModule":
        """Return a datamodule for networks that train side by side on rows of numbers.

        Its inputs are shaped (members, rows, inputs), and its targets (members, rows). Unless the
        dataset is `stackable`, there is only one member.
        """
        raise NotImplementedError

    def check(self, loading: LoaderSettings) -> None:  # noqa: B027 - most have nothing to check
        """Raise an InputError if the data cannot be loaded with these settings."""

    def notes_on(self, loading: LoaderSettings) -> list[str]:
        """Return sentences on what these settings do to the data, such as cutting long texts."""
        return []

    def prepare(self, loading: LoaderSettings) -> float:
        """Do the work that all trainings share, such as filling a cache of resized images.

        Returns:
            The seconds that a backbone took to compute features, in this call or in an earlier one.
        """
        return 0.0

    def fingerprint(self) -> str:
        """Return a digest of what it reads from disk, to check that workers have the same data."""
        return ""

    def sample(self, count: int) -> Self:
        """Return a part with `count` training rows that is quick to prepare, or else all of it.

        The study times a few steps on it, and checks that the network runs.
        """
        return self
