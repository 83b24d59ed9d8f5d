"""Finds out whether a table is a time series, in which a random split would leak."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from datamodules.core.columns import Column, Numbers
from datamodules.core.errors import InputError
from datamodules.core.names import named, words
from datamodules.core.splits import Indices
from datamodules.tables.resemblance import Targets, centred_ranks, correlation, in_order_of

_A_MOMENT = re.compile(r"(.* )?(date|datetime|timestamp|time stamp|unix ?time)( .*)?")
_A_COUNT_OF_TIME = re.compile(
    r"(t|ts|time|step|tick|frame|period|epoch|second|minute|hour|day|week|month|quarter|year)"
    r"( ?(s|sec|ms|min|h|step|index|idx|id|no|number))?"
)
_FEWEST_TIMES = 10
_FIRST_ROWS = 20_000
_IF_INDEPENDENT = "If the model is meant for rows from this same period, say split=random."


def is_named_like_time(name: str) -> bool:
    return bool(_A_MOMENT.fullmatch(words(name)) or _A_COUNT_OF_TIME.fullmatch(words(name)))


def may_be_time(column: Column) -> bool:
    return column.kind == "date" or (column.kind == "number" and is_named_like_time(column.name))


def time_column(
    columns: Sequence[tuple[Column, Numbers]], targets: Targets, rows: Indices, origin: str
) -> str | None:
    """Return the column by whose order the target follows its own past, if there is one.

    It must be the only such column, with the file sorted by it. Otherwise it may as well be a date
    of birth, so an InputError asks. Only `rows` count, of which no two are in one group.
    """
    following: dict[str, bool] = {}
    for column, times in columns:
        is_moment = column.kind == "date" or _A_MOMENT.fullmatch(words(column.name))
        is_sorted = _is_sorted(times)
        if not (is_moment or is_sorted):  # An hour or a month in no order is a mere feature.
            continue
        known = rows[~np.isnan(times[rows])]
        if len(np.unique(times[known])) < _FEWEST_TIMES:
            continue
        # A smooth trend is something to learn, and any split may show it.
        if _follows_its_past(targets.scores[in_order_of(times, known)], 1 if is_sorted else 3):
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
    """Raise an InputError if the target and most features drift from each row to the next.

    Such a file is a recording without a column for the time. A file that is merely sorted, by its
    target or by the settings of an experiment, is not.
    """
    rows = np.sort(rows)[:_FIRST_ROWS]
    changes = np.count_nonzero(np.diff(targets.values[rows]))
    if targets.are_classes and changes < len(np.unique(targets.values[rows])):
        return
    if not _follows_its_past(targets.scores[rows], degree=1, least=0.5):
        return
    if _is_sorted(targets.values[rows].astype(np.float64)) and not targets.are_classes:
        return
    drifting = [
        name
        for name, values in features.items()
        if np.mean(np.diff(values[rows]) != 0) > 0.5
        and not _is_sorted(values[rows])
        and _follows_its_past(centred_ranks(values[rows])[:, None], degree=1, least=0.88)
    ]
    if 2 * len(drifting) >= len(features) > 0:
        raise InputError(
            f"In {origin}, the target and {named(drifting)} change little from one row to the "
            "next, as in a time series. A random split would then test on neighbours of training "
            "rows. Say split=ordered to train on the first rows and test on the last, or name a "
            f"column with time= or group=. {_IF_INDEPENDENT}"
        )


def _is_sorted(values: Numbers) -> bool:
    """Return whether the values rise, or fall, but for a few fresh starts such as for each shop."""
    steps = np.diff(values[~np.isnan(values)])
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(min(rises, falls) <= 0.1 * max(rises, falls))


def _follows_its_past(scores: Numbers, degree: int, least: float = 0.1) -> bool:
    """Return whether successive scores are correlated, beyond a polynomial trend of `degree`."""
    trend = np.vander(np.linspace(-1, 1, len(scores)), degree + 1)
    residuals = scores - trend @ np.linalg.lstsq(trend.T @ trend, trend.T @ scores)[0]
    places = np.arange(len(scores))
    found = correlation(residuals, (places[:-1], places[1:]))
    matters = found.value * residuals.var(axis=0).sum() > 0.005 * scores.var(axis=0).sum()
    return bool(found.z > 4 and found.value > least and matters)
