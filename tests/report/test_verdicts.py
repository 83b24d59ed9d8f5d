"""Verdicts and tables from runs whose scores are set by hand."""

import numpy as np
import pandas as pd
import pytest

from study.report.contents import all_tables
from study.report.figures import pool_bins
from study.report.verdicts import answers
from tests.report.made_up import WOBBLE, selection


def said(gap, *options, **kinds):
    (answer,) = answers(selection({"d": gap}, *options, **kinds))
    return f"{answer.headline}. {' '.join(answer.sentences)}"


@pytest.mark.parametrize(
    ("gap", "phrases"),
    [
        (0.01 * WOBBLE, ["Stop searching.", "is equivalent to", "0.030 in every layer"]),
        (
            0.01 * WOBBLE - 0.3,
            ["Stop searching.", "is better than", "did not match it in 3 trials"],
        ),
        (0.05 * WOBBLE - 0.05, ["Stop searching.", "is at least as good as"]),
        (0.01 * WOBBLE + 0.3, ["Keep searching.", "needed 3 trials and 1.5 times the time"]),
        (0.01 * WOBBLE + 2, ["needed 1 trial and 0.50 times the time", "Rates to use with search"]),
        (0.07 * WOBBLE, ["Undecided.", "seeds would decide it"]),
        (0.5 * WOBBLE, ["Undecided.", "More seeds are unlikely to decide it"]),
        ([0.0] * 4 + [np.nan] * 2, ["Undecided.", "2 seeds on which concrete-heldout diverged"]),
        ([0.3], ["Undecided.", "One seed gives no interval"]),
    ],
)
def test_the_answer_in_words(gap, phrases):
    text = said(gap)
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_the_region_the_split_and_stacking_change_the_answer():
    assert said(0.01 * WOBBLE + 0.3, "rope.nll=0.5").startswith("Stop")
    on_one_split = said(0.07 * WOBBLE, fixed_split=True)
    assert on_one_split.startswith("Stop")
    assert "holds for this test set" in on_one_split
    assert "3.0 times the steps" in said(0.01 * WOBBLE + 0.3, stack=10)


def test_bold_marks_the_best_and_its_ties_and_ranks_are_averaged():
    gaps = {"tie": 0.1 * WOBBLE - 0.01, "loss": 0.01 * WOBBLE + 0.1, "win": 0.01 * WOBBLE - 0.1}
    table = next(table for table in all_tables(selection(gaps)) if table.name == "nll")
    *rows, ranks = (row[1:] for row in table.rows)
    assert [[cell.bold for cell in row] for row in rows] == [[1, 1], [1, 0], [0, 1]]
    assert [cell.value for cell in ranks] == pytest.approx([5 / 3, 4 / 3])


def test_a_diverged_seed_is_named_and_does_not_lower_the_cost():
    *_, seconds, _, seeds = all_tables(selection({"d": [0.0, np.nan]}))[0].rows[1]
    assert (seconds.value, seeds) == (1.0, "1 of 2 (1 diverged)")


def test_reliability_pools_points_and_leaves_out_empty_bins():
    rows = [("m", 0, 0.1, 0.0, 30), ("m", 0, 0.2, 1.0, 10), ("m", 1, 0.0, 0.0, 0)]
    bins = pd.DataFrame(rows, columns=["method", "bin", "expected", "observed", "count"])
    assert pool_bins(bins).iloc[:, 2:].to_numpy().tolist() == [pytest.approx([0.125, 0.25, 40])]
