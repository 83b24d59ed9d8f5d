"""The sentences that open the page's sections, for runs whose scores are set by hand."""

from dataclasses import replace

import numpy as np
import pytest

from study.analysis.leaderboard import leaderboard
from study.analysis.problem import problems
from study.console.summary import show_findings
from study.core.records import Check
from study.report.caveats import saved_too_early
from study.report.conclusions import accuracy, calibration
from study.report.cost_conclusion import cost
from study.report.recommendation import advice
from study.report.start_conclusion import starting_rate
from study.report.verdicts import statements
from study.tracking.descriptions import Descriptions
from study.tracking.summaries import Overview
from tests.report.made_up import CONTROLS, WOBBLE, changed, of_runs, result, selection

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
        f"{LEARNED} has the best test NLL on 4 datasets; {SEARCH} on e; no method is clearly "
        "ahead on f."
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
    assert f"{SEARCH} has the worst mean (0.05" in details


def tags(study):
    """Return the findings that MLflow's overview shows, by method."""
    return {entry.tags["method"]: entry.tags["findings"] for entry in Overview(study).means}


@pytest.mark.parametrize(
    ("noise", "headline", "tag"),
    [
        (0.0, f"{LEARNED} has the best calibration on a and b.", "best calibrated"),
        (
            0.04,
            "No method clearly has the best calibration on any dataset.",
            "best calibrated, but not clearly",
        ),
    ],
)
def test_only_a_clear_winner_of_calibration_is_named_without_a_hedge(noise, headline, tag):
    def calibrated(run):
        error = 0.08 + noise * WOBBLE[run.seed] if run.arm.method == "search" else 0.05
        nll = run.scores["mc"].metrics["nll"]
        return replace(run, evaluation=result(nll, calibration_rmse=error)[1])

    study = changed(selection(dict.fromkeys("ab", CALM + 1)), calibrated)
    assert said(calibration, study)[0] == headline
    assert tags(study)["concrete-heldout"] == tag


def with_another_start(gap, seeds, datasets="d", others=()):
    """Only "concrete" on the first dataset has a second start. Other methods score 1 nat worse."""
    methods, offsets = ["concrete", *others], dict.fromkeys(others, 1.0)
    study = selection(dict.fromkeys(datasets, CALM), methods=methods, offsets=offsets)
    base, *other_arms = study.manifest.arms
    settings = base.settings | {"init_p": 0.5}
    arm = base.model_copy(update={"condition": "init_p=0.5", "settings": settings})
    runs = [
        replace(run, arm=arm, evaluation=result(run.scores["mc"].metrics["nll"] + worse)[1])
        for run, worse in zip(study.runs[:seeds], np.resize(gap, seeds), strict=True)
    ]
    return of_runs(study.manifest.with_arms([base, arm, *other_arms]), [*study.runs, *runs])


@pytest.mark.parametrize(
    ("gap", "seeds", "phrases", "tag"),
    [
        (
            0.01,
            10,
            ["little effect", "by 0.010 nats", "0.1 and 0.5", "agree to"],
            "robust to start",
        ),
        (0.3, 10, ["rate matters:", '"Concrete Dropout" by 0.300 nats'], "depends on start"),
        (0.01 + 0.2 * WOBBLE, 10, ["undecided", "0.010 nats, but 10 seeds are"], "undecided"),
        (0.3, 1, ["undecided whether", "0.300 nats, but one seed is too few"], "undecided"),
        (0.0, 1, ["So far, it is undecided", "under 0.001 nats"], "undecided"),
        (0.0, 0, ["its effect is unknown"], "recommended"),
    ],
)
def test_the_effect_of_the_start_is_claimed_only_as_far_as_the_seeds_show(gap, seeds, phrases, tag):
    study = with_another_start(gap, seeds)
    text = " ".join(said(starting_rate, study))
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert tags(study)["concrete"].endswith(tag)


@pytest.mark.parametrize(("gap", "warns"), [(0.04, True), (0.005, False)])
def test_a_start_that_moves_the_recommended_method_beyond_the_tolerance_is_named(gap, warns):
    """Both differences are within a tie."""
    study = with_another_start(gap, 10, others=["none"])
    assert ("could change the recommendation" in said(starting_rate, study)[0]) == warns
    assert ("could change the choice" in advice(problems(study)[0], brief=True).text) == warns
    assert ("robust" not in tags(study)["concrete"]) == warns
    several = with_another_start(gap, 10, "de", others=["none"])
    assert ("On d it could change the recommendation" in said(starting_rate, several)[0]) == warns


def test_a_start_that_was_not_varied_is_not_judged():
    assert "does not show whether" in said(starting_rate, selection({"d": CALM}))[0]
    assert "no starting rate" in said(starting_rate, selection({"d": CALM}, methods=["none"]))[0]


def test_datasets_with_one_start_are_named_as_untested():
    sentence, _ = said(starting_rate, with_another_start(0.01, 10, datasets="de"))
    assert sentence.endswith("which is treated as a tie. It was not tested on e.")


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


def test_rates_that_had_hardly_moved_are_pointed_out_in_a_study_with_one_start():
    def details(saved):
        last = Check(step=100, nll=1.0, rates=[0.3, 0.4, 0.3])
        checks = [Check(step=5, nll=0.0, rates=saved), last]
        course = {"layers": ["a", "b", "c"], "start_rates": [0.1] * 3, "checks": checks}
        study = with_fits(selection({"d": CALM}, methods=["concrete-heldout"]), **course)
        return said(starting_rate, study)[1]

    early = details([0.07, 0.1, 0.1])  # One rate has dipped, and none has begun to rise.
    assert early.startswith(f"Do not copy the rates of {LEARNED}.")
    assert "step 5 of 100" in early
    assert details([0.25, 0.2, 0.2]) == ""


def test_a_larger_lead_that_is_less_clear_is_explained():
    offsets = {"none": 0.3 + CALM, "fixed": 0.4 + WOBBLE}
    study = selection({"d": CALM}, methods=["search", *offsets], offsets=offsets)
    assert 'lead over "Fixed rate" varies too much between seeds' in said(accuracy, study)[1]


def test_a_leader_that_does_not_beat_what_the_runner_up_beats_is_explained():
    offsets = {"constant": 5.0, "none+scaled": 0.3 + CALM, "concrete": 0.6 * WOBBLE - 0.1}
    study = selection({"d": CALM}, methods=[*CONTROLS, "search", "concrete"], offsets=offsets)
    assert 'lead over "No dropout, calibrated" varies too much' in said(accuracy, study)[1]


def test_a_yes_that_rests_on_another_method_than_the_recommended_one_says_so():
    offsets = {"constant": 5.0, "none+scaled": 1.0, "fixed": -1.0}
    study = selection({"d": CALM}, methods=["search", *offsets], offsets=offsets)
    helps = statements(problems(study)[0])[1]
    assert helps.value == "yes"
    assert helps.sentences[-1].startswith('The recommended "Fixed rate" is not tested here')


def validations(*nlls):
    """Return fields of a training of 100 steps that is validated at steps 10, 50 and 100."""
    steps = zip((10, 50, 100), nlls, strict=True)
    checks = [Check(step=step, nll=nll, rates=[0.03]) for step, nll in steps]
    return {"checks": checks, "kept": int(np.argmin(nlls)), "steps": 100}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seeds", "nlls", "caveat"),
    [
        (2, (1, 0, 1), "With only 2 seeds, this choice may be luck: run more seeds."),
        (5, (2, 1, 0), "Training may have stopped too early: try more train.steps."),
        (
            5,
            (0, 1, 2),
            "The networks overfit early, so train.lr=auto (a tuned learning rate) may do better.",
        ),
    ],
)
def test_a_caveat_stands_beside_the_recommendation_in_each_view(seeds, nlls, caveat, capsys):
    study = selection({"d": CALM[:seeds] + 1}, methods=["search", "none"])
    study = with_fits(study, **validations(*nlls))
    (problem,) = problems(study)
    assert advice(problem).caveats == [caveat]
    assert ("truly best" in advice(problem).text) == (seeds > 2)
    show_findings(study, verbose=False)
    assert " ".join(capsys.readouterr().out.split()).endswith(caveat)
    descriptions = Descriptions([(problem, leaderboard(problem))])
    assert descriptions.of_study()[1].endswith(caveat)
    assert caveat in descriptions.of_dataset("d")[2]
    (row,) = (entry for entry in Overview(study).means if entry.tags["recommended"] == "true")
    assert row.tags["findings"] == "recommended (caveats)"
    assert caveat in row.description


def test_a_sound_study_has_no_caveat():
    study = with_fits(
        selection({"d": CALM + 1}, methods=["search", "none"]), **validations(1, 0, 1)
    )
    assert advice(problems(study)[0]).caveats == []


def test_a_search_that_chose_no_dropout_does_not_credit_dropout():
    study = selection({"d": CALM + 0.01}, methods=["search", "none"])
    assert "not from dropout" not in said(accuracy, study)[1]
    at_zero = with_fits(study, checks=[Check(step=100, nll=0.0, rates=[1e-5])])
    assert "not from dropout" in said(accuracy, at_zero)[1]
