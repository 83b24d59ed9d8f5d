"""Finds out whether a table is a time series, in which a random split would leak."""

import re
from collections.abc import Iterable, Mapping, Sequence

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
_CYCLES = {"hour": 24, "month": 12}
"""The values up to which a column of this name is an hour of the day or a month of the year."""
_FEWEST_TIMES, _FEWEST_PER_SERIES = 10, 5
"""The fewest times in a table that is one series, and in each of several, such as one per shop."""
_FIRST_ROWS = 20_000
"""The number of rows that the slower tests read."""
_MOST_RESTARTS = 0.1
"""A sorted column may step back this often for each step forward, as it does for each new shop."""

# These are all bounds on the correlation between successive rows.
_FOLLOWING = 0.1  # Beyond a trend, this much makes a target a time series.
_STEADY = 0.95  # Along sorted dates, this much is enough even if it is all trend.
_TARGET_DRIFT, _FEATURE_DRIFT = 0.5, 0.88  # Without a time column, far more is asked for.

_LEAST_Z = 4
"""The standard errors by which such a correlation must lie above 0."""
_LEAST_SHARE_EXPLAINED = 0.005
"""The share of the target's variance that successive rows must have in common for it to matter."""
_WALK_LAGS = 5
"""The number of earlier steps that each step of a possible random walk is correlated with."""
_WALK_LAST_STEP, _WALK_EARLIER_STEPS = -0.2, 0.08
"""A random walk's least correlation with the last step, and its greatest with those before."""
_IF_INDEPENDENT = "If the model is meant for rows from this same period, set split=random."


def is_named_like_time(name: str) -> bool:
    """Return whether this is a name such as `date`, `t`, `week` or `created_at`."""
    return bool(_A_MOMENT.fullmatch(words(name)) or _A_COUNT_OF_TIME.fullmatch(words(name)))


def may_be_time(column: Column) -> bool:
    """Return whether the column holds dates, or numbers under the name of a time."""
    return column.kind == "date" or (column.kind == "number" and is_named_like_time(column.name))


def time_column(
    columns: Sequence[tuple[Column, Numbers]],
    others: Iterable[Numbers],
    targets: Targets,
    rows: Indices,
    origin: str,
) -> str | None:
    """Return the name of the column in whose order the target follows its own past, if any.

    Args:
        columns: The columns that may be times, each with its values.
        others: The values of the other columns. Each level of one, such as a shop, may have a
            series of its own.
        targets: The rows' targets.
        rows: The rows that count: one of each group of copies or of each subject.
        origin: The table's name, for error messages.

    Raises:
        InputError: If there is such a column but the user must decide. Unless the file is sorted by
            it, for instance, it may as well be a date of birth.
    """
    candidates = [(column, times) for column, times in columns if _may_order_rows(column, times)]
    if not candidates:
        return None
    series = [values for values in others if _may_name_series(values)]
    following = [
        (column, times)
        for column, times in candidates
        if _is_time_series(column, times, series, targets, rows)
    ]
    if not following:
        return None
    # A date often comes with its year or its month, and it orders the rows more finely.
    following.sort(key=lambda pair: (_is_moment(pair[0]), len(pd.unique(pair[1]))), reverse=True)
    for column, times in following:
        if targets.come_in_blocks(in_order_of(times, rows)):
            raise InputError(
                f"In {origin}, each class has a period of its own in '{column.name}', which gives "
                f"the target away. Set ignore={column.name} split=random if the rows are "
                f"independent, or time={column.name} to test on the last period."
            )
        is_clear_choice = _is_moment(column) or len(following) == 1
        if is_clear_choice and _is_sorted(times) and not np.isnan(times).any():
            return column.name
    raise time_series_error([column.name for column, _ in following], origin)


def _is_moment(column: Column) -> bool:
    """Return whether the column holds dates or timestamps, and not a count such as `week`."""
    return column.kind == "date" or bool(_A_MOMENT.fullmatch(words(column.name)))


def _may_order_rows(column: Column, times: Numbers) -> bool:
    """Return whether it may be the time axis. An unsorted count or an hour of the day is not."""
    if _is_moment(column):
        return True
    cycle = _CYCLES.get(words(column.name), -np.inf)
    return _is_sorted(times) and not (times <= cycle).all()


def _may_name_series(values: Numbers) -> bool:
    """Return whether the values are codes or whole numbers, with several rows for each."""
    first = values[:_FIRST_ROWS]
    return not (first % 1 > 0).any() and len(pd.unique(first)) <= len(first) / _FEWEST_PER_SERIES


def _is_time_series(
    column: Column, times: Numbers, series: Sequence[Numbers], targets: Targets, rows: Indices
) -> bool:
    """Return whether the target follows its past along these times, in all or within a series."""
    known = rows[~np.isnan(times[rows])]
    count, is_sorted = len(pd.unique(times[known])), _is_sorted(times)
    if count < _FEWEST_PER_SERIES:
        return False
    ordered = in_order_of(times, known)
    scores = targets.scores[ordered]
    # A smooth trend is something to learn, and any split may show it.
    residuals = _detrended(scores, degree=1 if is_sorted else 3)
    if count >= _FEWEST_TIMES:
        # The ranks of a price that mostly rises are a straight line, which leaves no residuals.
        is_steady = is_sorted and _is_moment(column) and _successive(scores).value > _STEADY
        if is_steady or _follows_its_past(residuals, scores):
            return True
    earliest, residuals = ordered[:_FIRST_ROWS], residuals[:_FIRST_ROWS]
    return any(
        _follows_its_past(_by_level(residuals, levels[earliest]), scores) for levels in series
    )


def time_series_error(names: Sequence[str], origin: str, subject: str | None = None) -> InputError:
    """Return the error that asks whether to split by one of these columns, or by a `subject`."""
    otherwise = f"To test on new subjects, set group={subject}." if subject else _IF_INDEPENDENT
    return InputError(
        f"In {origin}, rows that are close in {named(list(names))} have similar targets, as in a "
        "time series. A random split would then test on neighbours of training rows. Set "
        f"time={names[0]} to train on the past and test on the future. {otherwise}"
    )


def refuse_drifting_rows(
    features: Mapping[str, Numbers], targets: Targets, rows: Indices, origin: str
) -> None:
    """Raise an InputError if the rows look like a recording in which no column is named as a time.

    In one, the target drifts from each row to the next, and so do most features. If the target is
    a random walk, one feature that drifts or counts up is enough. A file that is merely sorted, by
    its target or by an experiment's settings, is not one.
    """
    rows = np.sort(rows)[:_FIRST_ROWS]
    values = targets.values[rows].astype(np.float64)
    is_sorted = targets.come_in_blocks(rows) if targets.are_classes else _is_sorted(values)
    if is_sorted or not _drifts(targets.scores[rows], least=_TARGET_DRIFT):
        return
    changing = {
        name: column[rows]
        for name, column in features.items()
        if np.mean(np.diff(column[rows]) != 0) > 0.5
    }
    clocks = [name for name, column in changing.items() if _never_turns(column)]
    is_walk = not targets.are_classes and _is_random_walk(values)
    if clocks and is_walk:
        raise time_series_error(clocks, origin)
    drifting = [
        name
        for name, column in changing.items()
        if not _is_sorted(column) and _drifts(centred_ranks(column)[:, None], least=_FEATURE_DRIFT)
    ]
    if drifting and (is_walk or 2 * len(drifting) >= len(features)):
        raise InputError(
            f"In {origin}, the target and {named(drifting)} change little from one row to the "
            "next, as in a time series. A random split would then test on neighbours of training "
            "rows. Set split=ordered to train on the first rows and test on the last, or name a "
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
        correlation(steps, (places[:-lag], places[lag:])).value for lag in range(1, _WALK_LAGS + 1)
    )
    return bool(last > _WALK_LAST_STEP and np.mean(earlier) < _WALK_EARLIER_STEPS)


def _never_turns(values: Numbers) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _is_sorted(values: Numbers) -> bool:
    """Return whether the values rise, or fall, but for a few fresh starts such as for each shop."""
    steps = np.diff(values[~np.isnan(values)])
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(min(rises, falls) <= _MOST_RESTARTS * max(rises, falls))


def _drifts(scores: Numbers, least: float) -> bool:
    """Return whether successive scores are correlated above `least`, beyond a linear trend."""
    return _follows_its_past(_detrended(scores, degree=1), scores, least)


def _detrended(scores: Numbers, degree: int) -> Numbers:
    """Return successive scores, shaped (rows, k), less a polynomial trend."""
    trend = np.vander(np.linspace(-1, 1, len(scores)), degree + 1)
    residuals: Numbers = scores - trend @ np.linalg.lstsq(trend.T @ trend, trend.T @ scores)[0]
    return residuals


def _by_level(residuals: Numbers, levels: Numbers) -> Numbers:
    """Return each level's residuals in turn, less that level's mean."""
    means = pd.DataFrame(residuals).groupby(levels, dropna=False).transform("mean")
    centred = residuals - means.to_numpy()
    return np.asarray(centred[np.argsort(levels, kind="stable")])


def _follows_its_past(residuals: Numbers, scores: Numbers, least: float = _FOLLOWING) -> bool:
    """Return whether successive residuals are correlated, by enough to matter for the scores."""
    found = _successive(residuals)
    explained = found.value * residuals.var(axis=0).sum()
    matters = explained > _LEAST_SHARE_EXPLAINED * scores.var(axis=0).sum()
    return bool(found.z > _LEAST_Z and found.value > least and matters)


def _successive(scores: Numbers) -> Correlation:
    """Return the correlation between each row's scores and the next row's."""
    places = np.arange(len(scores))
    return correlation(scores, (places[:-1], places[1:]))
