"""Leaks and honest tables that look alike, of which each must be taken for what it is."""

import numpy as np
import pandas as pd
import pytest

from datamodules.core.errors import InputError
from datamodules.core.splits import Resampled, Stratified
from tests.datamodules.tables import leaks
from tests.datamodules.tables.test_leaks import names, origins_cross


def honest_tables(generator):
    def numbers(**columns):
        return leaks.noise(generator, 400, 2, classes=False).assign(**columns)

    error, codes = generator.normal(size=400), generator.integers(0, 15, 400)
    hour = np.sort(generator.integers(0, 24, 400))
    dummies = pd.get_dummies(pd.DataFrame(generator.choice(list("abcd"), (600, 2))), dtype=int)
    cars = np.concatenate([np.arange(330), np.arange(70)])
    return {
        "twenty rows": leaks.noise(generator, 20, classes=False),
        "a curve without noise": pd.DataFrame({"x": error, "target": error**3}),
        "a curve along 1, 2, 3": pd.DataFrame({"x": range(1, 401), "target": error}),
        "doses": numbers(dose=range(10, 410), target=np.arange(400) / 40 + error),
        "hours of the day": numbers(hour=hour, target=np.sin(hour / 4) + error / 3),
        "school subjects": numbers(subject=np.array(["art", "pe", "math"])[codes % 3]).assign(
            target=codes % 3 + error
        ),
        "a coded category": numbers(category_id=codes, target=codes + error),
        "numbered sessions": numbers(session_no=codes),
        "one-hot inputs": dummies.assign(target=dummies.iloc[:, 0] | dummies.iloc[:, 5]),
        "a feature that marks a class": numbers(feathers=codes % 3 // 2, target=codes % 3),
        "cars": numbers(name=cars, target=generator.normal(size=330)[cars] + error / 3),
    }


@pytest.mark.parametrize("name", honest_tables(np.random.default_rng(0)))
def test_an_honest_table_keeps_its_features_and_a_random_split(load, generator, name):
    frame = honest_tables(generator)[name]
    table = load(frame)
    assert isinstance(table.split, Resampled | Stratified)
    assert names(table) == list(frame.drop(columns="target"))


def test_an_identifier_alone_is_no_curve(load, generator):
    with pytest.raises(InputError, match="no usable feature"):
        load(pd.DataFrame({"id": range(50), "target": np.sort(generator.normal(size=50))}))


def test_a_one_hot_encoding_of_the_target_is_left_out(load, generator):
    frame = leaks.noise(generator, 300, 2).assign(target=generator.choice(list("abc"), 300))
    assert names(load(frame.join(pd.get_dummies(frame.target, "is", dtype=int)))) == ["x0", "x1"]


def test_a_running_number_with_missing_values_or_wide_steps_is_left_out(load, generator):
    frame = leaks.running_number(generator)
    frame["receipt"] = (7 * frame.ticket).mask(frame.index % 30 == 3)
    frame["ticket"] += 10_000 * (frame.target == "yes")
    assert names(load(frame.sample(frac=1, random_state=0))) == ["x0", "x1", "x2", "x3"]


def test_copies_with_a_new_tag_and_a_target_measured_again_stay_together(load, generator):
    frame = leaks.repeated(generator, leaks.noise(generator, 100, classes=False))
    frame["visit"] = frame.groupby("origin").cumcount()
    frame["target"] += generator.normal(0, 0.1, len(frame))
    assert not origins_cross(load(frame), frame)


def test_a_table_of_coarse_inputs_that_is_stored_twice_is_found(load, generator):
    sizes = {"age": 47, "sex": 2, "children": 5, "region": 4, "target": 2}
    frame = pd.DataFrame({name: generator.integers(0, size, 150) for name, size in sizes.items()})
    frame = leaks.repeated(generator, frame, times=(2, 3))
    assert not origins_cross(load(frame), frame)


def test_subjects_with_codes_too_long_for_a_float_stay_together(load, generator):
    frame = leaks.subjects(generator)
    frame["patient_id"] = frame.origin + 10**18
    assert not origins_cross(load(frame), frame)


def test_each_users_numbered_sessions_do_not_join_the_users(load, generator):
    frame = leaks.subjects(generator)
    table = load(frame.assign(session_no=frame.groupby("origin").cumcount()))
    assert table.split.labels.max() + 1 == 50


def test_subjects_that_form_one_huge_group_are_asked_about(load, generator):
    frame = leaks.subjects(generator)
    with pytest.raises(InputError, match="unknown subject"):
        load(frame.assign(patient_id=frame.patient_id.where(frame.origin < 20, "guest")))
    with pytest.raises(InputError, match="group=patient_id, or another"):
        load(frame.assign(author_id=frame.index % 30))


def time_series(generator):
    frame = leaks.random_walk(generator)
    stores = [leaks.random_walk(generator)[:60].assign(store=store) for store in range(15)]
    countries = [leaks.random_walk(generator)[:8].assign(country=f"c{i}") for i in range(80)]
    return {
        "a rising price": frame.assign(target=frame.target + frame.index),
        "a date beside its month": frame.assign(month=frame.date.dt.month, week=frame.index // 7),
        "numbered stores": pd.concat(stores).sort_values("date"),
        "short series": pd.concat(countries).sort_values("date"),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", time_series(np.random.default_rng(0)))
def test_a_time_series_is_split_by_its_date(load, generator, name):
    frame = time_series(generator)[name]
    assert load(frame).info == load(frame, time="date").info


def test_an_ignored_date_still_splits_a_time_series(load, generator):
    frame = leaks.random_walk(generator)
    assert load(frame, ignore=["date"]).info == load(frame, time="date").info


def test_shuffled_series_of_several_shops_are_asked_about(load, generator):
    shops = [leaks.random_walk(generator)[:60].assign(shop=f"s{i}") for i in range(15)]
    with pytest.raises(InputError, match="time=date"):
        load(pd.concat(shops).sample(frac=1, random_state=0))


def test_a_random_walk_beside_one_drifting_feature_is_asked_about(load, generator):
    frame = leaks.random_walk(generator).drop(columns="date")
    with pytest.raises(InputError, match="split=ordered"):
        load(frame.assign(level=generator.normal(size=400).cumsum()))


def test_classes_that_were_collected_one_after_the_other_are_asked_about(load, generator):
    frame = leaks.noise(generator, 300).sort_values("target")
    frame["date"] = pd.date_range("2020-01-01", periods=300)
    with pytest.raises(InputError, match="ignore=date split=random"):
        load(frame)
    assert "date" not in names(load(frame, ignore=["date"], split="random"))


@pytest.mark.parametrize("copy", ["> {} e-mail ~", "`{}`|e+mail", "{} email"])
def test_short_texts_that_differ_in_symbols_or_a_hyphen_stay_together(load, generator, copy):
    texts = pd.Series(["".join(generator.choice(list("abcdefgh"), 7)) for _ in range(80)])
    versions = texts + " e-mail", texts.map(copy.format)
    frame = pd.concat([pd.DataFrame({"body": v, "origin": texts.index}) for v in versions])
    assert not origins_cross(load(frame.assign(target=frame.origin % 2), text="body"), frame)
