"""The rule by which a user's table is split."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from datamodules.core.errors import InputError
from datamodules.core.sources import TableSource
from datamodules.core.splits import PART_NAMES, Assigned, Grouped, Resampled, Rule, Stratified
from datamodules.tables.cells import Cells
from datamodules.tables.notation import NAMES


def choose_split(
    source: TableSource, cells: Cells, kept: NDArray[np.bool_], targets: NDArray[Any], classes: bool
) -> tuple[Rule, str]:
    """The rule, and its description."""
    chosen = next((c for c in (source.group, source.time, source.split_column) if c), None)
    if chosen is None:
        if source.split == "stratified" or (source.split == "auto" and classes):
            deciles = np.quantile(targets, np.arange(1, 10) / 10)
            strata = targets.astype(np.int64) if classes else np.searchsorted(deciles, targets)
            return Stratified(strata), "at random for each seed, stratified by the target"
        return Resampled(), "at random for each seed"

    name = cells.sheet.find(chosen)
    labels = cells.labels(name, NAMES if source.group else ())[kept]
    if (labels == "").any():
        cells.refuse(name, labels == "", "is a gap, so the row has no place in the split")
    if source.group:
        groups, distinct = pd.factorize(labels)
        if len(distinct) < 3:
            raise InputError(f"'{name}' has {len(distinct)} groups, and a split needs at least 3.")
        return Grouped(groups), f"by the {len(distinct):,} groups of '{name}', anew for each seed"
    if source.time:
        return _by_time(cells, name, labels, kept), f"by '{name}': the latest rows test"
    return _as_named(cells, name, labels), f"as '{name}' says"


def _by_time(cells: Cells, name: str, labels: "pd.Series[str]", kept: NDArray[np.bool_]) -> Rule:
    if (months := labels.str.fullmatch(r"(0?\d|1[0-2])[.,](19|20)\d\d")).all():
        cells.refuse(name, months, "may be a month and a year", "Write it as 2024-01.")
    times = cells.numbers(name) if cells.share_of_numbers(name) > 0.5 else cells.days(name)
    if len(np.unique(times[kept])) < 3:
        raise InputError(f"'{name}' has fewer than 3 different times, too few to split by.")
    return Assigned.by_time(times[kept])


def _as_named(cells: Cells, name: str, labels: "pd.Series[str]") -> Rule:
    parts = labels.str.lower().map(PART_NAMES)
    if parts.isna().any():
        cells.refuse(name, parts.isna(), "is none of train, validation and test")
    if (parts == 0).sum() < 2 or not (parts == 2).any():
        raise InputError(f"The column '{name}' needs both train and test rows.")
    return Assigned.completed(np.array(parts, np.int64))
