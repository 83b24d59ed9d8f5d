"""Pairs, colours and figures follow a method's role and rank, whatever its name."""

from dataclasses import replace

import pytest

from study.analysis.problem import problems
from study.analysis.verdicts import verdicts
from study.methods import METHODS
from study.report.build import build_report
from study.report.contents import all_tables
from study.report.figures.catalog import PLOTS
from study.report.figures.palette import looks
from study.report.figures.style import short_names
from study.report.findings import protocol
from study.report.verdicts import statements
from tests.report.made_up import WOBBLE, selection

GAPS = {"d": 0.01 * WOBBLE}


@pytest.fixture(autouse=True)
def _more_methods(monkeypatch):
    monkeypatch.setitem(METHODS, "a-learner", METHODS["concrete"])
    monkeypatch.setitem(METHODS, "a-searcher", METHODS["search"])
    monkeypatch.setitem(METHODS, "a-mean", replace(METHODS["as-is"], rule="off"))


def table(study, name):
    return next(table for table in all_tables(study) if table.name == name)


def drawn(study, kind):
    return PLOTS[kind].draw(problems(study)[0])


def legend(study, kind):
    return [text.get_text() for text in drawn(study, kind).legends[0].get_texts()]


def test_pairs_follow_roles_and_ranks():
    methods = "none", "a-mean", "a-learner", "concrete", "a-searcher", "mine.Net"
    study = selection(GAPS, methods=methods)
    assert problems(study)[0].pair == ["concrete", "a-searcher"]
    assert [row[1:3] for row in table(study, "paired-nll").rows] == [
        [learned, baseline]
        for learned in ("concrete", "a-learner")
        for baseline in ("a-searcher", "none", "a-mean")
    ] + [["mine.Net", other] for other in ("concrete", "a-learner", "a-searcher", "none", "a-mean")]
    assert legend(study, "landscape") == ["a-searcher", "concrete", "a-learner"]


def test_a_look_belongs_to_a_place_in_a_role(monkeypatch):
    first = looks(["search"])["search"]
    assert first == ("#0072B2", "D")
    monkeypatch.setitem(METHODS, "search", METHODS["none"])
    assert looks(["search-layerwise"])["search-layerwise"] == first


def test_every_method_has_a_marker_to_itself_and_a_step_has_its_bases_colour():
    bases = [*METHODS, *(f"mine.Net{number}" for number in range(6))]
    found = looks([*bases, *(f"{base}+scaled" for base in bases)])
    assert len({look.marker for look in found.values()}) == 2 * len(bases)
    assert all(found[f"{base}+scaled"].color == found[base].color for base in bases)


def test_a_posthoc_step_is_scored_but_does_not_repeat_its_bases_rates_and_trials():
    methods = ["search+scaled", "concrete-heldout+scaled", "search", "concrete"]
    study = selection(GAPS, methods=methods)
    assert verdicts(study).verdict_method.item() == "concrete"
    assert legend(study, "cost") == legend(study, "retention") == methods
    assert table(study, "rates").header[2:] == ["search", "concrete"]
    for kind in ("landscape", "break-even", "rates"):
        assert set(legend(study, kind)) == {"search", "concrete"}
    answer = statements(problems(selection(GAPS, methods=methods[:2]))[0])[2]
    assert "concrete-heldout+scaled" in answer.sentences[0]


@pytest.mark.parametrize("others", [(), ("search", "concrete")])
def test_a_reference_need_not_be_a_network(others, tmp_path):
    study = selection(GAPS, methods=[*others, "a-mean"])
    build_report(study, tmp_path)
    assert ("100 steps of 16" in protocol(study)[0]) == bool(others)
    seconds, passes = (len(ax.collections) // 2 for ax in drawn(study, "cost").axes)
    assert (seconds, passes) == (len(others) + 1, len(others) or 1), "alone, it stands at 0 passes"


def test_layers_with_one_start_are_told_apart_by_their_ends():
    assert list(short_names(["down.1.conv", "up.1.conv"]).values()) == ["down 1", "up 1 conv"]
    tied = ["embedding", "blocks.N.attention.output", "blocks.N.mlp.output"]
    assert list(short_names(tied).values()) == ["embedding", "attention output", "mlp output"]
