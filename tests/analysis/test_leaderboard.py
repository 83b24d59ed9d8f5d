"""The leaderboard and the methods' labels, on scores whose right answer is known."""

import math
from dataclasses import replace

import numpy as np
import pytest

from study.analysis.labels import (
    METHOD_WORDING,
    STEP_WORDING,
    condition_label,
    method_explanation,
    method_label,
)
from study.analysis.leaderboard import leaderboard
from study.analysis.problem import problems
from study.analysis.selection import Selection
from study.methods import METHODS
from study.posthoc import STEPS
from study.store.folder import StudyFolder
from tests.helpers import ROOT
from tests.report.made_up import CONTROLS, WOBBLE, selection

ALL_FOUR = (*CONTROLS, "search", "concrete-heldout")


def problem_with(gap, *options):
    """On seed s a search scores s, the learned rates s + gap, and the controls s + 1 and s + 5."""
    return problems(selection({"d": gap}, *options, methods=ALL_FOUR))[0]


def test_every_method_and_step_has_its_own_words():
    assert (METHOD_WORDING.keys(), STEP_WORDING.keys()) == (METHODS.keys(), STEPS.keys())
    names = [*METHODS, *(f"{method}+{step}" for method in METHODS for step in STEPS)]
    assert len(set(map(method_label, names))) == len(set(map(method_explanation, names)))
    assert len(set(map(method_label, names))) == len(names)


@pytest.mark.parametrize(
    ("method", "overrides", "label"),
    [
        ("none+scaled", {}, "No dropout, calibrated"),
        ("none+scaled", {"none": "Plain"}, "Plain, calibrated"),
        ("none+scaled", {"none": "Plain", "none+scaled": "Control"}, "Control"),
        ("gaussian.Dropout", {}, "gaussian.Dropout"),
        ("gaussian.Dropout@grid+scaled", {}, "gaussian.Dropout, Grid search, calibrated"),
        ("gaussian.Dropout@search", {"gaussian.Dropout": "Ours"}, "Ours, Optuna search"),
    ],
)
def test_labels(method, overrides, label):
    assert method_label(method, overrides) == label


def test_an_explanation_quotes_the_studys_setting_and_a_condition_is_in_words():
    assert "(7 trials); its confidence" in method_explanation(
        "a.B@search+scaled", {"search.trials": 7}
    )
    assert "(p = 0.3)." in method_explanation("fixed", {"fixed.p": 0.3})
    assert condition_label("init_p=0.01") == "starting rate 0.01"
    assert condition_label("heldout.every=2") == "heldout.every=2"


def test_the_rows_hold_means_costs_and_rates_from_best_to_worst():
    board = leaderboard(problem_with(0.005 + 0.001 * WOBBLE, "labels.search=Theirs"))
    assert [(row.rank, row.label, row.recommended) for row in board.rows] == [
        (1, "Theirs", False),
        (2, "Learned rates (held-out)", True),
        (3, "No dropout, calibrated", False),
        (4, "Constant prediction", False),
    ]
    search = board.rows[0]
    assert search.score == pytest.approx((4.5, np.std(range(10), ddof=1) / math.sqrt(10)))
    assert (search.seconds, search.trainings, search.seeds) == (1.5, 3, 10)
    assert [row.compute for row in board.rows] == [3, 1, 1, 0]
    assert (search.rates, board.row("constant").rates) == ({"input": 0.03}, {})


def test_a_method_that_had_only_the_easy_splits_does_not_look_better_for_it():
    seeds = dict.fromkeys(ALL_FOUR, 10) | {"concrete-heldout": 4}
    board = leaderboard(replace(problem_with(0.5 + 0.001 * WOBBLE), seeds=seeds))
    row = board.row("concrete-heldout")  # Its plain mean is 2, against the search's 4.5.
    assert (row.rank, row.score.mean, row.seeds) == (2, pytest.approx(5), 4)
    assert [each.method for each in board.rows if each.adjusted] == ["concrete-heldout"]


def test_a_method_that_was_passed_over_for_a_lost_seed_has_no_rank():
    *_, last = leaderboard(problem_with([-0.001, -0.001, np.nan])).rows
    assert (last.method, last.rank) == ("concrete-heldout", None)
    assert (last.seeds, last.failed_seeds, last.planned_seeds) == (2, 1, 3)


@pytest.mark.parametrize("folder", sorted(ROOT.glob("tests/fixtures/format-*/*/study.json")))
def test_folders_of_earlier_releases_get_a_leaderboard(folder):
    for problem in problems(Selection([StudyFolder.existing(folder.parent)])):
        scored = [row for row in leaderboard(problem).rows if row.seeds]
        assert {row.method for row in scored} == set(problem.finished)
        assert all(math.isfinite(row.score.mean + row.compute) for row in scored)
