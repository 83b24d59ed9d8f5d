"""No test row of a user's table is known from training, and honest tables are left alone."""

import itertools

import numpy as np
import pandas as pd
import pytest

from datamodules.core.errors import InputError
from datamodules.core.splits import Assigned, Resampled, Stratified
from study.analysis.selection import Selection
from study.analysis.verdicts import verdicts
from study.store.folder import StudyFolder
from tests.datamodules.tables import leaks
from tests.helpers import record


def parts(data, frame, seed=0):
    return [frame.iloc[rows[0]] for rows in data.split(len(frame), [seed])]


def origins_cross(data, frame, seed=0):
    origins = [set(part.origin) for part in parts(data, frame, seed)]
    return sum(map(len, origins)) > len(set.union(*origins))


def names(table):
    return [column.name for column in table.columns]


def learns(folder, data):
    settings = {"data": data, "methods": ["constant", "none"], "seeds": 6}
    record(folder, "train.steps=600", "test.samples=2", source=settings)
    found = verdicts(Selection([StudyFolder(folder)]))
    return dict(zip(found.dataset, found.learns, strict=True))


@pytest.mark.slow
def test_noise_with_a_planted_leak_never_learns(tmp_path):
    data = {}
    for seed, plant in itertools.product(range(2), leaks.ALL):
        name = f"{plant.__name__}-{seed}"
        data[name] = leaks.save(plant(np.random.default_rng(seed)), tmp_path / f"{name}.csv")
    # With the protection off, the same study does seem to learn.
    open_leaks = {
        "copies": data["copies-0"] | {"group_copies": False},
        "subjects": data["subjects-0"] | {"categorical": ["patient_id"]},
        "renamed": data["renamed_target-0"] | {"categorical": ["status"]},
        "number": data["running_number-0"] | {"numeric": ["ticket"]},
        "walk": data["random_walk-0"] | {"split": "random"},
    }
    answers = learns(tmp_path / "out", data | open_leaks)
    assert len(answers) == len(data) + len(open_leaks)
    assert {name for name, answer in answers.items() if answer == "yes"} == set(open_leaks)


@pytest.mark.slow
@pytest.mark.parametrize("plant", leaks.GROUPED)
@pytest.mark.parametrize("seed", range(3))
def test_copies_and_subjects_stay_on_one_side(load, plant, seed):
    frame = plant(np.random.default_rng(seed))
    table = load(frame)
    assert sum(map(len, parts(table, frame, seed))) == len(frame)
    assert not origins_cross(table, frame, seed)


def natural_tables(generator):
    flags = pd.DataFrame(generator.integers(0, 2, (600, 6))).add_prefix("flag")
    codes = generator.integers(0, 40, 600)
    effect = generator.normal(0, 30, 40)[codes] + generator.normal(size=600)
    dummies = pd.get_dummies(pd.DataFrame(generator.choice(list("abcd"), (600, 4))), dtype=int)
    height = generator.normal(170, 3, 600).round(1)
    yield flags.assign(target=flags.sum(axis=1) % 2)
    yield flags.assign(target=generator.integers(0, 2, 600))
    yield pd.DataFrame(
        {"code": [f"c{code}" for code in codes], "area": codes // 8, "target": effect}
    )
    yield dummies.assign(target=dummies.iloc[:, 0] + generator.normal(size=600))
    yield pd.DataFrame({"height": height, "target": height > 171})
    yield pd.DataFrame({"age": codes + 20, "height": height, "target": codes > 15})
    years = codes - generator.integers(0, 4, 600)
    yield pd.DataFrame({"age": codes + 20, "years": years, "target": effect})
    clusters = 100 * generator.normal(size=(40, 5))[codes] + generator.normal(size=(600, 5))
    yield pd.DataFrame(clusters).add_prefix("x").assign(target=[f"c{code}" for code in codes])
    product = [f"shirt {code}" for code in codes]
    yield pd.DataFrame({"product": product, "weight": height, "target": codes % 2})


@pytest.mark.slow
def test_natural_repeats_are_no_copies(load, generator):
    for frame in natural_tables(generator):
        table = load(frame)
        assert isinstance(table.split, Resampled | Stratified), list(frame)
        assert names(table) == list(frame)[:-1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plot", "subject", "clinic_id"])
def test_a_column_that_may_be_subjects_is_asked_about(load, generator, name):
    frame = leaks.subjects(generator).rename(columns={"patient_id": name})
    with pytest.raises(InputError, match=f"group={name} .* categorical={name} "):
        load(frame)
    assert not origins_cross(load(frame, group=name), frame)
    assert name in names(load(frame, categorical=[name]))


def test_an_identifier_that_tells_nothing_of_the_target_stays_a_feature(load, generator):
    frame = leaks.noise(generator, 400).assign(shop_id=generator.integers(0, 30, 400))
    assert "shop_id" in names(load(frame))


def test_an_ignored_subject_still_stays_on_one_side(load, generator):
    frame = leaks.subjects(generator)
    assert not origins_cross(load(frame, ignore=["patient_id"]), frame)


def test_a_named_group_is_joined_with_the_copies(load, generator):
    frame = leaks.repeated(generator, leaks.noise(generator, 300), times=(1, 3))
    frame["site"] = np.arange(len(frame)) * 2 // 3
    table = load(frame, group="site")
    assert not origins_cross(table, frame)
    assert not origins_cross(table, frame.assign(origin=frame.site))


@pytest.mark.parametrize(
    "recode",
    [
        lambda y: 100 * y,
        lambda y: 1 - y,
        lambda y: np.exp(y).round(2),
        lambda y: (3 * y).mask(y.index % 7 == 0),
    ],
)
def test_the_target_on_another_scale_is_left_out_and_named(load, generator, recode):
    frame = leaks.noise(generator, 300, columns=2, classes=False)
    table = load(frame.assign(other=recode(frame.target)))
    assert names(table) == ["x0", "x1"]
    assert any("target in another form" in note and "other" in note for note in table.notes)


def test_the_classes_under_other_names_are_left_out_but_strong_features_stay(load, generator):
    frame = leaks.noise(generator, 300, columns=2)
    is_yes = frame.x0 > 0
    frame = frame.assign(
        target=is_yes.map({True: "yes", False: "no"}),
        flipped=1 - is_yes,
        status=is_yes.map({True: "closed", False: "open"}).mask(frame.index % 9 == 0),
        refund=frame.x1.where(is_yes),
        hint=is_yes ^ (frame.index % 20 == 0),
    )
    assert names(load(frame)) == ["x0", "x1", "hint"]


@pytest.mark.parametrize(("step", "shuffled"), [(1, False), (10, False), (-1, False), (1, True)])
def test_a_running_number_is_left_out(load, generator, step, shuffled):
    frame = leaks.running_number(generator).assign(ticket=5000 + step * np.arange(300))
    frame = frame.sample(frac=1, random_state=0) if shuffled else frame
    assert "ticket" not in names(load(frame))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("name", ["date", "week"])
def test_a_sorted_time_series_is_split_by_time(load, generator, name, order):
    frame = leaks.random_walk(generator)
    if name == "week":
        frame = frame.assign(week=frame.index + 30).drop(columns="date")
    frame = frame[::order]
    table = load(frame)
    train, validation, test = (part[name] for part in parts(table, frame))
    assert train.max() < validation.min() < validation.max() < test.min()
    assert table.info == load(frame, time=name).info


def test_interleaved_series_of_several_shops_are_split_by_time(load, generator):
    shops = [leaks.random_walk(generator)[:100].assign(shop=shop) for shop in "abcdefgh"]
    frame = pd.concat(shops).sort_values("date")
    assert load(frame).info == load(frame, time="date").info


def test_a_random_walk_along_any_rising_number_is_asked_about(load, generator):
    frame = leaks.random_walk(generator).drop(columns="date").assign(position=np.arange(400) / 4)
    with pytest.raises(InputError, match=r"time=position .* split=random"):
        load(frame)


def test_a_shuffled_time_series_is_asked_about(load, generator):
    frame = leaks.random_walk(generator).sample(frac=1, random_state=0)
    with pytest.raises(InputError, match=r"time=date .* split=random"):
        load(frame)
    assert "date" in names(load(frame, split="random"))


def test_a_recording_without_times_is_asked_about(load, generator):
    frame = leaks.noise(generator, 400, classes=False).cumsum()
    with pytest.raises(InputError, match=r"split=ordered .* split=random"):
        load(frame)
    assert parts(load(frame, split="ordered"), frame)[2].index.min() == 360


def test_a_trend_or_a_sorted_file_is_no_time_series(load, generator):
    frame = leaks.random_walk(generator)
    trend = frame.assign(target=frame.index / 40 + generator.normal(size=400))
    by_target = leaks.noise(generator, 400, 1, classes=False).sort_values("target")
    x = np.linspace(0, 12, 400)
    curves = [
        pd.DataFrame({"x": x, "target": np.sin(x) + noise * generator.normal(size=400)})
        for noise in (0, 0.01, 0.02, 0.04, 0.3)
    ]
    for table in (trend, by_target.assign(x0=by_target.x0 / 9 + by_target.target), *curves):
        assert isinstance(load(table).split, Resampled)


def test_test_rows_decide_nothing_on_a_fixed_split(load, generator):
    frame = leaks.noise(generator, 400).assign(day=np.arange(400), town=["a", "b"] * 200, flag=0)
    frame["x0"] = frame.x0.abs() + 1
    changed = frame.copy()
    late = frame.index >= 360
    changed.loc[late, "x0"] = np.geomspace(10, 1e6, 40)
    changed.loc[late, ["x1", "x2", "town", "flag"]] = [np.nan, -999, "c", 1]
    table, other = load(frame, time="day"), load(changed, time="day")
    assert other.columns == table.columns
    assert np.array_equal(other.features[~late], table.features[~late])
    assert table.features[:, 0].tolist() == frame.x0.tolist()


def test_copies_across_named_parts_leave_the_training_rows(load, generator):
    frame = leaks.copies(generator)
    frame["part"] = np.where(frame.index % 15 == 0, "test", "train")
    table = load(frame, split_column="part")
    assert not origins_cross(table, frame)
    assert sorted(parts(table, frame)[2].index) == list(frame.index[frame.part == "test"])


def test_one_shop_on_several_days_is_no_copy(load, generator):
    shops = leaks.repeated(generator, leaks.noise(generator, 30), times=(20, 21))
    frame = shops.assign(day=shops.groupby("origin").cumcount(), target=generator.normal(size=600))
    table = load(frame, time="day")
    assert isinstance(table.split, Assigned)
    assert sum(map(len, parts(table, frame))) == 600


def test_texts_that_differ_in_case_punctuation_or_a_word_stay_together(load, generator):
    words = ["".join(generator.choice(list("abcdefgh"), 5)) for _ in range(500)]
    texts = pd.Series([" ".join(generator.choice(words, 25)) + " isn't" for _ in range(80)])
    versions = texts, texts.str.upper(), texts.str.replace(" ", ", ") + "!", texts + " thanks"
    frame = pd.concat([pd.DataFrame({"body": v, "origin": texts.index}) for v in versions])
    frame["target"] = frame.origin % 2
    data = load(frame, text="body")
    assert data.split.labels.max() == 79
    assert not origins_cross(data, frame)
    by_user = frame.assign(origin=frame.origin // 4, user_id=frame.origin // 4)
    assert not origins_cross(load(by_user, text="body"), by_user)
