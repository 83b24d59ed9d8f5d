"""Test examples. Only an evaluation may import this."""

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
    __test__ = False  # For pytest.

    batches: Callable[[], Iterable[Batch]]
    """Every test example, in order."""
    rows: Indices
    """Their places from 0: in a table or a user's file, or else among the test examples."""
    target_scale: float = 1.0
    target_centre: float = 0.0
    targets: NDArray[Any] | None = None
    """A regression's, in their own units."""
    files: Sequence[str] = ()
    shifted: Callable[[str, int], Iterable[Batch]] = lambda shift, severity: ()
    """The same images under one of the dataset's shifts."""
    outliers: Callable[[], Iterable[Tensor]] = tuple
    """Inputs from another distribution."""
    examples: Callable[[], Iterable[tuple[NDArray[np.uint8], Batch]]] = tuple
    """A few images to show, each with its batch of one."""
