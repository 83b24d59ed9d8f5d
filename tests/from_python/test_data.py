"""A DataFrame or a pair of arrays gives the dataset that the same data gives as files."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from datamodules.catalog import load_user_data
from datamodules.core.errors import InputError
from study.config.loading import load_study
from study.config.user_files import source
from study.from_python.settings import ObjectStore
from tests import examples


@pytest.fixture
def read(tmp_path):
    def dataset_of(**config):
        ((name, entry),) = load_study(ObjectStore(lambda: tmp_path).config(config)).data.items()
        return load_user_data(source(name, entry))

    return dataset_of


def features(table):
    return [column.name for column in table.named_columns]


def varied():
    frame, generator = examples.orders(), np.random.default_rng(1)
    counts = pd.Series(generator.integers(0, 40, len(frame)))
    return frame.assign(
        shipped=pd.to_datetime(frame.shipped),
        zoned=pd.to_datetime(frame.shipped[::-1].to_numpy(), utc=True).tz_convert("Asia/Tokyo"),
        carrier=pd.Categorical(frame.carrier, ["sea", "unused", "air", "rail"]),
        distance=frame.distance.astype("Float64"),
        boxes=counts.astype("Int64").mask(counts < 4),
        urgent=(counts % 2 == 0).astype("boolean").mask(counts > 35),
        band=pd.cut(generator.random(len(frame)), 3),
        floor=pd.Categorical(generator.integers(0, 4, len(frame))),
        mixed=[[1, "two", 3.5, None][n] for n in generator.integers(0, 4, len(frame))],
        numbers=[n if n % 2 else str(n) for n in generator.integers(0, 99, len(frame)).tolist()],
        rare=pd.arrays.SparseArray(generator.integers(0, 2, len(frame)) * 2.5, fill_value=0.0),
    ).rename(columns={"weight": 7})


def test_a_frame_of_many_types_is_read_as_its_csv_file(read, tmp_path):
    frame = varied()
    untouched = frame.copy()
    frame.to_csv(tmp_path / "orders.csv", index=False)
    table, from_file = (
        read(table=each, target="cost") for each in (frame, tmp_path / "orders.csv")
    )
    assert len(features(table)) == frame.shape[1] - 1
    assert features(table) == features(from_file)
    np.testing.assert_allclose(table.features, from_file.features)
    assert table.info.digest == from_file.info.digest
    pd.testing.assert_frame_equal(frame, untouched)


def test_an_index_of_row_numbers_is_no_feature_and_does_not_change_the_data(read):
    frame = examples.houses()
    shuffled = frame.set_axis(frame.price.rank().astype(int).to_numpy())
    first, second = (read(table=each, target="price") for each in (frame, shuffled))
    assert first.info.digest == second.info.digest


@pytest.mark.parametrize("make", [pd.date_range, pd.period_range])
def test_an_index_of_dates_splits_a_series_by_time(read, make):
    generator = np.random.default_rng(0)
    columns = {"x": generator.random(300), "level": generator.normal(size=300).cumsum()}
    table = read(table=pd.DataFrame(columns, make("2020-01-01", periods=300)), target="level")
    assert table.info.fixed_split


def test_an_index_of_subjects_keeps_them_together(read, tmp_path):
    generator = np.random.default_rng(0)
    index = pd.Index(np.repeat([f"P{n}" for n in range(30)], 6), name="patient_id")
    columns = {"x": generator.random(180), "y": generator.random(30).repeat(6)}
    (frame := pd.DataFrame(columns, index)).to_csv(tmp_path / "visits.csv")
    table = read(table=frame, target="y")
    assert features(table) == ["x"]
    assert table.info.digest == read(table=tmp_path / "visits.csv", target="y").info.digest


def test_columns_may_be_numbers_or_tuples(read):
    frame = examples.houses()
    assert features(read(table=frame.set_axis(range(4), axis=1), target=3)) == ["0", "1", "2"]
    nested = frame.set_axis(pd.MultiIndex.from_product([["a", "b"], ["c", "d"]]), axis=1)
    assert len(features(read(table=nested, target=("b", "d")))) == 3


def test_arrays_tensors_and_frames_give_the_table_of_their_values(read):
    frame = examples.houses()[["area", "rooms", "price"]].set_axis(["x[0]", "x[1]", "y"], axis=1)
    x, y = frame[["x[0]", "x[1]"]], frame.y
    tensors = torch.tensor(x.to_numpy(), requires_grad=True), torch.tensor(y.to_numpy())[:, None]
    lists = x.to_numpy().tolist(), y.tolist()
    forms = (x, y), (x.to_numpy(), y.tolist()), lists, {"named": tensors}, {"table": (x, y)}
    digests = {read(data=form).info.digest for form in forms}
    assert digests == {read(table=frame, target="y").info.digest}


def test_a_column_that_gives_an_arrays_target_away_is_left_out(read):
    x = np.random.default_rng(0).normal(size=(100, 3))
    assert features(read(data=(x, 100 * x[:, 1]))) == ["x[0]", "x[2]"]


@pytest.mark.parametrize("channels_first", [False, True])
def test_8_bit_images_give_the_dataset_of_their_files(read, tmp_path, channels_first):
    paths = sorted(examples.pets(tmp_path / "pets", count=10).glob("*/*.png"))
    x = np.stack([np.asarray(Image.open(path)) for path in paths])
    x = x.transpose(0, 3, 1, 2) if channels_first else x
    labels = [path.parent.name for path in paths]
    assert read(data=(x, labels)).info == read(folder=tmp_path / "pets").info


def test_8_bit_images_with_masks_are_segmented(read):
    masks = np.stack([examples.road_labels(number) for number in range(12)])
    frames = np.random.default_rng(0).integers(0, 255, (*masks.shape, 3), np.uint8)
    info = read(data=(frames, masks)).info
    assert (info.task, len(info.classes)) == ("segmentation", 3)


def test_float_images_keep_their_values_and_their_copies_stay_in_one_part(read):
    x, y = torch.randn(60, 2, 6, 6), torch.arange(60) % 3
    data = read(data=(torch.cat([x, x[:20]]), torch.cat([y, y[:20]])))
    assert (data.info.layout, len(data.info.classes)) == ("images", 3)
    held = data.examples
    parts = [held.batch(part, 0) for part in (held.train, held.validation, held.test)]
    sums = [set(inputs.sum((1, 2, 3)).tolist()) for inputs, _ in parts]
    assert sum(map(len, sums)) == 60
    assert set.union(*sums) == set(x.sum((1, 2, 3)).tolist())
    assert all(len(labels.unique()) == 3 for _, labels in parts)


@pytest.mark.parametrize("shape", [(60, 4), (60, 4, 2)])
def test_floats_that_are_all_0_or_1_are_two_classes(read, shape):
    assert read(data=(torch.randn(shape), torch.arange(60.0) % 2)).info.classes == ("0", "1")


HOUSES = examples.houses()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"table": HOUSES[["area", "area", "price"]], "target": "price"}, "several columns called"),
        ({"table": HOUSES.to_numpy(), "target": "price"}, "or a pair of arrays"),
        (HOUSES, "needs its target too"),
        (torch.utils.data.TensorDataset(torch.ones(30)), "cannot be this TensorDataset"),
        ((np.zeros((30, 4, 2)), np.arange(30) - 1), "Number the classes from 0"),
        ((np.zeros((30, 2)), np.zeros(29)), r"\(30, 2\) and targets of shape \(29,\)"),
        ((np.zeros((30, 2)), np.eye(30)), "argmax"),
        ((HOUSES[["area"]], HOUSES.price[::-1]), "different indexes"),
        ((np.zeros((30, 8, 8, 3)), np.zeros(30)), "channels last"),
        ((np.zeros((30, 8, 8), np.uint8), np.zeros(30)), "For a regression"),
        ((np.zeros((2, 8, 8), np.uint8), ["a", "b/c"]), "cannot name a folder"),
    ],
)
def test_unclear_data_is_refused(read, data, message):
    with pytest.raises(InputError, match=message):
        read(data=data)
