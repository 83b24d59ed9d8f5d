"""A user's table as a dataset: its target, its features and its split."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from datamodules.core.errors import InputError
from datamodules.core.limits import check_limit
from datamodules.core.sources import TableSource
from datamodules.core.splits import PART_NAMES, Assigned, Grouped, Resampled, Rule, Stratified
from datamodules.tables import tails
from datamodules.tables.cells import Cells, natural_order
from datamodules.tables.features import Features, has_case_twins, named, quoted_cells
from datamodules.tables.notation import NAMES
from datamodules.tables.sheet import read_sheet
from datamodules.tables.table import Table, fingerprint
from datamodules.tables.totals import total_rows

LEAST_ROWS = 20
_MOST_WHOLE_CLASSES = 10
_TRUTHS = {"", "true", "false", "yes", "no", "y", "n"}


class Labelled(NamedTuple):
    cells: Cells
    kept: NDArray[np.bool_]
    """Which of the sheet's rows have a target."""
    targets: NDArray[Any]
    classes: tuple[str, ...]
    split: Rule
    notes: list[str]


def load(source: TableSource) -> Table:
    cells, kept, targets, classes, split, (task, *how) = read_labelled(source)
    features = _features(source, cells, kept, targets.astype(np.float64))
    all_rows = np.column_stack(features.values)
    values = all_rows if kept.all() else all_rows[kept]
    notes = [
        f"{len(targets):,} rows, {values.shape[1]:,} features. {task}",
        *how,
        *features.notes,
        *_row_notes(values, targets, classes),
    ]
    return Table(
        values,
        targets,
        classes,
        split,
        named_columns=tuple(features.columns),
        file_rows=np.flatnonzero(kept),
        file_fingerprint=fingerprint(all_rows),
        notes=tuple(notes),
    )


def read_labelled(source: TableSource) -> Labelled:
    sheet = read_sheet(Path(source.table), [source.target], source.sheet, source.encoding)
    reading = source.decimal, source.dates, source.missing
    totals = [] if source.text else total_rows(Cells(sheet, *reading))
    sheet = replace(sheet, cells=sheet.cells.drop(totals)) if totals else sheet
    cells, name = Cells(sheet, *reading), sheet.find(source.target)
    as_written = name in map(sheet.find, source.numeric)
    targets, classes = _target(cells, name, source.task)
    unlabelled, strays = np.isnan(targets), np.zeros(len(targets), bool)
    if not (classes or as_written):
        strays = tails.far_from(targets, tails.usual_span(targets, marker=False))
    kept = ~(unlabelled | strays)
    own = targets[kept]
    if len(own) < LEAST_ROWS:
        raise InputError(
            f"{sheet.origin} has {len(own)} rows with a target, which is too few to split. "
            f"It needs at least {LEAST_ROWS}."
        )
    if np.ptp(own) == 0:
        raise InputError(f"The target '{name}' of {sheet.origin} is constant: nothing to learn.")

    split, how = _split(source, cells, kept, own, bool(classes))
    task = f"classification into {named(classes)}" if classes else "regression"
    task += f", in {cells.units[name]}" if name in cells.units and not classes else ""
    doubtful, far = [c for c in classes if c in NAMES], quoted_cells(cells, name, strays)
    further = {
        sheet.encoding_note: sheet.encoding_note,
        f"Left out, as they hold totals: rows {named(list(map(str, totals)))}.": totals,
        f"Left out, as they have no target: {unlabelled.sum():,} rows.": unlabelled.any(),
        f"Left out, as their target is far from all others (numeric={name} keeps them): "
        f"{named(far)}.": far,
        f"Taken for a class, not a gap (missing= changes that): {named(doubtful)}.": doubtful,
    }
    notes = [
        f"The target '{name}' is for {task}"
        + (" (task= changes that)." if source.task == "auto" else "."),
        f"Split {how}.",
        *(note for note, applies in further.items() if applies),
    ]
    return Labelled(cells, kept, own.astype(np.int64) if classes else own, classes, split, notes)


def _target(cells: Cells, name: str, task: str) -> tuple[NDArray[np.float64], tuple[str, ...]]:
    """Numbers or class indices, NaN where there is none, and the classes."""
    if cells.is_empty(name):
        raise InputError(f"The target '{name}' of {cells.sheet.origin} is empty.")
    may_have_unit = cells.share_of_numbers(name) < 1
    if may_have_unit and (
        task == "regression" or cells.labels(name).nunique() > _MOST_WHOLE_CLASSES + 1
    ):
        cells.find_unit(name)
    is_numbers = cells.share_of_numbers(name) > 0.5 and not cells.is_codes(name)
    if task == "regression" or (task == "auto" and is_numbers):
        values = cells.numbers(name, "Mend the cell, or say missing=WORD or task=classification.")
        if np.isnan(values).all():
            raise InputError(f"The target '{name}' of {cells.sheet.origin} is empty.")
        distinct = np.unique(values[~np.isnan(values)])
        few_whole = len(distinct) <= _MOST_WHOLE_CLASSES and (distinct % 1 == 0).all()
        if task == "regression" or not (few_whole or len(distinct) == 2):
            return values, ()
        indices = np.where(np.isnan(values), np.nan, np.searchsorted(distinct, values))
        return indices, tuple(f"{value:.15g}" for value in distinct)
    labels = cells.labels(name)
    if not (is_numbers or set(labels.str.lower()) <= _TRUTHS):  # Among those, NA is surely a gap.
        labels = cells.labels(name, NAMES)
    classes = sorted(set(labels.unique()) - {""}, key=natural_order)
    check_limit("classes", len(classes), f"The target '{name}'")
    if len(classes) > max(_MOST_WHOLE_CLASSES, (labels != "").sum() / 2):
        raise InputError(
            f"The target '{name}' of {cells.sheet.origin} has {len(classes)} values, such "
            f"as '{classes[0]}'. Most are too rare to be classes. Numbers need task=regression, "
            "and one unit."
        )
    indices = pd.Index(classes).get_indexer(pd.Index(labels))
    return np.where(indices < 0, np.nan, indices), tuple(classes)


def _features(
    source: TableSource, cells: Cells, kept: NDArray[np.bool_], targets: NDArray[Any]
) -> Features:
    sheet = cells.sheet
    roles = (source.target, source.group, source.time, source.split_column, *source.ignore)
    taken = {sheet.find(name) for name in roles if name is not None}
    kinds = {sheet.find(name): "category" for name in source.categorical}
    kinds |= {sheet.find(name): "date" for name in source.dated}
    logs = {sheet.find(name) for name in source.logarithmic or ()}
    kinds |= {sheet.find(name): "number" for name in (*source.numeric, *logs)}
    features = Features(cells, kept, targets, sheet.find(source.target))
    for name in sheet.cells.columns:
        if name not in taken:
            features.add(
                name, kinds.get(name), None if source.logarithmic is None else name in logs
            )
    if not features.columns:
        raise InputError(" ".join([f"{sheet.origin} has no usable feature.", *features.notes]))
    inputs = sum(column.inputs for column in features.columns)
    check_limit("inputs after encoding", inputs, sheet.origin, "Leave some out with ignore=.")
    return features


def _split(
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
        if (months := labels.str.fullmatch(r"(0?\d|1[0-2])[.,](19|20)\d\d")).all():
            cells.refuse(name, months, "may be a month and a year", "Write it as 2024-01.")
        times = cells.numbers(name) if cells.share_of_numbers(name) > 0.5 else cells.days(name)
        if len(np.unique(times[kept])) < 3:
            raise InputError(f"'{name}' has fewer than 3 different times, too few to split by.")
        return Assigned.by_time(times[kept]), f"by '{name}': the latest rows test"
    parts = labels.str.lower().map(PART_NAMES)
    if parts.isna().any():
        cells.refuse(name, parts.isna(), "is none of train, validation and test")
    if (parts == 0).sum() < 2 or not (parts == 2).any():
        raise InputError(f"The column '{name}' needs both train and test rows.")
    return Assigned.completed(np.array(parts, np.int64)), f"as '{name}' says"


def _row_notes(values: NDArray[Any], targets: NDArray[Any], classes: tuple[str, ...]) -> list[str]:
    hashes = pd.util.hash_pandas_object(pd.DataFrame(values, copy=False), index=False)
    repeated = int(pd.DataFrame({"x": hashes, "y": targets}).duplicated().sum())
    counts = np.bincount(targets.astype(np.int64)).tolist() if classes else []
    rare = [name for name, count in zip(classes, counts, strict=True) if count < 5]
    notes = {
        f"Duplicate rows are kept, so one may train while its copy tests: {repeated:,}.": repeated,
        f"Classes with fewer than 5 rows, which may be slips: {named(rare)}.": rare,
        "Classes that differ only in letter case stay apart.": has_case_twins(classes),
    }
    return [note for note, applies in notes.items() if applies]
