"""The sentences that open the page's sections, for runs whose scores are set by hand."""

from dataclasses import replace

import numpy as np
import pytest

from study.analysis.leaderboard import leaderboard
from study.analysis.problem import problems
from study.core.records import Check
from study.report.conclusions import accuracy, calibration
from study.report.cost_conclusion import cost
from study.report.early_models import saved_too_early
from study.report.start_conclusion import starting_rate
from tests.report.made_up import WOBBLE, changed, of_runs, result, selection

LEARNED, SEARCH = '"Learned rates (held-out)"', '"Optuna search"'
CALM = 0.01 * WOBBLE


def said(conclude, study):
    found = conclude([(problem, leaderboard(problem)) for problem in problems(study)])
    return found.sentence, " ".join(text for _, text in found.details)


@pytest.mark.parametrize(
    ("gap", "sentence"),
    [
        (CALM - 1, f"{LEARNED} has the best test NLL (3.50), clearly ahead of every other method."),
        (
            WOBBLE + 0.1,
            f"{SEARCH} has the best test NLL (4.50), but is not clearly ahead of {LEARNED}.",
        ),
        (0 * WOBBLE, f"{LEARNED} and {SEARCH} share the best test NLL (4.50)."),
        ([-1.0], f"{LEARNED} has the best test NLL (-1.000), but on one seed that may be luck."),
        ([np.nan] * 2, f"{SEARCH} has the best test NLL (0.50), with no other method to rank."),
    ],
)
def test_the_lead_is_claimed_only_as_far_as_the_seeds_show(gap, sentence):
    assert said(accuracy, selection({"d": gap}))[0] == sentence


def test_a_method_that_mostly_failed_does_not_lead_by_its_other_seeds():
    sentence, details = said(accuracy, selection({"d": [-1.0, np.nan, np.nan]}))
    assert sentence.startswith(SEARCH)
    assert f"{LEARNED} scores better, but it diverged" in details


def test_many_datasets_are_counted_and_few_are_named():
    gaps = dict.fromkeys("abcd", CALM - 1) | {"e": CALM + 1, "f": 0 * WOBBLE}
    assert said(accuracy, selection(gaps))[0] == (
        f"{LEARNED} has the best test NLL on 4 datasets; {SEARCH} on e; several methods share it "
        "on f."
    )
    both = selection(gaps, methods=["search", "concrete-heldout", "concrete"])
    assert said(cost, both)[0] == (
        f"On 6 datasets, searching for the dropout rate took 3.0 times the compute of {LEARNED} "
        'and 3.0 times the compute of "Concrete Dropout".'
    )


@pytest.mark.parametrize("datasets", ["a", "ab"])
@pytest.mark.parametrize("conclude", [accuracy, cost, calibration])
def test_a_study_without_runs_claims_nothing(conclude, datasets):
    study = changed(selection(dict.fromkeys(datasets, CALM)), lambda run: None)
    assert said(conclude, study)[0].startswith("So far, no ")


def test_the_search_is_priced_against_the_learned_method():
    assert said(cost, selection({"d": CALM}))[0] == (
        f"{SEARCH} ran 3 trials and took the compute of 3.0 trainings (1.5 s) per seed, which is "
        f"3.0 times the compute of {LEARNED}."
    )


def test_a_constant_does_not_win_calibration_but_is_explained():
    errors = {"constant": 0.0, "search": 0.05, "concrete-heldout": 0.02}

    def calibrated(run):
        nll = run.scores["mc"].metrics["nll"]
        return replace(run, evaluation=result(nll, calibration_rmse=errors[run.arm.method])[1])

    study = changed(selection({"d": CALM}, methods=list(errors)), calibrated)
    sentence, details = said(calibration, study)
    assert sentence.startswith(f"{LEARNED} has the best calibration (a calibration RMSE of 0.02")
    assert details.startswith('"Constant prediction" scores better, but it is easy')
    assert f"The worst is {SEARCH} (0.05" in details


def with_another_start(gap, seeds, datasets="d"):
    """Only the first dataset has a second start."""
    study = selection(dict.fromkeys(datasets, CALM), methods=["concrete"])
    base, *others = study.manifest.arms
    settings = base.settings | {"init_p": 0.5}
    arm = base.model_copy(update={"condition": "init_p=0.5", "settings": settings})
    runs = [
        replace(run, arm=arm, evaluation=result(run.scores["mc"].metrics["nll"] + gap)[1])
        for run in study.runs[:seeds]
    ]
    return of_runs(study.manifest.with_arms([base, arm, *others]), [*study.runs, *runs])


@pytest.mark.parametrize(
    ("gap", "seeds", "phrases"),
    [
        (0.01, 10, ["hardly matters for the score:", "at most 0.010 nats", "agree to within"]),
        (0.3, 10, ["rate matters", '"Concrete Dropout" by 0.300 nats']),
        (0.3, 1, ["no clear effect", "0.300 nats, which 1 seed cannot tell"]),
        (0.0, 1, ["So far, the starting", "1 seed cannot tell", "under 0.001 nats"]),
        (0.0, 0, ["its effect is unknown"]),
    ],
)
def test_the_start_matters_if_it_moves_the_score_by_more_than_a_tie(gap, seeds, phrases):
    text = " ".join(said(starting_rate, with_another_start(gap, seeds)))
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_a_start_that_was_not_varied_is_not_judged():
    assert "does not show whether" in said(starting_rate, selection({"d": CALM}))[0]
    assert "no starting rate" in said(starting_rate, selection({"d": CALM}, methods=["none"]))[0]


def test_datasets_with_one_start_are_named_as_untested():
    sentence, _ = said(starting_rate, with_another_start(0.01, 10, datasets="de"))
    assert sentence.endswith("which is a tie (under 0.05). It was not tested on e.")


def with_fits(study, **fields):
    def change(run):
        fit = run.chosen.model_copy(update=fields)
        return replace(run, chosen=fit, final=[fit])

    return changed(study, change)


@pytest.mark.parametrize(
    ("saved", "last", "early"), [(0.031, 0.3, 1), (0.2, 0.3, 0), (0.03, 0.03, 0)]
)
def test_a_model_that_was_saved_before_its_rates_moved_is_pointed_out(saved, last, early):
    checks = [Check(step=5, nll=0.0, rates=[saved]), Check(step=100, nll=1.0, rates=[last])]
    (problem,) = problems(with_fits(selection({"d": CALM}, methods=["concrete"]), checks=checks))
    assert " ".join(saved_too_early(problem, "concrete", ["base"])).count("step 5 of 100") == early


def test_a_larger_lead_that_is_less_clear_is_explained():
    offsets = {"none": 0.3 + CALM, "fixed": 0.4 + WOBBLE}
    study = selection({"d": CALM}, methods=["search", *offsets], offsets=offsets)
    assert 'over "Fixed rate" is larger than its clear lead over "No d' in said(accuracy, study)[1]


def test_a_search_that_chose_no_dropout_does_not_credit_dropout():
    study = selection({"d": CALM + 0.01}, methods=["search", "none"])
    assert "not from dropout" not in said(accuracy, study)[1]
    at_zero = with_fits(study, checks=[Check(step=100, nll=0.0, rates=[1e-5])])
    assert "not from dropout" in said(accuracy, at_zero)[1]
