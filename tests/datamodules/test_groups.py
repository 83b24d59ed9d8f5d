"""The search for copies, and the splits that keep groups together."""

import numpy as np
import pytest

from datamodules.core.errors import InputError
from datamodules.core.groups import find_copies, join
from datamodules.core.splits import TEST, TRAIN, UNUSED, Assigned, Grouped
from datamodules.tables.table import Table
from tests.helpers import record


def same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


@pytest.mark.parametrize(
    ("dimensions", "originals", "copies", "noise"),
    [(1, 50, 3, 0), (5, 120, 4, 0.01), (20, 120, 2, 0.2), (4, 24, 20, 0.01), (12, 2500, 2, 0.01)],
)
def test_copies_are_found_and_nothing_else(dimensions, originals, copies, noise):
    generator = np.random.default_rng(0)
    origin = generator.permutation(np.repeat(np.arange(originals), copies))
    vectors = generator.normal(size=(originals, dimensions))[origin]
    vectors += noise * generator.normal(size=vectors.shape)
    assert same_partition(find_copies(vectors), origin)


def test_one_near_copy_is_found_in_many_dimensions():
    vectors = np.random.default_rng(0).normal(size=(300, 64))
    vectors[200] = 1.02 * vectors[7]
    assert find_copies(vectors).tolist() == [*range(200), 7, *range(200, 299)]


@pytest.mark.parametrize("dimensions", [1, 2, 3, 10])
@pytest.mark.parametrize("power", [1, 3])
def test_independent_points_are_no_copies_however_near(dimensions, power):
    vectors = np.random.default_rng(0).normal(size=(800, dimensions)) ** power
    assert find_copies(vectors).tolist() == list(range(800))


def test_tight_clusters_that_are_large_are_no_copies():
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(8, 5))[np.arange(400) % 8]
    assert find_copies(centres + 0.01 * generator.normal(size=(400, 5))).max() == 399


def test_groupings_are_joined_through_chains():
    joined = join(np.array([0, 0, 1, 2, 3, 3]), np.array([5, 6, 6, 7, 8, 9]))
    assert joined.tolist() == [0, 0, 0, 1, 2, 2]


def uneven_groups(count):
    return np.repeat(np.arange(count), np.random.default_rng(0).integers(3, 20, count))


def test_grouped_splits_have_one_size_and_use_every_row_once():
    groups = uneven_groups(60)
    split = Grouped(groups, strata=groups % 2)(len(groups), range(20))
    for parts in zip(*split, strict=True):
        assert sorted(np.concatenate(parts)) == list(range(len(groups)))
        assert sum(len(set(groups[rows])) for rows in parts) == 60
        assert {*(groups[parts[2]] % 2)} == {0, 1}
    assert len({tuple(sorted(rows)) for rows in split.test}) == 20
    assert split.test.shape[1] / len(groups) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(("count", "stacks"), [(60, 1), (5, 3)])
def test_seeds_train_as_one_stack_where_their_sizes_agree(tmp_path, count, stacks):
    groups, generator = uneven_groups(count), np.random.default_rng(0)
    rows = [f"{group},{generator.normal():.4f},{generator.normal():.4f}" for group in groups]
    (tmp_path / "t.csv").write_text("\n".join(["site,x,y", *rows]))
    data = {"t": {"table": str(tmp_path / "t.csv"), "target": "y", "group": "site"}}
    source = {"data": data, "methods": ["fixed"], "seeds": 4, "train.steps": 8}
    _, jobs = record(tmp_path / "out", source=source)
    fits = [job for job in jobs if hasattr(job.requests[0], "spec")]
    assert sum(len(job.requests) for job in fits) == 4
    assert len(fits) <= stacks


def test_named_parts_keep_their_test_rows_and_lose_the_training_copies():
    groups = np.r_[np.arange(40), np.arange(40), 0, 1, 40]
    parts = Assigned.completed(np.array([TRAIN] * 80 + [TEST] * 3), groups).labels
    assert np.flatnonzero(parts == TEST).tolist() == [80, 81, 82]
    assert np.flatnonzero(parts == UNUSED).tolist() == [0, 1, 40, 41]
    assert parts[:40].tolist() == parts[40:80].tolist()
    with pytest.raises(InputError, match="Too few others are left"):
        Assigned.completed(np.array([TRAIN] * 40 + [TEST] * 40), groups[:80])


def test_a_gap_split_keeps_groups_together():
    groups, generator = uneven_groups(60), np.random.default_rng(0)
    x = (groups + generator.normal(size=len(groups)))[:, None]
    gapped, _ = Table(x, x[:, 0], split=Grouped(groups)).with_gap_splits([0])
    train, validation, test = (set(groups[rows[0]]) for rows in gapped.split(len(groups), [0]))
    assert len(train) + len(validation) + len(test) == len(train | validation | test) == 60
    assert set(range(24, 36)) <= test <= set(range(16, 44))


def test_a_split_by_time_has_no_gap_split():
    x = np.arange(50.0)[:, None]
    assert Table(x, x[:, 0]).shifts == ("gap",)
    assert Table(x, x[:, 0], split=Assigned.by_time(x[:, 0])).shifts == ()
