"""Finds out whether a table is a time series, in which a random split would leak."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from datamodules.core.columns import Column, Numbers
from datamodules.core.errors import InputError
from datamodules.core.names import named, words
from datamodules.core.splits import Indices
from datamodules.tables.resemblance import (
    Correlation,
    Targets,
    centred_ranks,
    correlation,
    in_order_of,
)

_A_MOMENT = re.compile(r"(.* )?(date|datetime|timestamp|time stamp|unix ?time)( .*)?")
_A_COUNT_OF_TIME = re.compile(
    r"(t|ts|time|step|tick|frame|period|epoch|second|minute|hour|day|week|month|quarter|year)"
    r"( ?(s|sec|ms|min|h|step|index|idx|id|no|number))?|.* (at|time|ts)|elapsed( .*)?"
)
_FEWEST_TIMES = 10
_FIRST_ROWS = 20_000
_IF_INDEPENDENT = "If the model is meant for rows from this same period, say split=random."


def is_named_like_time(name: str) -> bool:
    return bool(_A_MOMENT.fullmatch(words(name)) or _A_COUNT_OF_TIME.fullmatch(words(name)))


def may_be_time(column: Column) -> bool:
    return column.kind == "date" or (column.kind == "number" and is_named_like_time(column.name))


def time_column(
    columns: Sequence[tuple[Column, Numbers]],
    categories: Sequence[Numbers],
    targets: Targets,
    rows: Indices,
    origin: str,
) -> str | None:
    """Return the column by whose order the target follows its own past, if there is one.

    It must be the only such column, with the file sorted by it. Otherwise it may as well be a date
    of birth, so an InputError asks. Each level of one of the `categories`, such as a shop, may have
    a series of its own. Only `rows` count, of which no two are in one group.
    """
    following: dict[str, bool] = {}
    for column, times in columns:
        is_moment = column.kind == "date" or _A_MOMENT.fullmatch(words(column.name))
        is_sorted = _is_sorted(times)
        if not (is_moment or is_sorted):  # An hour or a month in no order is a mere feature.
            continue
        known = rows[~np.isnan(times[rows])]
        if len(pd.unique(times[known])) < _FEWEST_TIMES:
            continue
        ordered = in_order_of(times, known)
        scores = targets.scores[ordered]
        # A smooth trend is something to learn, and any split may show it.
        residuals = _detrended(scores, degree=1 if is_sorted else 3)
        versions = [residuals]
        if is_sorted:
            earliest = ordered[:_FIRST_ROWS]
            versions += [_by_level(residuals[:_FIRST_ROWS], each[earliest]) for each in categories]
        if any(_follows_its_past(version, scores) for version in versions):
            following[column.name] = is_sorted and not np.isnan(times).any()
    if not following:
        return None
    name = next(iter(following))
    if following != {name: True}:
        raise time_series_error(list(following), origin)
    return name


def time_series_error(names: Sequence[str], origin: str, subject: str | None = None) -> InputError:
    """Return the error that asks whether to split by one of these columns, or by a `subject`."""
    otherwise = f"To test on new subjects, say group={subject}." if subject else _IF_INDEPENDENT
    return InputError(
        f"In {origin}, rows that are close in {named(list(names))} have similar targets, as in a "
        "time series. A random split would then test on neighbours of training rows. Say "
        f"time={names[0]} to train on the past and test on the future. {otherwise}"
    )


def refuse_drifting_rows(
    features: Mapping[str, Numbers], targets: Targets, rows: Indices, origin: str
) -> None:
    """Raise an InputError if the rows look like a recording in which no column is named as a time.

    In one, the target drifts from each row to the next, and either most features drift too or one
    counts up. A file that is merely sorted, by its target or by an experiment's settings, is none.
    """
    rows = np.sort(rows)[:_FIRST_ROWS]
    values = targets.values[rows].astype(np.float64)
    if targets.are_classes:
        is_sorted = bool(np.count_nonzero(np.diff(values)) < len(np.unique(values)))
    else:
        is_sorted = _is_sorted(values)
    if is_sorted or not _drifts(targets.scores[rows], least=0.5):
        return
    changing = {
        name: column[rows]
        for name, column in features.items()
        if np.mean(np.diff(column[rows]) != 0) > 0.5
    }
    clocks = [name for name, column in changing.items() if _never_turns(column)]
    if clocks and not targets.are_classes and _is_random_walk(values):
        raise time_series_error(clocks, origin)
    drifting = [
        name
        for name, column in changing.items()
        if not _is_sorted(column) and _drifts(centred_ranks(column)[:, None], least=0.88)
    ]
    if 2 * len(drifting) >= len(features) > 0:
        raise InputError(
            f"In {origin}, the target and {named(drifting)} change little from one row to the "
            "next, as in a time series. A random split would then test on neighbours of training "
            "rows. Say split=ordered to train on the first rows and test on the last, or name a "
            f"column with time= or group=. {_IF_INDEPENDENT}"
        )


def _is_random_walk(values: Numbers) -> bool:
    """Return whether each step is independent of the steps before it.

    Under noise a step undoes the last one, and along a smooth curve it repeats the earlier ones.
    """
    if np.mean(np.diff(values) != 0) < 0.5:
        return False
    steps, places = centred_ranks(np.diff(values))[:, None], np.arange(len(values) - 1)
    last, *earlier = (
        correlation(steps, (places[:-lag], places[lag:])).value for lag in range(1, 6)
    )
    return bool(last > -0.2 and np.mean(earlier) < 0.08)


def _never_turns(values: Numbers) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _is_sorted(values: Numbers) -> bool:
    """Return whether the values rise, or fall, but for a few fresh starts such as for each shop."""
    steps = np.diff(values[~np.isnan(values)])
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(min(rises, falls) <= 0.1 * max(rises, falls))


def _drifts(scores: Numbers, least: float) -> bool:
    return _follows_its_past(_detrended(scores, degree=1), scores, least)


def _detrended(scores: Numbers, degree: int) -> Numbers:
    """Return successive scores, shaped (rows, k), less a polynomial trend."""
    trend = np.vander(np.linspace(-1, 1, len(scores)), degree + 1)
    residuals: Numbers = scores - trend @ np.linalg.lstsq(trend.T @ trend, trend.T @ scores)[0]
    return residuals


def _by_level(residuals: Numbers, levels: Numbers) -> Numbers:
    """Return each level's residuals in turn, less that level's mean."""
    centred = residuals - pd.DataFrame(residuals).groupby(levels).transform("mean").to_numpy()
    return np.asarray(centred[np.argsort(levels, kind="stable")])


def _follows_its_past(residuals: Numbers, scores: Numbers, least: float = 0.1) -> bool:
    """Return whether successive residuals are correlated, by enough to matter for the scores."""
    found = _successive(residuals)
    matters = found.value * residuals.var(axis=0).sum() > 0.005 * scores.var(axis=0).sum()
    return bool(found.z > 4 and found.value > least and matters)


def _successive(scores: Numbers) -> Correlation:
    places = np.arange(len(scores))
    return correlation(scores, (places[:-1], places[1:]))
