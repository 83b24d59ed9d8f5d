"""Pairs, colours and figures follow a method's role and rank, whatever its name."""

from dataclasses import replace

import pytest

from study.analysis.problem import problems
from study.analysis.verdicts import verdicts
from study.methods import METHODS
from study.report.build import build_report
from study.report.figures.catalog import PLOTS
from study.report.figures.text import short_names
from study.report.protocol import protocol
from study.report.verdicts import statements
from tests.report.made_up import WOBBLE, selection
from tests.report.tables import tables_of

GAPS = {"d": 0.01 * WOBBLE}


@pytest.fixture(autouse=True)
def _more_methods(monkeypatch):
    monkeypatch.setitem(METHODS, "a-learner", METHODS["concrete"])
    monkeypatch.setitem(METHODS, "a-searcher", METHODS["search"])
    monkeypatch.setitem(METHODS, "a-mean", replace(METHODS["as-is"], rule="off"))


def table(study, name):
    return tables_of(study)[name]


def drawn(study, kind):
    return PLOTS[kind].draw(problems(study)[0])


def shown(study, kind):
    return list(drawn(study, kind).data.method.unique())


def test_pairs_follow_roles_and_ranks():
    methods = "none", "a-mean", "a-learner", "concrete", "a-searcher", "mine.Net"
    study = selection(GAPS, methods=methods)
    assert problems(study)[0].pair == ["concrete", "a-searcher"]
    assert [[cell.name for cell in row[1:3]] for row in table(study, "paired-nll").rows] == [
        [learned, baseline]
        for learned in ("concrete", "a-learner")
        for baseline in ("a-searcher", "none", "a-mean")
    ] + [["mine.Net", other] for other in ("concrete", "a-learner", "a-searcher", "none", "a-mean")]
    assert set(shown(study, "landscape")) == {"a-searcher", "concrete", "a-learner"}


def test_a_posthoc_step_is_scored_but_does_not_repeat_its_bases_rates_and_trials():
    methods = ["search+scaled", "concrete-heldout+scaled", "search", "concrete"]
    study = selection(GAPS, methods=methods)
    assert verdicts(study).verdict_method.item() == "concrete"
    assert set(shown(study, "cost")) == set(shown(study, "retention")) == set(methods)
    # The study lacks concrete-heldout itself, so its step's rates repeat nothing.
    assert table(study, "rates").csv_header[2:] == methods[1:]
    assert set(shown(study, "rates")) == {"concrete-heldout+scaled", "concrete"}
    assert set(shown(study, "landscape")) == set(methods[1:])
    assert set(shown(study, "break-even")) == {"search", "concrete"}
    answer = statements(problems(selection(GAPS, methods=methods[:2]))[0])[2]
    assert "Learned rates (held-out), calibrated" in answer.sentences[0]


@pytest.mark.slow
@pytest.mark.parametrize("others", [(), ("search", "concrete")])
def test_a_reference_need_not_be_a_network(others, tmp_path):
    study = selection(GAPS, methods=[*others, "a-mean"])
    build_report(study, tmp_path)
    assert ("100 steps of 16" in protocol(study)[0]) == bool(others)
    assert drawn(study, "quality").data.set_index("method").compute["a-mean"] == 0


def test_layers_are_told_apart_by_their_ends():
    assert list(short_names(["down.1.conv", "up.1.conv"]).values()) == ["down 1 conv", "up 1 conv"]
    tied = ["embedding", "blocks.N.attention.output", "blocks.N.mlp.output"]
    assert list(short_names(tied).values()) == ["embedding", "attention output", "mlp output"]
