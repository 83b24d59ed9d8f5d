"""Finds the rows whose numbers are sums of other rows, and weighs whether that is chance.

Evidence is measured in nats: a match that would arise by chance with probability p counts -log p.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from datamodules.core.columns import Numbers

Rows = NDArray[np.bool_]
"""A mask with one entry for each row."""

_MOST_DECIMALS = 8
_MOST_LEVELS = 4  # Subtotals, totals of subtotals, and so on.
_FEWEST_SUMMED = 10  # The 3 in a column that begins 1, 2, 3 is no total.
_LARGEST_ERROR = 0.02  # Of the summed magnitudes. Small counts must add up exactly.
_PATIENCE = 50  # After this many matches with too little evidence, a column is given up.
_MATCHES_PER_NAT = 10  # More matches than this for each nat are too little evidence.
_EVIDENCE_WITHOUT_LABEL = math.log(20)  # Each sum needs this much if no label marks its row.
_FEWEST_UNLABELLED_TERMS = 3
_SHORTEST_STRETCH = 64


class Match(NamedTuple):
    """The rows that were found to be sums, and the evidence that this is no coincidence."""

    rows: tuple[int, ...]
    evidence: float


class Amounts:
    """A column of numbers, with the precision in which they are written."""

    def __init__(self, values: Numbers) -> None:
        self.values = values
        self.present = ~np.isnan(values)
        self._known = values[self.present]
        sample = self._known[:: len(self._known) // 1000 + 1]
        self.step = float(np.median(last_digit(sample))) if len(sample) else 0.0
        """The place value of the last digit, in most of the cells."""

    @cached_property
    def _sizes(self) -> Numbers:
        return np.sort(np.abs(self._known))

    def adds_up(self, value: Numbers, total: Numbers, size: Numbers, count: Numbers) -> Rows:
        """Return whether each `value` equals the `total` of `count` numbers, up to rounding.

        `size` is the sum of those numbers' magnitudes. They may have had further digits, whose
        effect grows as the square root of their count.
        """
        rounding = self.step * np.minimum(count / 2, 1.5 * np.sqrt(count)) + last_digit(value) / 2
        leeway = np.minimum(rounding, _LARGEST_ERROR * size) + 1e-12 * size
        return np.asarray((np.abs(value - total) <= leeway) & (count > 0))

    def evidence(self, value: float, terms: Numbers) -> float:
        """Return the evidence that `value` is the sum of `terms`.

        It is strong if the two are close, and if few rows are as large as `value`.
        """
        sizes = np.abs(terms)
        # A value that only repeats the largest term proves nothing, and terms may cancel.
        rest = np.delete(terms, sizes.argmax())
        scale = max(abs(rest.sum()), float(np.linalg.norm(rest)))
        error = 2 * abs(value - terms.sum()) + self.step + 1e-12 * sizes.sum()
        if scale <= error:
            return 0.0
        as_large = len(self._sizes) - int(np.searchsorted(self._sizes, abs(value)))
        return -math.log(error / scale * as_large / len(self._sizes))


def last_digit(values: Numbers) -> Numbers:
    """Return the place value of each number's last digit, such as 0.01 for 2.75, and at most 1."""
    # Beyond the decimals that people write, the precision is at worst that of float32.
    found = 1e-7 * np.abs(values)
    for decimals in range(_MOST_DECIMALS, -1, -1):
        ends_here = np.abs(np.round(values, decimals) - values) <= 1e-14 * np.abs(values)
        found = np.where(ends_here, 10.0**-decimals, found)
    return found


def best_match(columns: Iterable[Numbers], candidates: Rows | None) -> Match:
    """Return the candidates that are sums of the rows above them, or of the rows below them.

    Each column is searched once, and the evidence of those that find the same rows is added up.
    Without `candidates`, any row may be a sum, but the sums must differ and cover most rows.
    """
    evidence: defaultdict[tuple[int, ...], float] = defaultdict(float)
    for values in columns:
        last = len(values) - 1
        below = _search(Amounts(values), candidates)
        above = _search(Amounts(values[::-1]), None if candidates is None else candidates[::-1])
        evidence[below.rows] += below.evidence
        evidence[tuple(last - row for row in reversed(above.rows))] += above.evidence
    matches = [Match(*pair) for pair in evidence.items()]
    return max(matches, key=lambda match: match.evidence, default=Match((), 0.0))


def _search(column: Amounts, candidates: Rows | None) -> Match:
    """Walk down the column with a running sum, which starts anew after each row that equals it.

    A candidate that does not equal it is a real row, and is added to it.
    """
    values, rows, evidence = column.values, [], 0.0
    seen: set[float] = set()
    # For each higher level: the sum, magnitude and count of the rows since its last total.
    levels = np.zeros((_MOST_LEVELS, 3))
    start = 0
    while found := _next_sum(column, candidates, start):
        row, block, weight = found
        levels += block
        rows.append(row)
        # A column that repeats 100, 200, 300 is one coincidence, however long it is.
        if values[row] not in seen:
            evidence += weight
            seen.add(values[row])
        start = row + 1
        for level in levels:
            is_candidate = start < len(values) and (candidates is None or candidates[start])
            if not is_candidate or not column.adds_up(values[start], *level):
                break
            rows.append(start)
            level[:] = 0
            start += 1
        if len(rows) >= _PATIENCE and evidence < len(rows) / _MATCHES_PER_NAT:
            return Match((), 0.0)
    summed = start - len(rows)
    if summed < _FEWEST_SUMMED:
        return Match((), 0.0)
    if candidates is None and (summed < len(values) / 2 or len(seen) < len(rows) / 2):
        return Match((), 0.0)
    return Match(tuple(rows), evidence)


def _next_sum(
    column: Amounts, candidates: Rows | None, start: int
) -> tuple[int, Numbers, float] | None:
    """Find the first candidate that is the sum of the rows from `start` up to it.

    The stretch that is searched grows fourfold, which keeps the whole walk linear in the rows.

    Returns:
        Its row; the sum, magnitude and count of its terms; and the evidence. None if there is none.
    """
    length = len(column.values)
    stop = start
    while stop < length:
        stop = min(length, start + max(_SHORTEST_STRETCH, 4 * (stop - start)))
        values = np.nan_to_num(column.values[start:stop])
        terms = np.stack([values, np.abs(values), column.present[start:stop]])
        blocks = np.cumsum(terms, axis=1) - terms
        if candidates is None:
            tried = np.flatnonzero(np.cumsum(values != 0) > _FEWEST_UNLABELLED_TERMS)
        else:
            tried = np.flatnonzero(candidates[start:stop])
        # A long running sum of both signs meets some ordinary value sooner or later. So only the
        # first candidate may be smaller than one of its terms.
        may_match = (terms[1] >= np.maximum.accumulate(terms[1]))[tried]
        if candidates is not None:
            may_match[:1] = True
        near = tried[may_match]
        for place in near[column.adds_up(column.values[start + near], *blocks[:, near])]:
            weight = column.evidence(values[place], values[:place])
            if start + place < length - 1:  # Each candidate on the way had its chance to match.
                weight -= math.log(int(np.searchsorted(tried, place)) + 1)
            if candidates is not None or weight > _EVIDENCE_WITHOUT_LABEL:
                return start + int(place), blocks[:, place], weight
    return None
