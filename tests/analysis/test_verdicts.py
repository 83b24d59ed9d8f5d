import subprocess
import sys

import numpy as np
import pytest

from study.analysis.breakeven import break_even
from study.analysis.problem import problems
from study.analysis.verdicts import verdicts
from tests.helpers import ROOT
from tests.report.made_up import WOBBLE, selection


def test_each_dataset_has_a_row_with_its_difference_and_verdict():
    gaps = {"tie": 0.01 * WOBBLE, "loss": 0.01 * WOBBLE + 0.3, "noisy": WOBBLE, "lost": [np.nan]}
    found = verdicts(selection(gaps)).set_index("dataset")
    assert list(found.verdict.fillna("")) == ["stop-searching", "keep-searching", "undecided", ""]
    loss = found.loc["loss"]
    assert (loss.learned, loss.searched) == ("concrete-heldout", "search")
    assert loss.low < loss.difference < loss.high
    assert loss.difference == pytest.approx(0.3)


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
