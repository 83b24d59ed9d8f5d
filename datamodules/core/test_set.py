"""Test examples. Only an evaluation may import this."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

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
    target_scale: float = 1.0
    outliers: Callable[[], Iterable[Tensor]] = tuple
    """Inputs from another distribution."""
    examples: Callable[[], Iterable[tuple[NDArray[np.uint8], Batch]]] = tuple
    """A few images to show, each with its batch of one."""
    file_rows: Indices | None = None
    """Where the examples stand in a user's table."""
