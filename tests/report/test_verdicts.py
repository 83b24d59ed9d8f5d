"""Verdicts and tables from runs whose scores are set by hand."""

import numpy as np
import pandas as pd
import pytest

from study.analysis.problem import problems
from study.report.figures.calibration import pool_bins
from study.report.verdicts import remarks, statements
from tests.report.made_up import CONTROLS, WOBBLE, selection


def said(gap, *options, **kinds):
    methods = (*CONTROLS, "search", "concrete-heldout")
    (problem,) = problems(selection({"d": gap}, *options, methods=methods, **kinds))
    answer = statements(problem)[2]
    return " ".join([f"{answer.headline}.", *answer.sentences, *remarks(problem)])


@pytest.mark.parametrize(
    ("gap", "phrases"),
    [
        (
            0.01 * WOBBLE,
            ["Yes: stop searching.", "is equivalent to", "under 0.05 are treated as a tie"],
        ),
        (
            0.01 * WOBBLE - 0.3,
            ["Yes: stop searching.", 'beats "Optuna search"', "still 0.30 nats behind after its 3"],
        ),
        (
            0.01 * WOBBLE - 0.01,
            ["is equivalent to", "within a tie of the learned rates at trial 3, for 1.5 times"],
        ),
        (
            0.1 * WOBBLE - 0.81,
            ["is 0.81 nats lower (97.5% interval over 10 seeds: 0.68 to 0.94 lower"],
        ),
        (0.1 * WOBBLE + 0.01, ["0.010 nats higher", "0.12 lower to 0.14 higher"]),
        (0 * WOBBLE + 1e-9, ["NLL is the same", "no difference"]),
        (0.05 * WOBBLE - 0.05, ["Yes: stop searching.", "is at least as good as"]),
        (
            0.01 * WOBBLE + 0.3,
            ["No: keep searching.", "at trial 3, for 1.5 times their training time"],
        ),
        (0.01 * WOBBLE + 2, ["with its first guess", "hindsight, so it ran all 3 trials"]),
        ([0.0, 0.001], ["Undecided.", "declared on under 3 seeds", "With 3 seeds there is a"]),
        (0.5 * WOBBLE, ["Undecided.", "costs at most 0.65 nats", "Even 100 seeds have only"]),
        (
            [0.0] * 4 + [np.nan] * 2,
            ["Undecided.", '2 seeds on which "Learned rates (held-out)" diverged'],
        ),
        ([0.3], ["Undecided.", "On one seed", "until the network is shown to beat"]),
    ],
)
def test_the_answer_in_words(gap, phrases):
    text = said(gap)
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_the_region_the_split_and_stacking_change_the_answer():
    assert said(0.01 * WOBBLE + 0.3, "rope.nll=0.5").startswith("Yes")
    on_one_split = said(0.04 * WOBBLE, fixed_split=True)
    assert on_one_split.startswith("Yes")
    assert "holds for this test set" in on_one_split
    assert "3.0 times their compute" in said(0.01 * WOBBLE + 0.3, stack=10)


def test_reliability_pools_points_and_leaves_out_empty_bins():
    rows = [("m", 0, 0.1, 0.0, 30), ("m", 0, 0.2, 1.0, 10), ("m", 1, 0.0, 0.0, 0)]
    bins = pd.DataFrame(rows, columns=["method", "bin", "expected", "observed", "count"])
    assert pool_bins(bins).iloc[:, 2:].to_numpy().tolist() == [pytest.approx([0.125, 0.25, 40])]


def test_a_bound_that_comes_from_another_interval_than_the_one_shown_names_its_method():
    """The search has the better mean, and the learned rates have the far wider interval."""
    offsets = {"constant": 5, "none+scaled": 0.04 * WOBBLE + 0.04}
    methods = (*CONTROLS, "search", "concrete-heldout")
    (problem,) = problems(selection({"d": 0.01 - 0.3 * WOBBLE}, methods=methods, offsets=offsets))
    _, helps, verdict = statements(problem)
    assert helps.sentences[0].startswith('"Optuna search" ')
    assert helps.sentences[1].startswith('Counting "Learned rates (held-out)" too, dropout gains')
    assert verdict.sentences[1].startswith("So learning the rate costs at most")


def test_the_least_seeds_for_a_tie_are_named_only_where_nothing_else_is_lacking():
    assert "under 3 seeds" not in said([0.0, 0.5])


def test_no_gain_is_quoted_that_exceeds_the_whole_nll_of_classes():
    methods = (*CONTROLS, "search", "concrete-heldout")
    offsets = {"constant": 5, "none+scaled": [0.0, 0.02]}
    kinds = {"methods": methods, "offsets": offsets, "level": np.full(2, 0.08)}
    (classes,) = problems(selection({"d": [0.0, 0.04]}, mious=(0.5, 0.5), **kinds))
    (regression,) = problems(selection({"d": [0.0, 0.04]}, **kinds))
    assert "too few to limit what dropout may gain" in statements(classes)[1].hint
    assert "gains at most" in statements(regression)[1].hint
