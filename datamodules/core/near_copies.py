"""Finds vectors that lie far closer to each other than to all the rest.

Sort one vector's distances to the others. If it has near-copies, the distances jump after the last
of them. The *ratio* of a jump is the distance before it over the distance after it. Small ratios
also occur by chance, but among independent points, in any dimension, a small ratio is never more
common than a larger one. So there are near-copies when small ratios are in clear excess, and the
test needs no unit of distance.

Vectors are compared only within blocks of likely neighbours, which keeps the time near linear.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from datamodules.core.columns import Numbers
from datamodules.core.splits import Indices

_RATIO_LIMITS = (0.41, 0.29, 0.19, 0.093, 0.047, 0.019, 0.0093, 0.0019)
"""The ratios below which an excess of jumps is looked for. They are not round numbers, since the
points of a grid would lie exactly on those."""
_SIGNIFICANCE, _LEAST_EXCESS = 0.001, 3
"""An excess of small ratios must be this significant, and this many times what chance gives."""
_MANY_DIMENSIONS = 32
_SURE_RATIO = 0.093
"""The ratio at which even a single jump is no coincidence, given `_MANY_DIMENSIONS` or more."""
_LENIENT_RATIO = 0.77
"""Once the copies' radius is known, a slight jump within it will do: a missed copy leaks, while a
row that is wrongly kept beside its neighbour does no harm."""
_FEWEST_GROUPS = 12
_LARGEST_GROUP = 256
"""A cluster of more than a twelfth of the vectors, or of more than 256, is a kind of example and
not a group of copies."""
_RADIUS_QUANTILE, _RADIUS_MARGIN = 0.95, 1.5
"""The copies' radius is this quantile of the distances that the survey found, times the margin."""
_SURVEY_BLOCK, _SURVEY_BLOCKS = 2048, 2
"""The size and number of the blocks that are surveyed for whether there are near-copies at all."""
_DISTANCES_PER_ROUND = 1 << 24
"""The number of distances that one round of the search computes, which bounds its time."""
_DISTANCES_AT_ONCE = 1 << 19
"""The number of distances that are computed in one step, which bounds the memory."""
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 12
"""Each round draws new blocks, and so finds copies that the earlier blocks had separated."""
_SETTLED_SHARE = 0.02
"""The search ends early once a round adds no more than this share of the links."""
_PLANES = 32
"""The number of random planes that sort vectors into blocks: one for each bit of a 32-bit key."""
_CLOSE_RATIO, _CLOSE_NEIGHBOUR = 0.3, 16
"""The copies of `close_pairs` lie within this share of the distance to this nearest neighbour."""
_CLOSE_ROUNDS, _CLOSE_BLOCK = 4, 128
"""The number of rounds of `close_pairs`, and the smallest size of its blocks."""


class _Limits(NamedTuple):
    """The limits within which the vectors of one dataset count as near-copies."""

    ratio: float
    """The largest ratio of the jump that follows a vector's last copy."""
    radius: float
    """The largest distance between copies."""
    neighbours: int
    """The largest number of copies of one vector."""


def near_pairs(vectors: NDArray[Any], dimensions: int) -> tuple[Indices, Indices]:
    """Return pairs of row numbers that link each of the distinct `vectors` to its near-copies.

    `dimensions` is the number of their coordinates that vary continuously.
    """
    rows, generator = np.arange(len(vectors)), np.random.default_rng(0)
    most_neighbours = min(_LARGEST_GROUP, len(rows) // _FEWEST_GROUPS)
    if len(rows) < 3:
        return rows[:0], rows[:0]
    limits = _survey(vectors, dimensions, max(1, most_neighbours), generator)
    if limits is None:
        return rows[:0], rows[:0]

    size = min(len(rows), max(_DISTANCES_PER_ROUND // len(rows), 4 * (limits.neighbours + 1)))
    lowest, sources, targets = rows.copy(), [], []
    for finished in range(1, _MOST_ROUNDS + 1):
        leaders = _leaders(vectors, _blocks(vectors, size, generator), limits)
        linked = np.flatnonzero(leaders != rows)
        sources.append(linked)
        targets.append(leaders[linked])
        new_links = np.count_nonzero(leaders < lowest)
        lowest = np.minimum(lowest, leaders)
        has_settled = new_links <= _SETTLED_SHARE * np.count_nonzero(lowest != rows)
        if size == len(rows) or (finished >= _FEWEST_ROUNDS and has_settled):
            break
    return np.concatenate(sources), np.concatenate(targets)


def close_pairs(vectors: NDArray[Any], tolerance: float) -> tuple[Indices, Indices]:
    """Return the pairs of distinct `vectors` that are copies by a known `tolerance` of distance.

    This finds a few copies among many vectors, and copies of mixed quality, whose distances show
    no clear jump. A pair must also lie far closer together than either does to its 16th neighbour,
    so that a crowd of similar vectors does not become one group.
    """
    count, generator = len(vectors), np.random.default_rng(0)
    size = min(count, max(_DISTANCES_PER_ROUND // count // 2, _CLOSE_BLOCK))
    neighbour = min(_CLOSE_NEIGHBOUR, count // 2)
    sources, targets = [np.arange(0)], [np.arange(0)]
    for _ in range(1 if size == count else _CLOSE_ROUNDS):
        blocks = _blocks(vectors, size, generator)
        for chunk in _slices(len(blocks), max(1, _DISTANCES_AT_ONCE // size**2)):
            rows = blocks[chunk]
            squares = _squared_distances(vectors[rows])
            has_candidate = np.count_nonzero(squares <= tolerance**2, axis=2) > 1
            if not has_candidate.any():
                continue
            crowding = np.partition(squares[has_candidate], neighbour, axis=1)[:, neighbour]
            reach = np.zeros(rows.shape)
            reach[has_candidate] = np.minimum(_CLOSE_RATIO**2 * crowding, tolerance**2)
            block, first, second = np.nonzero(squares <= reach[:, :, None])
            is_mutual = squares[block, first, second] <= reach[block, second]
            sources.append(rows[block, first][is_mutual])
            targets.append(rows[block, second][is_mutual])
    return np.concatenate(sources), np.concatenate(targets)


def _survey(
    vectors: NDArray[Any], dimensions: int, neighbours: int, generator: np.random.Generator
) -> _Limits | None:
    """Judge from a few large blocks whether there are near-copies, and how near they are."""
    blocks = _blocks(vectors, min(len(vectors), _SURVEY_BLOCK), generator)
    # The last block overlaps the one before it, and no jump may count twice.
    chosen = generator.permutation(max(1, len(blocks) - 1))[:_SURVEY_BLOCKS]
    squares = [
        _smallest(_squared_distances(vectors[blocks[[i]]]), neighbours + 2)[0] for i in chosen
    ]
    nearest = np.sqrt(np.concatenate(squares))[:, 1:]  # The nearest of all is the vector itself.
    ratios = np.divide(
        nearest[:, :-1], nearest[:, 1:], out=np.ones_like(nearest[:, 1:]), where=nearest[:, 1:] > 0
    )
    sharpest, before_jump = ratios.min(axis=1), ratios.argmin(axis=1)
    limit = _ratio_limit(sharpest, group_sizes=before_jump + 2)
    if dimensions >= _MANY_DIMENSIONS and not limit:
        # The survey may have met none of a few copies, so their radius is not known.
        radius = _SURE_RATIO * np.median(nearest[:, -1])
        affordable = max(8, _DISTANCES_PER_ROUND // len(vectors) // 4)
        return _Limits(_SURE_RATIO, float(radius), min(neighbours, affordable))
    if not limit:
        return None
    copied = np.flatnonzero(sharpest < limit)
    radius = _RADIUS_MARGIN * np.quantile(nearest[copied, before_jump[copied]], _RADIUS_QUANTILE)
    return _Limits(_LENIENT_RATIO, float(radius), int(before_jump[copied].max()) + 1)


def _ratio_limit(ratios: Numbers, group_sizes: Indices) -> float:
    """Return the largest limit below which most jumps are beyond chance, or 0 if there is none."""

    def groups_below(limit: float) -> int:
        return round(float((1 / group_sizes[ratios < limit]).sum()))

    for limit in _RATIO_LIMITS:
        found = groups_below(limit)
        for wider in {2 * limit, max(2 * limit, _RATIO_LIMITS[0])}:
            # By chance, at most this share of the jumps below `wider` lie below `limit`.
            share, total = limit / wider, groups_below(wider)
            by_chance = (total - found) * share / (1 - share)
            is_excess = found > _LEAST_EXCESS * by_chance
            # bdtrc gives the binomial probability of `found` or more.
            if is_excess and bdtrc(found - 1, total, share) < _SIGNIFICANCE:
                return limit
    return 0.0


def _blocks(vectors: NDArray[Any], size: int, generator: np.random.Generator) -> Indices:
    """Return row numbers shaped (blocks, size). Near vectors are likely to share a block.

    Rows are sorted by the side on which they lie of 32 random planes (locality-sensitive hashing).
    """
    count, dimensions = vectors.shape
    if size == count:
        return np.arange(count)[None]
    normals = generator.standard_normal((dimensions, _PLANES))
    # Each plane passes midway between two random vectors, so that it cuts through the data.
    midpoints = vectors[generator.integers(count, size=(_PLANES, 2))].mean(1)
    offsets = np.einsum("pd,dp->p", midpoints, normals)
    keys = np.empty(count, np.uint64)
    for chunk in _slices(count, _DISTANCES_AT_ONCE // _PLANES):
        heights = vectors[chunk] @ normals - offsets
        sides = np.packbits(heights > 0, axis=1).view(">u4")[:, 0].astype(np.uint64)
        # In few dimensions many rows lie on the same sides. A distance from one plane orders those.
        keys[chunk] = sides << 32 | np.abs(heights[:, -1]).astype(np.float32).view(np.uint32)
    order = np.argsort(keys)
    starts = np.minimum(np.arange(0, count, size), count - size)
    blocks: Indices = order[starts[:, None] + np.arange(size)]
    return blocks


def _leaders(vectors: NDArray[Any], blocks: Indices, limits: _Limits) -> Indices:
    """Return, for each row, the lowest row number among itself and its near-copies in its block."""
    leaders, size = np.arange(len(vectors)), blocks.shape[1]
    for chunk in _slices(len(blocks), max(1, _DISTANCES_AT_ONCE // size**2)):
        rows = np.sort(blocks[chunk], axis=1)
        squares = _squared_distances(vectors[rows])
        nearest = _smallest(squares, limits.neighbours + 2)
        before, after = nearest[:, :, :-1], nearest[:, :, 1:]
        is_jump = (before < limits.ratio**2 * after) & (before <= limits.radius**2)
        reach = (before * is_jump).max(axis=2, keepdims=True)
        leaders[rows] = np.take_along_axis(rows, (squares <= reach).argmax(axis=2), axis=1)
    return leaders


def _squared_distances(points: NDArray[Any]) -> Numbers:
    """Map points shaped (blocks, size, dimensions) to distances shaped (blocks, size, size)."""
    centred = np.subtract(points, points[:, :1], dtype=np.float64)
    lengths = np.einsum("bsd,bsd->bs", centred, centred)
    squares: Numbers = centred @ (-2 * centred).transpose(0, 2, 1)
    squares += lengths[:, :, None]
    squares += lengths[:, None, :]
    diagonal = np.arange(points.shape[1])
    squares[:, diagonal, diagonal] = 0
    return np.maximum(squares, 0, out=squares)


def _smallest(squares: Numbers, count: int) -> Numbers:
    """Return the `count` smallest along the last axis, in rising order."""
    if 8 * count < squares.shape[-1]:
        squares = np.partition(squares, count, axis=-1)[..., :count]
    return np.sort(squares, axis=-1)[..., :count]


def _slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))
