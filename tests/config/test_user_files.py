"""Study files that name a user's own files, and the limits on any study file."""

from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from datamodules.core.errors import InputError
from study.commands.preparation import prepare
from study.config.keys import STUDY_KEYS, as_typed, flatten
from study.config.loading import load_study
from study.config.parsing import parse_override
from study.config.user_files import SOURCE_KEYS
from study.planning.conditions import check
from tests.helpers import TINY

TABLE = {"data": {"a": {"table": "a.csv", "target": "y"}}}
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


def test_paths_are_relative_to_the_file_and_typed_ones_to_the_working_directory(
    tmp_path, monkeypatch
):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/s.yaml").write_text(yaml.safe_dump({**TABLE, "models": "../net.py:build"}))
    monkeypatch.chdir(tmp_path)
    study = load_study("conf/s.yaml", ["target=2024, net", "ignore=id", "ignore=7"])
    entry = {"table": str(tmp_path / "conf/a.csv"), "target": "2024, net", "ignore": ["id", "7"]}
    assert (study.datasets, study.data) == (["a"], {"a": entry})
    assert (study.models, study.methods[0]) == ([f"{tmp_path}/net.py:build"], "as-is")
    assert (
        load_study("conf/s.yaml", ["data.a.table=b.csv"]).data["a"]["table"] == f"{tmp_path}/b.csv"
    )


@pytest.mark.parametrize(
    ("source", "overrides", "message"),
    [
        ({"data": {"a": {"table": "a.csv"}}}, [], r"target is missing \(in data.a\)"),
        ({"data": {"a": {"tabel": "a.csv"}}}, [], "The nearest is 'table'"),
        ({"data": {"a": "a.csv"}}, [], "should be a map"),
        ({"table": "a.csv"}, [], "belongs under a name in `data`"),
        (TABLE, ["task=regresion"], "the nearest is 'regression'"),
        (TABLE, ["group=g", "time=t"], "only one of"),
        (TABLE, ["void=3"], "Unknown key of data.a 'void'"),
        ({}, ["task=regression"], "data.NAME.task"),
        ({}, ["methods=as-is"], "--model"),
        (TINY, ["methods=search", "seeds=10000", "search.trials=1000"], "planned trainings"),
    ],
)
def test_a_fault_is_named(tmp_path, source, overrides, message):
    with pytest.raises(InputError, match=message):
        prepare(source, overrides, tmp_path)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("seeds: " + "[" * 5_000, "levels of nesting"),
        (LAUGHS, "YAML values"),
        ("seeds: &a [*a]", "YAML values"),
        ("#" * 2_000_000, "bytes of YAML"),
    ],
    ids=range(4),
)
def test_a_file_past_a_limit_is_refused(tmp_path, text, limit):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(InputError, match=limit):
        load_study(tmp_path / "s.yaml")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 30) | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(SOURCE_KEYS), inner, max_size=2)
    ),
    max_leaves=4,
)


@pytest.mark.slow
@given(st.sampled_from([*STUDY_KEYS, "data.a", *(f"data.a.{key}" for key in SOURCE_KEYS)]), VALUES)
def test_any_value_is_refused_clearly_or_survives_the_study_folder(tmp_path_factory, key, value):
    with suppress(InputError):
        check(load_study(TABLE, [f"{key}={as_typed(value)}"]))
    try:
        check(study := load_study({**TABLE, key: value}))
    except InputError:
        return
    path = tmp_path_factory.mktemp("config") / "config.yaml"
    path.write_text(yaml.safe_dump(flatten(study)))
    assert load_study(path) == study


def test_names_in_a_list_are_taken_as_typed():
    assert parse_override("missing=No,00, -") == ("missing", ["No", "00", "-"])
    assert parse_override("data.a.ignore=['x, y']") == ("data.a.ignore", ["x, y"])
