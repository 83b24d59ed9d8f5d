"""The test examples of one seed. An import contract lets only the evaluation read them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from datamodules.core.datamodule import Batch
from datamodules.core.splits import Indices


@dataclass(frozen=True)
class TestSet:
    """The test examples of one seed, encoded as its training examples are.

    `Dataset.test_set` returns one. Only `batches` and `rows` are required. Batches are given as
    functions, so that they are made only when needed and can be read more than once.

    Example:
        >>> import torch
        >>> x, y = torch.zeros(10, 3), torch.zeros(10, dtype=torch.long)
        >>> test_set = TestSet(batches=lambda: [(x, y)], rows=np.arange(10))
        >>> [len(targets) for inputs, targets in test_set.batches()]
        [10]
    """

    __test__ = False  # Or pytest would take it for a class of tests.

    batches: Callable[[], Iterable[Batch]]
    """A function that gives batches `(inputs, targets)` with every test example once, in order."""
    rows: Indices
    """Each example's position from 0: in its table or file, or else among the test examples."""
    target_scale: float = 1.0
    """The scale that a regression's targets were divided by."""
    target_centre: float = 0.0
    """The mean that was subtracted from a regression's targets."""
    targets: NDArray[Any] | None = None
    """A regression's targets in their own units, shaped (examples,)."""
    files: Sequence[str] = ()
    """Each example's file name, if the examples are image files."""
    shifted: Callable[[str, int], Iterable[Batch]] = lambda shift, severity: ()
    """A function of a shift's name and severity that gives the batches with corrupted images."""
    outliers: Callable[[], Iterable[Tensor]] = tuple
    """A function that gives batches of out-of-distribution inputs, without targets."""
    examples: Callable[[], Iterable[tuple[NDArray[np.uint8], Batch]]] = tuple
    """A function that gives a few images for the report: pixels shaped (height, width, 3), each
    with its batch of one."""
