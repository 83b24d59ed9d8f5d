"""The recommendation and the rounds of seeds, on scores whose right answer is known."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks import verdicts as simulation
from study.analysis.choice import choose
from study.analysis.leaderboard import leaderboard
from study.analysis.problem import problems
from study.analysis.recommendation import recommend
from study.analysis.rounds import ROUNDS, plan_seeds
from study.analysis.selection import Selection
from study.analysis.verdicts import verdicts
from study.console.summary import show_findings
from study.report.recommendation import advice
from study.store.folder import StudyFolder
from study.tracking.descriptions import Descriptions
from study.tracking.summaries import Overview
from tests.helpers import ROOT, record
from tests.report.made_up import CONTROLS, WOBBLE, selection

METHODS = (*CONTROLS, "search", "concrete-heldout")
CALM = 0.001 * WOBBLE


def problem_with(gap, methods=METHODS, **offsets):
    """A search scores 0, `gap` is that of the learned rates, and the others score their offsets."""
    offsets = {"constant": 5, "none+scaled": 1} | {
        name.replace("_", "+"): offset for name, offset in offsets.items()
    }
    level = np.arange(float(len(gap)))
    return problems(selection({"d": gap}, methods=methods, offsets=offsets, level=level))[0]


def test_for_two_methods_the_loss_and_the_optimism_have_closed_forms():
    differences = 0.03 + 0.1 * WOBBLE
    found = choose(np.stack([differences, np.zeros(10)]), correlation=0.1, tolerance=0.001)
    error = differences.std(ddof=1) * math.sqrt(1 / 10 + 1 / 9)
    z = 0.03 / error
    loss = error * (stats.norm.pdf(z) - z * stats.norm.sf(z))
    assert found.place == 1
    assert list(found.expected_losses) == pytest.approx([loss + 0.03, loss], rel=0.05)
    assert found.optimism == pytest.approx(error * stats.norm.pdf(z), rel=0.05)


def test_a_method_with_one_disastrous_seed_is_no_threat():
    found = choose(np.array([[0.1, 0.11, 0.09, 0.1, 25], [0, 0, 0, 0, 0]]), 0.1, 0.01)
    assert (found.place, found.expected_losses[1], found.optimism) == (1, 0, pytest.approx(0))


def test_a_method_that_had_only_the_easy_splits_does_not_win_by_them():
    splits = np.arange(10.0)
    found = choose(np.stack([np.where(splits < 5, splits + 0.5, np.nan), splits]), 0.1, 0.01)
    assert (found.place, list(found.means)) == (1, [5.0, 4.5])


@pytest.mark.parametrize("world", ["normal", "skewed"])
def test_over_simulated_studies_the_expected_loss_is_near_the_true_loss(world):
    found = simulation.recommendations(world, seeds=5, spread=1, trials=500)
    assert found["expected loss"] == pytest.approx(found["true loss"], rel=0.25)
    assert abs(found["quoted score flatters by"]) < 0.5 * found["mean flatters by"]


@pytest.mark.parametrize(
    ("gap", "offsets", "expected"),
    [
        (0.3, {}, "search"),
        (0.02, {}, "search"),
        (0.005, {}, "concrete-heldout"),
        (0.005, {"none_scaled": 0.008}, "none+scaled"),
        (0.005, {"none_scaled": 0.008, "boosting": 0.009}, "boosting"),
        (-0.005, {"none_scaled": 0.008, "boosting": 0.009}, "concrete-heldout"),
    ],
)
def test_the_cheapest_method_that_loses_under_a_hundredth_is_recommended(gap, offsets, expected):
    methods = (*METHODS, "boosting") if "boosting" in offsets else METHODS
    assert recommend(problem_with(gap + CALM, methods, **offsets)).method == expected


def test_a_rare_class_that_is_learned_does_not_get_the_constant():
    """With one row in 1,000 in a class, even a perfect model gains under 0.01 nats."""
    offsets = {"constant": 0.007, "none+scaled": 0.004}
    study = selection(
        {"d": 0.01 * CALM}, methods=METHODS, offsets=offsets, level=[0.001] * 10, mious=(0.9, 0.9)
    )
    row = verdicts(study).iloc[0]
    assert (row.learns, row.dropout_helps, row.recommended) == ("yes", "yes", "concrete-heldout")


@pytest.mark.parametrize(
    ("gap", "failures", "expected"),
    [
        (-0.3, 1, "concrete-heldout"),
        (-0.3, 9, "concrete-heldout"),
        (-0.3, 10, "search"),
        (-0.005, 0, "concrete-heldout"),
        (-0.005, 1, "search"),
    ],
)
def test_a_method_that_fails_now_and_then_has_to_be_better_to_be_chosen(gap, failures, expected):
    gaps = gap + np.tile(CALM, 2)
    gaps[:failures] = np.nan
    found = recommend(problem_with(gaps))
    assert found.method == expected
    assert found.unreliable == (("concrete-heldout",) if expected == "search" else ())


def test_seconds_do_not_decide():
    problem = problem_with(CALM)
    problem.selection.results.loc[lambda table: table.method != "search", "seconds"] = 1e6
    assert recommend(problem).method == "concrete-heldout"


def test_the_quoted_score_is_worse_than_the_mean_only_after_a_close_choice():
    close, clear = (problem_with(0.2 * WOBBLE - gap) for gap in (0.02, 3))
    chosen = recommend(close)
    assert chosen.score > close.scores("nll").loc[chosen.method].mean() + 0.01
    assert recommend(clear).score == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("constant", "learned"), [(CALM, False), (0.03 + 0.1 * WOBBLE, False), (0.03 + CALM, True)]
)
def test_a_small_gain_over_a_constant_counts_only_if_it_is_clear(constant, learned):
    problem = problem_with(CALM, constant=constant)
    found = recommend(problem)
    assert (found.learned, found.method != "constant") == (learned, learned)
    assert (advice(problem).headline != "Nothing was learned.") == learned


@pytest.mark.parametrize(
    ("gap", "methods", "phrases"),
    [
        (
            CALM - 1,
            METHODS,
            ["(method concrete-heldout). Concrete", "0.030 in every layer", "NLL of about 3.50"],
        ),
        (CALM + 0.005, METHODS, ['0.0050 nats behind that of "Optuna', "be 0.0050 nats behind"]),
        (CALM + 0.005, METHODS, ["within the tolerance (0.010 nats) of the best"]),
        (CALM + 0.02, METHODS, ["method search", "less compute", "0.020 nats behind the truly"]),
        (0.03 * WOBBLE + 0.009, METHODS, ["method search", "over the tolerance of 0.010 nats"]),
        ([0.02], METHODS, ["method search", "but it is 0.020 nats behind the best, which is over"]),
        ([-1.0], METHODS, ["method concrete-heldout", "only one seed, this choice may be luck"]),
        (CALM, ("search",), ["method search", "no other method", "NLL is 4.50"]),
        ([-1, np.nan, np.nan], METHODS, ["method search", 'crashing: "Learned rates']),
        ([1, 1, np.nan], ("constant", "fixed"), ["method fixed", "on 1 of 3 seeds"]),
        ([np.nan] * 2, ("fixed",), ["No recommendation"]),
        ([np.nan] * 2, ("constant", "fixed"), ["Nothing was", "NLL is 5.50.", 'crashing: "Fixed']),
    ],
)
def test_the_recommendation_in_words(gap, methods, phrases):
    text = advice(problem_with(gap, methods)).text
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_every_view_gives_the_same_recommendation(capsys):
    study = problem_with(0.2 * WOBBLE - 0.02).selection
    row = verdicts(study).iloc[0]
    (marked,) = (entry for entry in Overview(study).means if entry.tags["recommended"] == "true")
    logged = {key: value for key, value, _ in marked.metrics}
    assert row.recommended == marked.tags["method"] == "concrete-heldout"
    assert row.expected_loss == logged["expected_loss"] > 0.01
    assert row.recommended_score == logged["recommended_score"]
    show_findings(study, verbose=True)
    (problem,) = problems(study)
    text = advice(problem).text
    assert " ".join(capsys.readouterr().out.split()).endswith(text)
    assert f"{row.expected_loss:.3f} nats" in text
    _links, opening, *_ = Descriptions([(problem, leaderboard(problem))]).of_dataset("d")
    assert opening.startswith('**d: Use "Learned rates (held-out)" (method conc')


@pytest.mark.parametrize("folder", sorted(ROOT.glob("tests/fixtures/format-*/*/study.json")))
def test_folders_of_earlier_releases_get_a_recommendation(folder):
    stored = StudyFolder.existing(folder.parent)
    found = {(each.dataset, each.model): recommend(each) for each in problems(Selection([stored]))}
    assert set(found) == {(arm.dataset, arm.model) for arm in stored.manifest.arms}
    assert all(math.isfinite(each.score) for each in found.values())


def in_rounds(gap, **offsets):
    problem = problem_with(gap, **offsets)
    problem.selection.manifest.auto_seeds.append("d")
    return problem


def test_clear_answers_end_the_rounds_at_once():
    plan = plan_seeds(in_rounds(CALM[:5]))
    assert (plan.seeds, plan.reason) == (dict.fromkeys(METHODS, ROUNDS[0]), "decided")


def test_only_the_methods_in_question_get_more_seeds():
    plan = plan_seeds(in_rounds(0.03 * WOBBLE[:5]))
    assert plan.seeds == dict(zip(METHODS, (5, 5, 10, 10), strict=True))
    assert (plan.methods, plan.done) == (("search", "concrete-heldout"), False)


def test_a_worse_headline_metric_on_few_seeds_does_not_end_the_rounds():
    study = selection({"d": 0.03 * WOBBLE[:5]}, methods=METHODS, mious=(0.9, 0.8))
    study.manifest.auto_seeds.append("d")
    assert verdicts(study).verdict_reason.item() == "headline"
    assert {"search", "concrete-heldout"} <= set(plan_seeds(problems(study)[0]).methods)


def test_rounds_end_where_more_seeds_cannot_help():
    """The search is better by just the region's width, and nothing can tell on which side."""
    plan = plan_seeds(in_rounds(0.05 + 0.01 * np.tile(WOBBLE, 2)))
    assert (plan.reason, plan.seeds["search"]) == ("cannot-help", 5)


def test_an_interrupted_round_and_later_seeds_change_no_plan():
    gap = np.concatenate([0.03 * WOBBLE[:5], [9, 9, 9]])
    assert plan_seeds(in_rounds(gap)) == plan_seeds(in_rounds(gap[:5]))
    assert plan_seeds(in_rounds(gap[:3])).seeds == dict.fromkeys(METHODS, 5)
    whole = in_rounds(np.concatenate([CALM[:5], 9 * WOBBLE]))
    assert plan_seeds(whole) == plan_seeds(replace(whole, seeds=dict.fromkeys(METHODS, 5)))


@pytest.mark.slow
def test_seeds_that_are_added_by_hand_widen_the_intervals(tmp_path):
    def level(*settings):
        record(tmp_path, "methods=constant,linear", *settings)
        (problem,) = problems(Selection([StudyFolder(tmp_path)]))
        return problem.compare("linear", "constant", "nll").level

    assert level("seeds=1") == level("seeds=3") == level("seeds=3") == 0.975
    assert level("seeds=4") == level("seeds=4") == 0.999
    assert level("seeds=4", "metric=rmse") == 0.975, "other runs, which nobody has looked at"
