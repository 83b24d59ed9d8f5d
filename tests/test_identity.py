"""What is added to a config or a description changes the keys, unless it is declared not to."""

from dataclasses import dataclass, field, fields, replace

import numpy as np
import pytest
from pydantic import create_model

from datamodules.core.columns import Column
from datamodules.core.digests import NOT_IN_DIGEST
from datamodules.core.pretrained import Pretrained
from datamodules.core.splits import Fixed, Grouped, Resampled
from datamodules.core.tokenizer import Tokenizer
from datamodules.core.user_code import Code
from datamodules.images.backbone import Backbone, BackboneVersion
from datamodules.images.image_set import ImageSet
from datamodules.tables.table import Table
from datamodules.text.texts import Texts
from study import identity
from study.config.schema import Settings
from study.core.requests import FitRequest
from study.core.specs import FitSpec, NetworkSpec, Setup, UserCode
from study.identity import Identity
from study.methods import method_for
from study.store.earlier_digests import earlier_data_digest, earlier_model_digest
from tests.helpers import table, tiny

ROWS = np.arange(40.0).reshape(20, 2), np.arange(20.0)


def keys(settings, method="fixed"):
    """The keys of a run, of its fit and of its evaluation."""
    identity._keys.cache_clear()
    data, chosen = table(), method_for(method)
    network = NetworkSpec(data.info, "mlp", settings, estimator=chosen.estimator)
    arm, spec = Identity(Setup(data, network), method, [0], {}), FitSpec(0, chosen.rule)
    (fit,) = arm.fit_keys([spec], [])
    return arm.run_key(0), fit, arm.evaluation_key(0, [FitRequest(fit, spec)], None, [])


@pytest.fixture
def with_new_key(monkeypatch):
    """Give a function that returns the settings as if the schema had one more key."""

    def with_new_key(key, value):
        section, _, name = key.rpartition(".")
        values, added = dict(tiny()), {name: (int, value)}
        if section:
            before = values.pop(section)
            kind = create_model("Section", __base__=type(before), **added)
            added = {section: (kind, kind(**dict(before)))}
        monkeypatch.setattr(identity, "SETTING_KEYS", (*known, key))
        schema = create_model("Settings", __base__=Settings, **added)
        return schema(**{name: values[name] for name in Settings.model_fields if name in values})

    known = identity.SETTING_KEYS
    yield with_new_key
    identity._keys.cache_clear()


def changed(before, after):
    pairs = zip(("run", "fit", "evaluation"), before, after, strict=True)
    return {name for name, old, new in pairs if old != new}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fixed", "linear"])
@pytest.mark.parametrize("key", ["novel", "train.novel", "validation.novel"])
def test_a_forgotten_config_key_changes_every_key(key, method, with_new_key):
    before = keys(tiny(), method)
    one, two = (keys(with_new_key(key, value), method) for value in (1, 2))
    assert changed(before, one) == changed(one, two) == {"run", "fit", "evaluation"}


def test_a_forgotten_key_of_the_test_scores_again_and_trains_nothing(with_new_key):
    before = keys(tiny())
    assert changed(before, keys(with_new_key("test.novel", 1))) == {"run", "evaluation"}


@pytest.mark.slow
def test_a_key_that_is_declared_changes_only_what_it_should(with_new_key, monkeypatch):
    before, linear = keys(tiny()), keys(tiny(), "linear")
    with monkeypatch.context() as patch:
        patch.setattr(identity, "MACHINE_KEYS", (*identity.MACHINE_KEYS, "train.novel"))
        assert keys(with_new_key("train.novel", 1)) == before
    with monkeypatch.context() as patch:
        patch.setattr(identity, "_NETWORK_KEYS", (*identity._NETWORK_KEYS, "train.novel"))
        assert keys(with_new_key("train.novel", 1), "linear") == linear
        assert keys(with_new_key("train.novel", 1)) != before
    monkeypatch.setitem(identity.LATER_KEYS, "train.novel", 1)
    assert keys(with_new_key("train.novel", 1)) == before != keys(with_new_key("train.novel", 2))


def test_a_forgotten_field_of_a_fit_changes_its_key():
    @dataclass(frozen=True)
    class Longer(FitSpec):
        novel: int = 0

    data = table()
    arm = Identity(Setup(data, NetworkSpec(data.info, "mlp", tiny())), "none", [0], {})
    specs = FitSpec(0), Longer(0), Longer(0, novel=1), FitSpec(0, to_beat=1.0)
    plain, longer, other, with_declared_field = arm.fit_keys(specs, [])
    assert len({plain, longer, other}) == 3
    assert with_declared_field == plain


def extended(instance, **options):
    """Return a copy of a dataclass instance, as if its class had one more field."""
    kind = type(instance)
    body = {"__annotations__": {"novel": int}, "novel": field(default=0, **options)}
    longer = dataclass(frozen=True, eq=False)(type(kind.__name__, (kind,), body))
    return longer(**{f.name: getattr(instance, f.name) for f in fields(instance) if f.init})


@pytest.mark.parametrize(
    "build",
    [
        lambda change: change(Table(*ROWS)),
        lambda change: Table(*ROWS, split=change(Resampled())),
        lambda change: Table(*ROWS, named_columns=(Column("a"), change(Column("b")))),
        lambda change: change(Texts(list("abcdefghij"), np.arange(10.0), (), Fixed(2, 2))),
    ],
    ids=["table", "split", "column", "texts"],
)
def test_a_new_field_of_a_dataset_counts_unless_it_is_marked(build):
    plain, forgotten = build(lambda same: same), build(extended)
    marked = build(lambda part: extended(part, metadata=NOT_IN_DIGEST))
    assert marked.info.digest == plain.info.digest != forgotten.info.digest
    # In a folder of an earlier release too.
    assert earlier_data_digest(marked) == earlier_data_digest(plain) is not None
    assert earlier_data_digest(forgotten) is None


def test_a_new_field_of_a_pretrained_model_counts():
    model = Pretrained("bert", "abc", "{}", Tokenizer("{}", 8), None)
    others = extended(model), replace(model, tokenizer=extended(model.tokenizer))
    assert len({each.digest for each in (model, *others)}) == 3
    assert replace(model, source="elsewhere").digest == model.digest


def test_digests_stay_as_they_are():
    """A renamed field or class would make every stored result on such data train anew."""
    groups = Grouped(np.arange(20) // 2)
    datasets = (
        Table(*ROWS, named_columns=(Column("a"), Column("b"))),
        Table(*ROWS, split=groups),
        Texts(list("abcdefghij"), np.arange(10.0), (), Fixed(2, 2)),
    )
    assert [dataset.info.digest[:8] for dataset in datasets] == ["e7328668", "7578a532", "466f8c0b"]


@pytest.mark.parametrize(
    ("texts", "holds"), [(["a"] * 10, True), (["a " * 9] * 10, False), ([("a", "a")] * 10, False)]
)
def test_a_text_models_results_of_format_2_hold_for_single_texts_that_fit(texts, holds):
    tokenizers = pytest.importorskip("tokenizers")
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    model = Pretrained("bert", "abc", "{}", Tokenizer(backend.to_str(), 8, in_windows=True), None)
    columns = (Column("text", "text"),) * np.ndim(texts)
    data = Texts(texts, np.arange(10.0), (), Fixed(2, 2), columns)
    network = NetworkSpec(data.info, "hf:bert", tiny(), UserCode(pretrained=model))
    assert (earlier_model_digest(Setup(data, network)) is not None) == holds


@pytest.mark.parametrize(
    ("kind", "accounted_for"),
    [
        (NetworkSpec, "info model settings code estimator estimator_validates"),
        (
            UserCode,
            "model method as_is pretrained backbone rule rule_is_scheduled method_is_searched",
        ),
        (Code, "path name sources dependencies offers_input_shape"),
        (Backbone, "source cell blocks device required"),
        (BackboneVersion, "source weights mean std order"),
        (
            ImageSet,
            "train validation test classes digest size task notes window may_be_mirrored "
            "description",
        ),
    ],
)
def test_what_is_described_by_hand_has_no_further_field(kind, accounted_for):
    """Put a new field into `Identity.origin` or the class's digest if it can change a result."""
    assert {each.name for each in fields(kind)} == set(accounted_for.split())
