import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from study import load_verdicts
from study.analysis.breakeven import break_even
from study.analysis.problem import problems
from study.analysis.selection import Selection
from study.analysis.verdicts import verdicts
from study.report.recommendation import advice
from study.report.verdicts import statements
from study.store.folder import StudyFolder
from tests.helpers import ROOT, record
from tests.report.made_up import CONTROLS, WOBBLE, selection

PAIR = ("search", "concrete-heldout")
TIE = 0.01 * WOBBLE


def row(gap=TIE, *options, methods=(*CONTROLS, *PAIR), **kinds):
    return verdicts(selection({"d": gap}, *options, methods=methods, **kinds)).iloc[0]


def test_each_dataset_has_a_row_with_its_answers_and_their_intervals():
    gaps = {"tie": TIE, "loss": TIE + 0.3, "noisy": WOBBLE, "lost": [np.nan] * 3}
    found = verdicts(selection(gaps, methods=(*CONTROLS, *PAIR))).set_index("dataset")
    assert list(found.verdict) == ["stop-searching", "keep-searching", "undecided", "undecided"]
    assert set(found.learns) == set(found.dropout_helps) == {"yes"}
    loss = found.loc["loss"]
    assert (loss.verdict_method, loss.verdict_against) == PAIR[::-1]
    margin = stats.t.ppf(0.9875, 9) * np.std(TIE, ddof=1) * (1 / 10 + 1 / 9) ** 0.5
    assert [loss.verdict_low, loss.verdict_high] == pytest.approx([0.3 - margin, 0.3 + margin])
    assert [loss.learns_difference, loss.dropout_helps_difference] == pytest.approx([-4.7, -0.7])


@pytest.mark.parametrize(
    ("constant", "scaled", "expected"),
    [
        (5, TIE, ("yes", "no", "stop-searching")),
        (5, 0.05 + WOBBLE, ("yes", "undecided", "stop-searching")),
        (TIE, 1, ("no", "undecided", "void")),
        (WOBBLE, 1, ("undecided", "undecided", "void")),
        (0.3 + WOBBLE, 1, ("undecided", "yes", "undecided")),
    ],
)
def test_the_questions_are_answered_in_order(constant, scaled, expected):
    found = row(offsets={"constant": constant, "none+scaled": scaled})
    assert (found.learns, found.dropout_helps, found.verdict) == expected


def test_a_search_that_learns_is_kept_when_learned_rates_learn_nothing():
    found = row(TIE + 5)
    assert (found.learns, found.learns_method, found.verdict) == ("yes", "search", "keep-searching")


@pytest.mark.parametrize(
    ("methods", "expected"),
    [
        (PAIR, ("undecided", "undecided", "undecided", "constant,none+scaled")),
        (("constant", "none", *PAIR), ("yes", "undecided", "stop-searching", "none+scaled")),
        ((*CONTROLS, "fixed"), ("yes", "yes", "undecided", "concrete-heldout,search")),
    ],
)
def test_a_study_without_a_control_is_undecided_and_names_it(methods, expected):
    assert (
        tuple(row(methods=methods)[["learns", "dropout_helps", "verdict", "missing"]]) == expected
    )


def test_controls_count_though_the_report_hides_them():
    assert row(TIE, "methods=search,concrete-heldout").verdict == "stop-searching"


@pytest.mark.parametrize(
    ("seeds", "nll", "miou", "expected"),
    [
        (2, 0.092, 0.876, "undecided"),
        (2, 0.076, 0.9, "undecided"),
        (10, 0.076, 0.876, "undecided"),
        (10, 0.092, 0.9, "keep-searching"),
        (10, 0.076, 0.9, "stop-searching"),
    ],
)
def test_equivalence_needs_seeds_a_relative_region_and_an_equal_miou(seeds, nll, miou, expected):
    gap = (nll - 0.076 + 0.002 * WOBBLE)[:seeds]
    assert row(gap, level=[0.076] * 10, mious=(0.9, miou), fixed_split=True).verdict == expected


def test_a_region_in_nats_that_was_asked_for_holds_for_classes_too():
    found = row([0.016] * 10, "rope.nll=0.05", level=[0.076] * 10, mious=(0.9, 0.9))
    assert (found.verdict, found.verdict_rope) == ("stop-searching", 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("signal", [0, 1])
def test_a_table_of_noise_is_void_and_one_with_a_signal_is_learned(tmp_path, signal):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(400, 3)), columns=["a", "b", "target"])
    frame.assign(target=frame.target + 3 * signal * frame.a).to_csv(tmp_path / "t.csv", index=False)
    study = {"data": {"t": {"table": str(tmp_path / "t.csv"), "target": "target"}}}
    record(tmp_path / "out", "search.trials=2", "train.steps=200", source=study)
    found = load_verdicts(tmp_path / "out").iloc[0]
    assert (found.learns == "yes", found.verdict == "void") == (signal, not signal)
    assert pd.isna(found.missing)
    assert (found.recommended == "constant") == (not signal)


def test_the_shape_of_a_skewed_noise_is_not_learning(tmp_path):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(1000, 3)), columns=["a", "b", "target"])
    frame.assign(target=np.exp(frame.target)).to_csv(tmp_path / "t.csv", index=False)
    study = {"data": {"t": {"table": str(tmp_path / "t.csv"), "target": "target"}}}
    # The default for a skewed target is Gaussian noise, which cannot take its shape.
    options = "methods=constant,concrete-heldout", "train.steps=300", "likelihood=student-t"
    record(tmp_path / "out", *options, source=study)
    found = load_verdicts(tmp_path / "out").iloc[0]
    assert found.learns_difference < -0.1
    (problem,) = problems(Selection([StudyFolder(tmp_path / "out")]))
    assert "shape of the noise" in advice(problem).text
    assert (found.learns, found.learns_reason, found.verdict) == (
        "undecided",
        "noise-shape",
        "void",
    )


def test_dropout_must_beat_both_controls():
    methods = (*CONTROLS, "none-slow+scaled", *PAIR)
    for slower, expected in ((1, "yes"), (TIE, "undecided")):
        offsets = {"constant": 5, "none+scaled": 1, "none-slow+scaled": slower}
        assert row(methods=methods, offsets=offsets).dropout_helps == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("control", "reason"), [("", "overfit-early"), (",none-slow+scaled", "learning-rate")]
)
def test_dropout_is_not_credited_with_repairing_a_learning_rate(tmp_path, control, reason):
    """At ten times the default rate, a network without dropout is past its best at once."""
    methods = f"methods=constant,none+scaled,concrete-heldout{control}"
    record(tmp_path, "datasets=diabetes", methods, "train.lr=0.05", "train.steps=1000", source={})
    (problem,) = problems(Selection([StudyFolder(tmp_path)]))
    assert problem.compare("concrete-heldout", "none+scaled", "nll").gain > 0.05
    found = load_verdicts(tmp_path).iloc[0]
    assert (found.dropout_helps == "yes", found.dropout_helps_reason) == (False, reason)
    assert "learning rate is the likely cause" in " ".join(statements(problem)[1].sentences)


@pytest.mark.parametrize(
    ("untested", "expected"), [([], [1.5, 1.5, 0.5]), ([1], [1, 1, 0]), ([0, 1], None)]
)
def test_break_even_leaves_out_seeds_whose_best_trials_lack_a_test_score(untested, expected):
    study = selection({"d": [0.0, 0.0]})
    trials = study.trials
    trials["validation_score"] = trials.trial.map({0: 2.0, 1: 3.0, 2: 1.0})
    trials.loc[trials.seed.isin(untested) & (trials.trial == 2), "test_score"] = np.nan
    found = break_even(problems(study)[0], "concrete-heldout", "search")
    assert (found and list(found.curve.score)) == expected
    assert not found or found.score == expected[-1]


def test_analysis_draws_nothing():
    modules = ", ".join(f"study.analysis.{p.stem}" for p in ROOT.glob("study/analysis/[!_]*.py"))
    check = f"import sys, {modules}; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=True)
