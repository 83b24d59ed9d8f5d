"""Leaves out the rows of a table that are exact sums of others, and asks about other summaries.

A word such as "Total" or "Average" never removes a row by itself, since real rows hold such words.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from datamodules.core.columns import Numbers
from datamodules.core.errors import InputError
from datamodules.core.names import named
from datamodules.core.splits import Indices
from datamodules.tables.cells import Cells
from datamodules.tables.sums import Amounts, Rows, best_match, last_digit

_SUMS = (
    "(?:sub[- ]?|sous-|grand )?tota(?:ls?|le|ux|al)|(?:zwischen|gesamt)?(?:summe|ergebnis)"
    "|sum|summa|suma|gesamt|insgesamt|overall|razem|итого?|всего|[合小総]計|[合小总]计"
)
_MEANS = "averages?|avg|mean|mittelwert|durchschnitt|moyenne|promedio|среднее|平均"
_STATISTICS = "all|median|min|minimum|max|maximum|std|stdev|sd|count"
_LABEL = rf"(?:^|[\s(:_-])(?:{_SUMS}|{_MEANS})(?:$|[\s):_.-])"
_BARE_LABEL = rf"(?:{_SUMS}|{_MEANS}|{_STATISTICS})[:.]?"
_FIRST_ROWS, _LAST_ROWS = 2, 8
"""A summary of the whole table stands among this many first or last rows."""

# Thresholds of evidence in nats: a chance of 1 in 100, in 10,000 and in a million.
_WORTH_A_LOOK, _LIKELY, _CERTAIN = math.log(1e2), math.log(1e4), math.log(1e6)

_OUTDATED_SUM_DIVISOR = 5
"""A total that was not updated after an edit is still within a fifth of the true sum."""
_BEYOND_ITS_TERMS = 3
"""Such a total also lies this many standard deviations beyond the mean of its terms."""


def without_totals(cells: Cells, target: str, summary_rows: str) -> tuple[Cells, list[str]]:
    """Return the cells of the rows that are data, and notes on the others.

    Args:
        cells: The table.
        target: The name of the target's column.
        summary_rows: What to do with rows that look like summaries but are not exact sums: `drop`
            them, `keep` them, or with `auto` raise an InputError that asks.
    """
    finder = _SummaryFinder(cells, target)
    sums, doubtful = finder.find()
    notes = []
    if sums.any():
        notes.append(f"Left out, as they hold totals: rows {finder.numbers_of(sums)}.")
    if doubtful.any() and summary_rows == "auto":
        row = cells.sheet.cells.iloc[int(doubtful.argmax())]
        raise InputError(
            f"{cells.sheet.origin} has rows that may be summaries, but that are not exact sums: "
            f"{finder.numbers_of(doubtful)}. The first is '{', '.join(map(str, row))[:80]}'. Set "
            "summary_rows=drop to leave them out, or summary_rows=keep if they are data."
        )
    if doubtful.any() and summary_rows == "drop":
        notes.append(f"Left out, as summaries: rows {finder.numbers_of(doubtful)}.")
    if (ordinary := finder.set_apart & ~sums & ~doubtful).any():
        rows = finder.numbers_of(ordinary)
        notes.append(f"Kept, as only their label is that of a summary: rows {rows}.")
    dropped = sums | doubtful if summary_rows == "drop" else sums
    if not dropped.any():
        return cells, notes
    return cells.of(replace(cells.sheet, cells=cells.sheet.cells[~dropped])), notes


class _SummaryFinder:
    """A search for a table's summary rows, by their labels and their numbers."""

    def __init__(self, cells: Cells, target: str) -> None:
        self._cells, self._target = cells, target
        rows = len(cells.sheet.cells)
        self._labels = np.full(rows, -1)
        """Each row's code for its cell with a word such as "total", or -1 if it has none."""
        self.set_apart = np.zeros(rows, bool)
        """The first and last rows that have a cell with just such a word, which no other row
        has."""
        self._at_end = (np.arange(rows) < _FIRST_ROWS) | (np.arange(rows) >= rows - _LAST_ROWS)
        self._numbers: dict[str, Numbers] = {}
        for _, column in cells.sheet.cells.items():
            if not is_numeric_dtype(column):
                self._note_labels(column.astype("str").fillna(""))

    def find(self) -> tuple[Rows, Rows]:
        """Return the rows that are exact sums, and those that may be other summaries."""
        sums = self._labelled_sums(~self.set_apart)
        unlabelled, doubtful = self._unlabelled_sums(~self.set_apart & ~sums)
        sums |= unlabelled
        doubtful |= self._block_summaries(~self.set_apart & ~doubtful, sums)
        data = ~(self.set_apart | sums | doubtful)
        ends = self.set_apart | (data & self._at_end & (self._labels >= 0))
        ends[-1] |= data[-1]
        for row in np.flatnonzero(ends).tolist():
            others = data.copy()
            others[row] = False
            if others.sum() < 2:
                break
            if self._is_sum_of(row, others):
                sums[row] = True
            elif self._is_mean_of(row, others) or self._is_unlike_data(row, others):
                doubtful[row] = True
        return sums, doubtful

    def numbers_of(self, rows: Rows) -> str:
        """Return the rows' numbers in the file, as a list for a message."""
        return named(list(map(str, self._cells.sheet.cells.index[rows])))

    def _note_labels(self, text: "pd.Series[str]") -> None:
        """Note the rows whose cell in this column holds a word such as "total"."""
        if not text.str.contains(r"[^-+0-9.,]").any():
            return
        text = text.str.strip().str.lower()
        labelled = text.str.contains(_LABEL).to_numpy()
        codes = pd.factorize(text[labelled])[0] + self._labels.max() + 1
        self._labels[labelled] = codes
        ends = text[self._at_end]
        for label in ends[ends.str.fullmatch(_BARE_LABEL)]:
            if (rows := (text == label).to_numpy()).sum() == 1:
                self.set_apart |= rows

    def _column(self, name: str) -> Numbers:
        """Return the column's numbers, with NaN for each cell that is not one."""
        if name not in self._numbers:
            self._numbers[name] = np.full(len(self._labels), np.nan)
            with suppress(InputError):  # The fault is reported when the column is read.
                self._numbers[name] = self._cells.numbers_among_text(name)
        return self._numbers[name]

    def _columns(self) -> Iterator[Numbers]:
        columns = map(self._column, self._cells.sheet.cells.columns)
        return (values for values in columns if not np.isnan(values).all())

    def _labelled_sums(self, among: Rows) -> Rows:
        """Return the subtotals that a label marks, and that some column of numbers proves."""
        candidates = self._labels[among] >= 0
        if not candidates.any():
            return np.zeros(len(among), bool)
        columns = list(self._columns())
        match = best_match((values[among] for values in columns), candidates)
        is_proven = match.evidence > _LIKELY + math.log(max(1, len(columns)))
        found = _marked(among, match.rows if is_proven else ())
        # A label that mostly marks other rows is one of real rows, such as "Total loss".
        shares = pd.Series(found).groupby(self._labels).transform("mean").to_numpy()
        return found & (shares > 0.5)

    def _unlabelled_sums(self, among: Rows) -> tuple[Rows, Rows]:
        """Return the certain and the likely totals without a label. The target must add up."""
        nothing = np.zeros(len(among), bool)
        match = best_match([self._column(self._target)[among]], None)
        if match.evidence < _WORTH_A_LOOK:
            return nothing, nothing.copy()
        rows, evidence = _marked(among, match.rows), match.evidence
        target = self._column(self._target)
        others = [values[among] for values in self._columns() if values is not target]
        if others and (support := best_match(others, rows[among])).rows == match.rows:
            evidence += max(0.0, support.evidence - math.log(len(others)))
        if evidence > _CERTAIN:
            return rows, nothing
        return nothing, rows & (evidence > _LIKELY)

    def _block_summaries(self, among: Rows, sums: Rows) -> Rows:
        """Return the labelled rows that hold the mean of the rows beside them, or nearly their sum.

        A class called Average does that now and then, so most rows of a label must do it.
        """
        labelled = (self._labels >= 0) & ~sums & among
        found = np.zeros(len(among), bool)
        if not labelled.any():
            return found
        bounds = labelled | sums
        blocks: Indices = np.cumsum(bounds, dtype=np.int64)
        # Labels that stand only once, as "North average" does, are judged together.
        _, families, counts = np.unique(
            self._labels[labelled], return_inverse=True, return_counts=True
        )
        families = np.where(counts[families] > 1, families + 1, 0)
        for beside in (blocks[labelled] - 1, blocks[labelled]):
            votes = [
                _summarises(values, among & ~bounds, blocks, values[labelled], beside)
                for values in self._columns()
            ]
            agrees = np.sum(votes, axis=0) > 0 if votes else np.zeros(len(families), bool)
            shares = np.bincount(families, agrees) / np.maximum(np.bincount(families), 1)
            found[labelled] |= agrees & (shares[families] > 0.5)
        return found

    def _is_sum_of(self, row: int, others: Rows) -> bool:
        """Return whether this row is the grand total. Without a label, its target must add up."""
        is_last = np.arange(others.sum() + 1) == others.sum()
        if not self.set_apart[row] and self._labels[row] < 0:
            target = self._column(self._target)
            if not best_match([np.append(target[others], target[row])], is_last).rows:
                return False
        columns = [np.append(values[others], values[row]) for values in self._columns()]
        if not self.set_apart[row]:  # No label of its own marks it, so its size must.
            columns = [v for v in columns if abs(v[-1]) > np.abs(np.nan_to_num(v[:-1])).max()]
        needed = _WORTH_A_LOOK if self.set_apart[row] else _CERTAIN
        return best_match(columns, is_last).evidence > needed + math.log(max(1, len(columns)))

    def _is_mean_of(self, row: int, others: Rows) -> bool:
        """Return whether the row holds the other rows' means, too exactly to be by chance."""
        if not _mean_evidence(self._column(self._target), row, others) >= 0:
            return False
        evidence = [_mean_evidence(values, row, others) for values in self._columns()]
        return sum(evidence) > (_LIKELY if self._labels[row] >= 0 else _CERTAIN)

    def _is_unlike_data(self, row: int, others: Rows) -> bool:
        """Return whether the numbers of a row in `set_apart` look like a summary too.

        They do if one is missing where no other row's is, if one lies at or beyond the other rows'
        extremes, or if all lie near their means.
        """
        if not self.set_apart[row]:
            return False
        are_central = []
        for values in self._columns():
            usual = values[others]
            if np.isnan(values[row]):
                if not np.isnan(usual).any():
                    return True
            elif len(distinct := np.unique(usual[~np.isnan(usual)])) > 1:
                is_inside = distinct[0] < values[row] < distinct[-1]
                # In a column of a few repeated values, a real row may well have the extreme one.
                is_level = len(distinct) < len(usual) / 4 and values[row] in distinct
                if not (is_inside or is_level):
                    return True
                leeway = np.nanstd(usual) / 4 + Amounts(usual).step / 2
                are_central.append(abs(values[row] - np.nanmean(usual)) < leeway)
        return all(are_central)


def _marked(among: Rows, places: tuple[int, ...]) -> Rows:
    """Return a mask of all rows, for these positions within the rows that `among` marks."""
    rows = np.zeros(len(among), bool)
    rows[np.flatnonzero(among)[list(places)]] = True
    return rows


def _mean_evidence(values: Numbers, row: int, others: Rows) -> float:
    """Return the evidence in nats that the row's value is the mean of the others.

    It is minus infinity if the value is not their mean, and 0 if the column cannot tell.
    """
    usual = values[others & ~np.isnan(values)]
    if np.isnan(values[row]) or len(usual) < 2 or np.ptp(usual) == 0:
        return 0.0
    step = float(last_digit(values[[row]])[0])
    if abs(values[row] - usual.mean()) > (step + Amounts(usual).step) / 2:
        return -math.inf
    as_close = np.mean(np.abs(usual - values[row]) <= step / 2)
    return -math.log(min(1.0, max(float(as_close), step / float(usual.std()))))


def _summarises(
    values: Numbers, data: Rows, blocks: Indices, given: Numbers, beside: Indices
) -> Indices:
    """Vote on whether each given value summarises the block of data that `beside` names.

    A vote is 1 for its mean or nearly its sum, -1 for anything else, and 0 for no information.
    """
    data = data & ~np.isnan(values)
    if not data.any() or np.ptp(values[data]) == 0:
        return np.zeros(len(given), int)
    size = int(blocks[-1]) + 1
    counts = np.bincount(blocks[data], minlength=size)[beside]
    totals = np.bincount(blocks[data], values[data], size)[beside]
    squares = np.bincount(blocks[data], values[data] ** 2, size)[beside]
    means = totals / np.maximum(counts, 1)
    spreads = np.sqrt(np.maximum(squares / np.maximum(counts, 1) - means**2, 0))
    rounding = (last_digit(given) + Amounts(values[data]).step) / 2
    is_mean = np.abs(given - means) <= rounding
    is_near_sum = (counts > 2) & (np.abs(given - totals) <= np.abs(totals) / _OUTDATED_SUM_DIVISOR)
    is_near_sum &= np.abs(given) > np.abs(means) + _BEYOND_ITS_TERMS * spreads
    votes = np.where(is_near_sum | (is_mean & (counts > 1)), 1, -1)
    # A key such as the year equals its block's mean, and a small count does so by chance.
    is_coarse = is_mean & (rounding > spreads / 4) & ~is_near_sum
    return np.where(np.isnan(given) | is_coarse, 0, votes)
