"""Which rows of a user's table have a target, and what it is."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from datamodules.core.errors import InputError
from datamodules.core.limits import check_limit
from datamodules.core.names import named, natural_order
from datamodules.core.sources import TableSource
from datamodules.tables import tails
from datamodules.tables.cells import Cells
from datamodules.tables.notation import NAMES
from datamodules.tables.sheet import read_sheet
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
    notes: list[str]


def read_labelled(source: TableSource) -> Labelled:
    cells, totals = _without_totals(source)
    sheet, name = cells.sheet, cells.sheet.find(source.target)
    as_written = name in map(sheet.find, source.numeric)
    targets, classes = _target(cells, name, source.task)
    unlabelled, strays = np.isnan(targets), np.zeros(len(targets), bool)
    if not (classes or as_written):
        strays = tails.far_from(targets, tails.usual_span(targets, marker=False))
    kept = ~(unlabelled | strays)
    own = targets[kept]
    _check_learnable(own, name, sheet.origin)
    notes = [
        _task_note(source, classes, name, cells.units.get(name)),
        *filter(None, [sheet.encoding_note]),
        *_left_out_notes(name, totals, int(unlabelled.sum()), cells.quoted(name, strays)),
    ]
    if doubtful := [label for label in classes if label in NAMES]:
        notes.append(f"Taken for a class, not a gap (missing= changes that): {named(doubtful)}.")
    return Labelled(cells, kept, own.astype(np.int64) if classes else own, classes, notes)


def _without_totals(source: TableSource) -> tuple[Cells, list[int]]:
    """The other rows' cells, and the numbers of the rows that hold totals."""
    sheet = read_sheet(Path(source.table), [source.target], source.sheet, source.encoding)
    reading = source.decimal, source.dates, source.missing
    totals = [] if source.text else total_rows(Cells(sheet, *reading))
    sheet = replace(sheet, cells=sheet.cells.drop(totals)) if totals else sheet
    return Cells(sheet, *reading), totals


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
    hint = " (task= changes that)" if source.task == "auto" else ""
    return f"The target '{name}' is for {task}{hint}."


def _left_out_notes(name: str, totals: list[int], unlabelled: int, strays: list[str]) -> list[str]:
    reasons = {
        f"they hold totals: rows {named(list(map(str, totals)))}": totals,
        f"they have no target: {unlabelled:,} rows": unlabelled,
        f"their target is far from all others (numeric={name} keeps them): {named(strays)}": strays,
    }
    return [f"Left out, as {reason}." for reason, applies in reasons.items() if applies]
