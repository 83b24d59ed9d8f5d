"""The searches beside TPE, the controls, `tune`, `train.lr=auto`, and what they all cost."""

import math

import numpy as np
import optuna
import pytest
from scipy.special import expit, logit

from datamodules.catalog import DATASETS, Entry
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from datamodules.core.splits import Fixed
from datamodules.tables.table import Table
from study.core.records import Check, Fit
from study.engines import stack
from study.engines.checks import History
from study.methods.concrete import shared_rate
from study.methods.learning_rate import LADDER, choose_learning_rate
from study.methods.trial import PastTrial, Space, Trial
from study.models.network import Network
from study.saved_models.predictor import Predictor
from study.store.folder import StudyFolder
from study.tracking.entries import run_points
from tests.helpers import record, table, trained


def mc(tables):
    return (
        tables.results.query("inference == 'mc'")
        .set_index(["method", "condition", "seed"])
        .sort_index()
    )


def test_the_grid_is_the_best_of_five_fixed_rates_and_shares_their_fits(tmp_path):
    tables, jobs = record(
        tmp_path, "methods=fixed,none,grid", "seeds=1", "sweep.fixed.p=0.05,0.1,0.25,0.5"
    )
    assert list(tables.trials.p) == [0, 0.05, 0.1, 0.25, 0.5]
    assert trained(jobs) == 6
    by_hand = [
        run for run in tables.runs if run.arm.method != "grid" and run.chosen.start_rates[0] != 0.2
    ]
    best = min(by_hand, key=lambda run: run.chosen.validation_nll)
    assert mc(tables).nll["grid"].item() == best.scores["mc"].metrics["nll"]


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_search_gp_draws_what_optunas_own_study_would_and_learns_from_pruned_trials():
    rates, space = [0.001, 0.004, 0.05, 0.2, 0.6], Space(0.0005, 0.7, 0.2, False, 3, None)
    losses = [math.log(p / 0.015) ** 2 for p in rates]
    sampler = optuna.samplers.GPSampler(
        n_startup_trials=3, seed=Member(0).seed_for("trial 5") % 2**32
    )
    study, distribution = (
        optuna.create_study(sampler=sampler),
        optuna.distributions.FloatDistribution(0.0005, 0.7, log=True),
    )
    for p, loss in zip(rates, losses, strict=True):
        study.add_trial(
            optuna.create_trial(params={"p": p}, distributions={"p": distribution}, value=loss)
        )
    statuses = ["pruned", "ok", "ok", "pruned", "pruned"]
    history = tuple(
        PastTrial(s, [p], {1: loss}) for s, p, loss in zip(statuses, rates, losses, strict=True)
    )
    (found,), _ = Trial(0, space, history, "gp").start(["a"])
    assert found == pytest.approx(study.ask({"p": distribution}).params["p"])
    assert 0.004 < found < 0.05


@pytest.mark.parametrize("compiled", ["true", "false"])
def test_annealed_rates_fall_in_a_line_and_a_refit_follows_it(tmp_path, compiled):
    settings = "methods=annealed", "init_p=0.4", "refit=true", f"train.compiled={compiled}"
    for fit in record(tmp_path, *settings, "seeds=1")[0].runs[0].fits:
        for step, rates in fit.rate_path:
            assert rates == pytest.approx([0.4 * (1 - step / 20)] * 3, abs=1e-6)


ENGINES = "train.compiled=true", "train.compiled=false", "train.optimiser=muon"


@pytest.mark.parametrize("engine", ENGINES)
def test_late_trains_as_none_until_its_start_and_a_refit_follows_it(tmp_path, engine, monkeypatch):
    monkeypatch.setattr(History, "_improves", lambda _, check: check.step <= 15)
    settings = "methods=none,late", "late.start=0.5", "fixed.p=0.3", "refit=true", "seeds=1"
    none, late = record(tmp_path, *settings, engine)[0].runs
    for fit in late.fits:
        for check in fit.checks:
            assert check.rates == pytest.approx([0.3 * (check.step > 10)] * 3, abs=1e-6)
    assert late.final[0].steps == late.chosen.best.step == 15
    plain, delayed = ([check.nll for check in run.chosen.checks] for run in (none, late))
    assert delayed[:2] == pytest.approx(plain[:2], abs=1e-4)
    assert delayed[2] != pytest.approx(plain[2], abs=1e-3)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_checkpoint_from_before_late_dropout_is_tested_without_any(tmp_path, engine, monkeypatch):
    monkeypatch.setattr(History, "_improves", lambda history, _: history.kept is None)
    tables, _ = record(tmp_path, "methods=none,late", "late.start=0.5", "seeds=1", engine)
    assert list(tables.results.nll) == pytest.approx([tables.results.nll[0]] * 4, abs=1e-4)
    late = tables.dropout.query("method == 'late'")
    assert (list(late.p), list(late.p_last)) == ([0] * 3, pytest.approx([0.2] * 3))
    assert list(late.p_start) == [0] * 3
    path = tables.trajectories.query("method == 'late' and layer == 'input'")
    assert list(path.step) == [0, 5, 10, 15, 20]
    assert list(path.p) == pytest.approx([0, 0, 0, 0.2, 0.2])
    logged = [value for key, value, _ in run_points(tables.runs[1]) if key == "p/input"]
    assert logged == list(path.p)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_checks_can_record_the_nll_that_mean_inference_would_go_by(tmp_path, engine):
    def checks(setting):
        return record(tmp_path / setting, setting, engine)[0].runs[1].chosen.checks

    both, mean, mc = map(checks, ["validation.dropout_off=true", "inference=mean", "inference=mc"])
    assert [check.nll_off for check in both] == [check.nll for check in mean]
    assert [check.nll for check in both] == [check.nll for check in mc]
    assert both[0].nll != both[0].nll_off


def test_heldout_fixed_trains_anew_at_the_learned_rates_and_pays_for_both(tmp_path):
    tables, jobs = record(tmp_path, "methods=concrete-heldout,heldout-fixed")
    learned, copied = (rows for _, rows in tables.dropout.groupby("method"))
    assert list(copied.p_start) == list(learned.p) == pytest.approx(list(copied.p_last), rel=1e-5)
    assert (trained(jobs), set(mc(tables).trainings["heldout-fixed"])) == (4, {2})


def test_for_dropout_off_the_heldout_rule_also_trains_at_its_shared_rate(tmp_path):
    record(tmp_path, "methods=concrete-heldout", "inference=mean")
    for run in StudyFolder(tmp_path).finished_runs():
        learned, retrained = run.fits
        shared = expit(logit(learned.checks[-1].rates).mean())
        assert retrained.checks[-1].rates == pytest.approx([shared] * 3, rel=1e-5)
        assert run.chosen.best.nll == min(learned.best.nll, retrained.best.nll)
        assert run.cost["trainings"] == 2


PARTLY_FROZEN = """
from torch import nn

from study.dropout.layers import ConcreteDropout, FixedDropout


def build(inputs, outputs):
    frozen = ConcreteDropout(nn.Linear(4, 4))
    frozen.logit.requires_grad_(False)
    fixed = FixedDropout(nn.Linear(inputs, 4), 0.0), FixedDropout(nn.Linear(4, 4), 0.6)
    return nn.Sequential(*fixed, frozen, nn.Linear(4, 4), nn.Linear(4, outputs))
"""


def test_rates_that_a_user_has_frozen_are_neither_shared_nor_annealed(tmp_path):
    (tmp_path / "net.py").write_text(PARTLY_FROZEN)
    study = f"models={tmp_path}/net.py:build", "methods=concrete-heldout,annealed", "seeds=1"
    tables, _ = record(tmp_path / "out", *study, "inference=mean", "init_p=0.3")
    heldout, annealed = tables.runs
    learned, retrained = (fit.checks[-1].rates for fit in heldout.fits)
    shared = expit(logit(learned[3:]).mean())
    assert shared != pytest.approx(0.3, abs=0.005)
    assert retrained == pytest.approx([0, 0.6, 0.3, shared, shared], rel=1e-5)
    assert annealed.chosen.checks[-1].rates == pytest.approx([0, 0.6, 0.3, 0, 0])


@pytest.mark.parametrize(("rates", "shared"), [([0.1, 0.5], 0.25), ([0, 0.3], 0.3), ([0, 0], 0)])
def test_the_shared_rate_leaves_out_rates_of_zero(rates, shared):
    assert shared_rate(rates) == pytest.approx(shared)


@pytest.mark.slow
def test_every_network_method_tunes_on_one_budget_and_trains_at_its_winner(tmp_path):
    methods = "none,ensemble,concrete-heldout,heldout-fixed,annealed,grid,search-layerwise,constant"
    tune = (
        "tune.train.lr=0.01,0.1",
        "tune.model.hidden=[4,4],[9,9],[6,3]",
        "tune.train.rate_lr=0.01,1",
    )
    budget = "search.trials=7", "search.startup=3", "ensemble.size=2", "refit=true"
    tables, _ = record(tmp_path / "tuned", f"methods={methods}", *tune, *budget, "seeds=1")
    assert tables.trials.groupby("method").size().to_dict() == dict.fromkeys(
        methods.split(",")[:-1], 7
    )
    for run in tables.runs[:-1]:
        tried = [run.changes[trial.key] for trial in run.trials]
        assert all(0.01 <= each["train.lr"] <= 0.1 for each in tried)
        assert len({each["train.lr"] for each in tried}) > 2
        assert ("train.rate_lr" in tried[-1]) == ("heldout" in run.arm.method)
        best = min(
            run.trials, key=lambda fit: fit.validation_nll if fit.status == "ok" else math.inf
        )
        assert all(run.changes[fit.key] == run.changes[best.key] for fit in run.final)
    none, rates = tables.runs[0], tables.trials.groupby("method").rates.nunique()
    assert rates["none"] == rates["annealed"] == 1 < rates["grid"] <= 5 < rates["search-layerwise"]
    winner = [f"{key}={value}" for key, value in none.changed(none.chosen).items()]
    by_hand, _ = record(tmp_path / "by hand", "methods=none", "seeds=1", "refit=true", *winner)
    assert by_hand.results.nll[0] == tables.results.nll[0]


def test_a_shared_tuning_runs_on_the_first_seed_alone(tmp_path, monkeypatch):
    fixed = Table(table().features, table().targets, split=Fixed(20, 20))
    monkeypatch.setitem(DATASETS, "diabetes", Entry("regression", "", lambda _: fixed))
    tables, jobs = record(
        tmp_path, "methods=concrete,search", "search.shared=true", "tune.length_scale=0.1,3"
    )
    assert trained(jobs) == 2 * (3 + 1)
    assert tables.results.groupby("method").settings.nunique().tolist() == [1, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["tune.train.steps=10,20"], "use sweep.train.steps"),
        (["tune.train.lrr=0.1,1"], "The nearest is 'train.lr'"),
        (["tune.train.lr=0.1"], "two ends of a range"),
        (["tune.train.lr=0,0.1"], "train.lr=0 is not valid"),
        (["tune.model.hidden=[4],[4,4]"], "one number of layers"),
        (["tune.train.lr=0.01,0.1", "train.lr=auto"], "cannot go with train.lr=auto"),
        (["tune.train.lr=0.01,0.1", "sweep.train.lr=0.02"], "both swept and tuned"),
    ],
)
def test_a_space_that_cannot_be_searched_is_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        record(tmp_path, *settings)


@pytest.mark.parametrize("best", [LADDER[0], 1e-5, 3e-3, LADDER[-1]])
def test_the_walk_finds_the_best_learning_rate_below_those_that_diverge(best):
    def fit(lr):
        check = Check(step=1, nll=abs(np.log(lr / best)), rates=[])
        return Fit(status="diverged" if lr > 5 * best else "ok", checks=[check], kept=0)

    def walked():
        yield (yield from choose_learning_rate(0))

    asked = next(walk := walked())
    while isinstance(asked, list):
        asked = walk.send([fit(spec.settings["train.lr"]) for spec in asked])
    assert asked == best


def test_one_learning_rate_serves_all_methods_and_its_cost_is_shown_apart(tmp_path):
    tables, jobs = record(
        tmp_path / "auto", "methods=none,concrete,search,constant", "train.lr=auto", "seeds=1"
    )
    none, concrete, _, constant = tables.results.query("inference == 'mc'").itertuples()
    ladder = tables.runs[0].shared
    assert tables.runs[0].chosen.validation_nll == min(fit.validation_nll for fit in ladder)
    assert tables.results.settings.nunique() == 1
    assert trained(jobs) == len(ladder) + 1 + 3 + 1
    assert (none.passes, constant.shared_passes) == (none.shared_passes, 0)
    plain = record(tmp_path / "plain", "methods=concrete", none.settings, "seeds=1")[0].results
    assert (concrete.nll, concrete.passes) == (plain.nll[0], plain.passes[0] + none.shared_passes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["none", "concrete-heldout", "search", "fixed+scaled", "fixed+laplace"]
)
def test_passes_are_the_examples_that_went_through_the_network(tmp_path, monkeypatch, method):
    """Counted in the network itself. Tests are no cost, and neither is the other inference."""
    counted, forward = [], Network.forward

    def counting(self, x, masks=None):
        outputs = forward(self, x, masks)
        if self.purpose != "test masks":
            counted.append(len(x) * (3 if outputs.requires_grad else 1))
        return outputs

    monkeypatch.setattr(stack, "MODELS", ())
    monkeypatch.setattr("study.scheduling.worker._warm_up", lambda *_: None)
    monkeypatch.setattr(Network, "forward", counting)
    fit_step = Predictor.fit_step
    monkeypatch.setattr(
        Predictor,
        "fit_step",
        lambda self, kind, *rest: kind == "mc" and fit_step(self, kind, *rest),
    )
    tables, _ = record(tmp_path, f"methods={method}", "seeds=1")
    assert tables.results.passes[0] == sum(counted) > 20 * 16 * 3


def test_a_tuned_likelihood_is_scored_as_it_was_trained(tmp_path):
    tuned, _ = record(tmp_path / "a", "tune.likelihood=gaussian,student-t")
    chosen = mc(tuned).settings.str.extract(r"likelihood=(\S+)")[0].fillna("student-t")
    assert "gaussian" in set(chosen)
    for key, likelihood in chosen.items():
        given, _ = record(tmp_path / likelihood, f"likelihood={likelihood}")
        assert mc(tuned).nll[key] == pytest.approx(mc(given).nll[key], abs=1e-4)
