"""How study files and the command line become a config, and what is refused."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.catalog import DATASETS
from datamodules.core.descriptions import DatasetInfo
from datamodules.core.errors import InputError
from study.config.budget import with_budget
from study.config.keys import as_typed, flatten
from study.config.loading import load_study, shipped_studies
from study.planning.conditions import check, variants
from tests.helpers import table


def expand(source, *overrides):
    study = load_study(source, overrides)
    check(study)
    tasks = {name: DATASETS[name].task for name in study.datasets}
    layouts = {"shakespeare": "tokens", "banking77": "text"}
    layouts |= {name: "images" for name, task in tasks.items() if task == "segmentation"}
    info = {
        name: DatasetInfo(task, "", 1, (), 9, 9, 9, False, layout=layouts.get(name, "rows"))
        for name, task in tasks.items()
    }
    return variants(study, {n: SimpleNamespace(info=each, shifts=()) for n, each in info.items()})


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped_studies())
def test_shipped_studies_are_valid(name):
    assert {variant.dataset for variant in expand(name)} == set(load_study(name).datasets)


@pytest.mark.parametrize(
    ("override", "key", "value"),
    [
        ("datasets=boston,yacht", "datasets", ["boston", "yacht"]),
        ("datasets=[boston, yacht]", "datasets", ["boston", "yacht"]),
        ("methods=none", "methods", ["none"]),
        ("seeds=3", "seeds", [0, 1, 2]),
        ("seeds=[3]", "seeds", [3]),
        ("seeds=7,3", "seeds", [7, 3]),
        ("model.hidden=64", "model.hidden", [64]),
        ("train.lr=1e-3", "train.lr", 0.001),
        ("train.steps=1e4", "train.steps", 10_000),
        ("sweep=null", "sweep", {}),
        ("sweep.init_p=null", "sweep", {}),
        ("sweep={train.steps: [1, 2]}", "sweep", {"train.steps": [1, 2]}),
        ("sweep.init_p=0.3,random", "sweep", {"init_p": [0.3, "random"]}),
        ("name=2024, ${x}", "name", "2024, ${x}"),
    ],
)
def test_values_as_people_type_them(override, key, value):
    assert flatten(load_study("quick", [override]))[key] == value


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("serch.trials=3", "Unknown key 'serch.trials'. The nearest is 'search.trials'"),
        ("steps=3", "The nearest is 'train.steps'"),
        ("train=3", "is a section"),
        ("datasets=bostn", "Unknown dataset 'bostn'. The nearest is 'boston'"),
        ("per_dataset.bostn.seeds=2", "The nearest is 'boston'"),
        ("methods=Concrete", "The nearest is 'concrete'"),
        ("methods=none,none", "each entry once"),
        ("models=segnet", "None of the models suits friedman-10k. It takes: mlp"),
        ("models=mlp,segnt", "The nearest is 'segnet'"),
        ("datasets=[]", "at least 1 item"),
        ("init_p=1.5", "init_p=1.5 is not valid: it should be less than 1"),
        ("init_p=rnadom", "the nearest is 'random'"),
        ("fixed.p=.nan", "fixed.p"),
        ("train.steps=0", "greater than or equal to 1"),
        ("train.steps=true", "valid integer"),
        ("train.steps='9'", "without quotes"),
        ("seeds=0", "a count from 1"),
        ("search.low=0.9", "below high"),
        ("sweep.init_p=0.1,2", r"init_p=2 .*\(in the sweep\)"),
        ("sweep.seeds=1,2", "Unknown key 'seeds'"),
        ("per_dataset.digits.train.lr=-1", r"\(in per_dataset.digits\)"),
        ("seeds", "KEY=VALUE"),
        ("seeds=[1", "Cannot read"),
    ],
)
def test_bad_settings_are_named(override, message):
    with pytest.raises(InputError, match=message):
        expand("quick", override)


@pytest.mark.slow
@given(st.sampled_from(list(flatten(load_study("quick")))), st.text("01.,-[]{}:$ aen'", max_size=6))
def test_any_typed_value_is_taken_or_refused_clearly(key, text):
    try:
        assert expand("quick", f"{key}={text}")
    except InputError as error:
        message = str(error)
        assert "\n" not in message


def test_every_value_can_be_typed_as_it_is_shown():
    study = load_study("quick")
    assert load_study({}, [f"{k}={as_typed(v)}" for k, v in flatten(study).items()]) == study


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_study_file_as_editors_save_it(tmp_path, encoding):
    path = tmp_path / "mine.yaml"
    path.write_bytes(
        "name: café\r\ntrain:\r\n  lr: 1e-3\r\nsearch.trials:\xa04\r\n".encode(encoding)
    )
    study = load_study(path)
    assert (study.name, study.train.lr, study.search.trials) == ("café", 0.001, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds: 1\nseeds: 2", "duplicate key"),
        ("- a", "key: value"),
        (" ", "is empty"),
        ("a:\n\tb: 1", "line 2"),
    ],
)
def test_a_broken_study_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=f"mine.yaml.*{message}"):
        load_study(tmp_path / "mine.yaml")


def test_the_command_line_wins_over_per_dataset_settings():
    source = {"methods": "none", "per_dataset": {"digits": {"seeds": 2, "train": {"lr": 0.5}}}}
    diabetes, digits = expand(source)
    assert (len(diabetes.seeds), len(digits.seeds), digits.settings.train.lr) == (5, 2, 0.5)
    _, digits = expand(source, "seeds=7")
    assert (len(digits.seeds), digits.settings.train.lr) == (7, 0.5)


def test_a_sweep_varies_each_key_alone_for_the_methods_that_read_it():
    source = {"datasets": "digits", "methods": ["fixed", "concrete"]}
    found = expand(source, "sweep.init_p=0.1,0.5", "sweep.model.hidden=[8],[8,8]")
    assert [(variant.method, variant.condition) for variant in found] == [
        *(("fixed", c) for c in ("base", "model.hidden=8", "model.hidden=8,8")),
        *(("concrete", c) for c in ("base", "init_p=0.5", "model.hidden=8", "model.hidden=8,8")),
    ]
    assert found[-1].settings.init_p == 0.1


@pytest.mark.parametrize(
    ("rows", "budget"), [(200, (3000, 64)), (6400, (8000, 128)), (10**6, (20_000, 128))]
)
def test_the_budget_follows_the_size(rows, budget):
    info = replace(table().info, train_rows=rows)
    train = with_budget(load_study({}), info).train
    assert (train.steps, train.batch_size) == budget
    assert with_budget(load_study({"train.steps": 7}), info).train.steps == 7
