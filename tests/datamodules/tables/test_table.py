from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules.catalog import DATASETS
from datamodules.core.descriptions import LoaderSettings
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from datamodules.core.splits import Fixed, Resampled
from datamodules.tables.table import Table
from tests.helpers import record, table

LOADING = LoaderSettings(steps=10, batch_size=20, validation_rows=1000)


@pytest.mark.parametrize(
    ("rows", "first"), [(506, [431, 115, 470]), (1030, [87, 751, 655]), (308, [121, 115, 286])]
)
def test_split_zero_is_the_published_one(rows, first):
    assert Resampled()(rows, [0]).test[0, :3].tolist() == first


def test_split_i_is_the_generators_ith_shuffle_in_any_order_of_asking():
    generator = np.random.RandomState(1)
    shuffles = [generator.choice(77, 77, replace=False).tolist() for _ in range(6)]
    assert np.hstack(Resampled()(77, [5, 0, 3])).tolist() == [shuffles[i] for i in (5, 0, 3)]


@given(st.integers(20, 300), st.integers(0, 30))
def test_a_split_is_a_partition_that_ignores_the_other_seeds(rows, seed):
    alone, among = Resampled()(rows, [seed]), Resampled()(rows, [31, seed])
    assert sorted(np.hstack(alone)[0]) == list(range(rows))
    assert np.array_equal(np.hstack(alone)[0], np.hstack(among)[1])
    assert alone.test.shape[1] == rows - round(0.9 * rows)
    assert alone.train.shape[1] == int(0.8 * round(0.9 * rows))


def test_a_loader_used_twice_gives_the_same_batches():
    data = table().stacked([Member(3)], LOADING)
    first = list(data.train_dataloader())
    torch.testing.assert_close(list(data.train_dataloader()), first, rtol=0, atol=0)


def test_each_row_is_seen_once_per_pass():
    numbered = Table(np.zeros((60, 1)), np.arange(60), tuple(map(str, range(60))), Fixed(5, 5))
    batches = numbered.stacked([Member(0), Member(1)], LOADING).train_batches()
    seen = torch.cat([y for _, y in islice(batches, 5)], dim=1).view(4, 50)
    assert (seen.sort().values == torch.arange(50)).all()
    assert len(seen.unique(dim=0)) == 4  # Each pass of each member has its own order.


@pytest.mark.parametrize("refit", [False, True])
def test_rows_are_standardised_by_the_rows_that_train(refit):
    source = table()
    source.features[:, 2] = 0.998  # constant, though its float mean is not exactly that
    source.features[:, 3] += 1e9  # beyond float32
    data = source.datamodule(Member(2), LoaderSettings(1, 1000, 1000, refit))
    split = Resampled()(120, [2])
    known = np.hstack([split.train, split.validation] if refit else [split.train])[0]
    (x, y), *_ = source.test_set(data).batches()
    mean, std = source.features[known].mean(0), source.features[known].std(0)
    std[2] = 1
    np.testing.assert_allclose(x, (source.features[split.test[0]] - mean) / std, atol=1e-5)
    restored = y * data.target_scales[0] + source.targets[known].mean()
    np.testing.assert_allclose(restored, source.targets[split.test[0]], atol=1e-5)
    assert data.train_targets == len(known)


def test_the_digest_follows_the_content():
    changed = table()
    changed.targets[5] += 1e-9
    assert table().info.digest == table().info.digest != changed.info.digest


@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [("diabetes", (442, 10), 0), ("digits", (1797, 64), 10), ("bands-2k", (2000, 20), 4)],
)
def test_offline_tables_need_no_data_directory(name, shape, classes, tmp_path):
    loaded = DATASETS[name].load(tmp_path / "absent")
    assert (loaded.features.shape, len(loaded.classes)) == (shape, classes)


def test_a_smaller_training_set_is_drawn_by_the_seed_and_sets_n():
    line, members = DATASETS["line"].load(None), [Member(0), Member(0, 1), Member(1)]
    data = line.stacked(members, replace(LOADING, train_rows=10))
    first, replica, other = map(set, data.train_rows)
    assert first == replica != other
    assert (data.train_targets, len(first)) == (10, 10)
    assert data.target_scales[0] == pytest.approx(line.targets[data.train_rows[0]].std())
    assert np.polyfit(line.features[:, 0], line.targets, 1) == pytest.approx([2, 8], abs=0.03)


def test_more_training_rows_than_there_are_is_refused(tmp_path):
    with pytest.raises(InputError, match="more than the 10000 training rows of line"):
        record(tmp_path, "datasets=line", "train.rows=10001")


def test_numbers_are_bent_to_stay_within_the_clip():
    dataset, rows = table(), np.array([[3.0, 5, -40, 1e30]])
    data = dataset.datamodule(Member(0), replace(LOADING, input_clip=3.0))
    seen = dataset.features[data.train_rows[0]]
    z = (rows - seen.mean(0)) / seen.std(0)
    np.testing.assert_allclose(next(data.inputs(rows)), z / np.sqrt(1 + (z / 3) ** 2), rtol=1e-5)
