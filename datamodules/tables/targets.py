"""Reads the target of a user's table, and decides between regression and classification."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from datamodules.core.columns import Numbers
from datamodules.core.errors import InputError
from datamodules.core.limits import check_limit
from datamodules.core.names import named, natural_order
from datamodules.core.sources import TableSource
from datamodules.tables import spellings
from datamodules.tables.cells import Cells
from datamodules.tables.notation import AMBIGUOUS_MARKERS
from datamodules.tables.sentinels import sentinel_numbers
from datamodules.tables.sheet import read_sheet
from datamodules.tables.totals import without_totals

LEAST_ROWS = 20
"""The fewest rows that a table can be split with."""
_MOST_WHOLE_CLASSES = 10
"""A target with up to this many distinct whole numbers is taken for classes."""
_YES_OR_NO = {"true", "false", "yes", "no", "y", "n"}


class Labelled(NamedTuple):
    """A table's cells, with the targets of the rows that have one."""

    cells: Cells
    has_target: NDArray[np.bool_]
    """A mask of the sheet's rows that have a target."""
    targets: NDArray[Any]
    """The targets of those rows: numbers, or indices into `classes`."""
    classes: tuple[str, ...]
    notes: list[str]
    """Sentences for the user. The first names the task."""


class _Target(NamedTuple):
    values: Numbers
    """Numbers or class indices, and NaN for a row that has no target."""
    classes: tuple[str, ...]
    notes: list[str]


def read_labelled(source: TableSource) -> Labelled:
    """Read a user's file and its target, without any rows of totals."""
    cells, totals = _data_rows(source)
    sheet, name = cells.sheet, cells.sheet.find(source.target)
    if reason := sheet.unreadable.get(name):
        raise InputError(f"The column '{name}' of {sheet.origin} cannot be a target, as {reason}.")
    if cells.is_empty(name):
        raise InputError(f"The target '{name}' of {sheet.origin} is empty.")
    if _is_numbers(cells, name, source.task):
        targets, classes, notes = _numeric_target(cells, name, source)
    else:
        targets, classes, notes = _labelled_target(cells, name, source)
    has_target = ~np.isnan(targets)
    known = targets[has_target]
    _check_learnable(known, name, sheet.origin)
    notes = [
        _task_note(source, classes, name, cells.units.get(name)),
        *sheet.notes,
        *totals,
        *notes,
    ]
    if sheet.encoding_note:
        notes.append(sheet.encoding_note)
    if not has_target.all():
        notes.append(f"Left out, as they have no target: {(~has_target).sum():,} rows.")
    return Labelled(cells, has_target, known.astype(np.int64) if classes else known, classes, notes)


def _data_rows(source: TableSource) -> tuple[Cells, list[str]]:
    """Return the cells of the rows that are data, and notes on the summary rows."""
    path = Path(source.table)
    sheet = read_sheet(path, [source.target], source.sheet, source.encoding, least_rows=LEAST_ROWS)
    ignored = tuple(f"{sheet.find(name)}." for name in source.ignore)
    for name in sheet.cells.columns:  # The fields of records that are to be ignored.
        if any(name.startswith(start) and start[:-1] in sheet.unreadable for start in ignored):
            sheet.unreadable[name] = "part of an ignored column"
    cells = Cells(sheet, source.decimal, source.dates, source.missing, source.letter_case)
    if source.text:
        return cells, []
    return without_totals(cells, sheet.find(source.target), source.summary_rows)


def _is_numbers(cells: Cells, name: str, task: str) -> bool:
    """Return whether the target is to be parsed as numbers, which may still stand for classes."""
    may_have_unit = cells.share_of_numbers(name) < 1
    if may_have_unit and (
        task == "regression" or cells.labels(name).nunique() > _MOST_WHOLE_CLASSES + 1
    ):
        cells.find_unit(name)
    if task != "auto":
        return task == "regression"
    return cells.share_of_numbers(name) > 0.5 and not cells.is_codes(name)


def _numeric_target(cells: Cells, name: str, source: TableSource) -> _Target:
    values = cells.numbers(name, "Correct the cell, or set missing=WORD or task=classification.")
    if np.isnan(values).all():
        raise InputError(f"The target '{name}' of {cells.sheet.origin} is empty.")
    notes = []
    if name not in map(cells.sheet.find, source.numeric):
        sentinels = sentinel_numbers(values, reference=values)
        if source.task == "auto" and _are_classes(values):  # A class "other" is often coded 99.
            sentinels = tuple(value for value in sentinels if not 0 < value < 100)
        if sentinels:
            marked = np.isin(values, sentinels)
            values = np.where(marked, np.nan, values)
            notes.append(
                f"Sentinel values, treated as a missing target (numeric={name} keeps them): "
                f"{named(cells.quoted(name, marked))}."
            )
    if source.task == "regression" or not _are_classes(values):
        return _Target(values, (), notes)
    distinct = np.unique(values[~np.isnan(values)])
    indices = np.where(np.isnan(values), np.nan, np.searchsorted(distinct, values))
    return _Target(indices, tuple(f"{value:.15g}" for value in distinct), notes)


def _are_classes(values: Numbers) -> bool:
    distinct = np.unique(values[~np.isnan(values)])
    are_few_whole = len(distinct) <= _MOST_WHOLE_CLASSES and bool((distinct % 1 == 0).all())
    return are_few_whole or len(distinct) == 2


def _labelled_target(cells: Cells, name: str, source: TableSource) -> _Target:
    labels = cells.labels(name, _marks_that_are_classes(cells, name, source))
    labels, joined = spellings.joined(labels, source.letter_case)
    classes = sorted(set(labels.unique().tolist()) - {""}, key=natural_order)
    check_limit("classes", len(classes), f"The target '{name}'")
    if len(classes) > max(_MOST_WHOLE_CLASSES, (labels != "").sum() / 2):
        raise InputError(
            f"The target '{name}' of {cells.sheet.origin} has {len(classes)} values, such "
            f"as '{classes[0]}'. Most are too rare to be classes. Numbers need task=regression, "
            "and one unit."
        )
    if source.letter_case == "auto" and (apart := spellings.several_spellings(classes)):
        unclear = next(filter(spellings.case_may_matter, apart))
        raise InputError(
            f"The target '{name}' of {cells.sheet.origin} has both '{unclear[0]}' and "
            f"'{unclear[1]}'. Set letter_case=ignore if they are one class, or letter_case=keep "
            "if they are two."
        )
    notes = []
    if joined:
        examples = named([" = ".join(group) for group in joined])
        notes.append(f"Spellings of one class (letter_case=keep separates them): {examples}.")
    if marks := [label for label in classes if label in AMBIGUOUS_MARKERS]:
        notes.append(f"Treated as a class, not as missing (missing= changes that): {named(marks)}.")
    indices = pd.Index(classes).get_indexer(pd.Index(labels))
    return _Target(np.where(indices < 0, np.nan, indices), tuple(classes), notes)


def _marks_that_are_classes(cells: Cells, name: str, source: TableSource) -> set[str]:
    """Return the ambiguous markers in the target, such as NA, that are the names of classes."""
    marks = (cells.missing_markers(name) & set(AMBIGUOUS_MARKERS)) - set(source.missing)
    if not marks or name in map(cells.sheet.find, source.categorical):
        return marks
    others = set(cells.labels(name).unique().tolist()) - {""}
    if "+" in others:
        return marks & {"-"}
    if cells.share_of_numbers(name) > 0.5 or {label.lower() for label in others} <= _YES_OR_NO:
        return set()
    unclear = marks & {"NA", "na", "-"}
    if all(len(label) > 1 and label.isupper() for label in others):  # Codes, as EU and APAC are.
        unclear -= {"NA"}
    for mark in sorted(unclear):
        if not _stands_among_numbers(cells, mark):
            raise InputError(
                f"In the target '{name}' of {cells.sheet.origin}, '{mark}' may be a class or a "
                f"missing value. Set missing={mark} to leave its rows out, or categorical={name} "
                "to keep it as a class."
            )
    return marks - unclear


def _stands_among_numbers(cells: Cells, mark: str) -> bool:
    """Return whether a column of numbers has this marker, where it can only mean "missing"."""
    return any(
        cells.share_of_numbers(column) == 1 and mark in cells.missing_markers(column)
        for column in cells.sheet.cells.columns
    )


def _check_learnable(targets: NDArray[np.float64], name: str, origin: str) -> None:
    if len(targets) < LEAST_ROWS:
        raise InputError(
            f"{origin} has {len(targets)} rows with a target, which is too few to split. "
            f"It needs at least {LEAST_ROWS}."
        )
    if np.ptp(targets) == 0:
        raise InputError(f"The target '{name}' of {origin} is constant: nothing to learn.")


def _task_note(source: TableSource, classes: tuple[str, ...], name: str, unit: str | None) -> str:
    regression = f"regression, in {unit}" if unit else "regression"
    task = f"classification into {named(classes)}" if classes else regression
    other_task = "regression" if classes else "classification"
    hint = f" (task={other_task} changes that)" if source.task == "auto" else ""
    return f"The target '{name}' is for {task}{hint}."
