"""Optuna's searches, refits and random starting rates."""

import math

import numpy as np
import pytest

from datamodules.catalog import DATASETS, Entry
from datamodules.core.errors import InputError
from datamodules.core.splits import Fixed
from datamodules.tables.table import Table
from study.methods.trial import PastTrial, Space, Trial
from study.scheduling import jobs as work
from tests.helpers import ALL_METHODS, record, table, trained

EVERY_METHOD = f"methods={ALL_METHODS}"


def serve(monkeypatch, dataset):
    monkeypatch.setitem(DATASETS, "diabetes", Entry("regression", "", lambda _: dataset))


def test_tpe_closes_in_on_the_best_rate():
    space, history = (
        Space(0.0005, 0.7, 0.2, False, 5, None),
        (PastTrial("ok", [0.2] * 2, {1: math.log(20) ** 2}),),
    )
    for _ in range(24):
        rates, _ = Trial(0, space, history).start(["a", "b"])
        history += (PastTrial("ok", rates, {1: math.log(rates[0] / 0.01) ** 2}),)
    tried = np.array([past.rates for past in history])
    assert (tried[:, 0] == tried[:, 1]).all()
    assert np.median(abs(np.log(tried[15:, 0] / 0.01))) < 1  # Random draws would give 1.8.


def test_pruning_waits_for_the_warm_up_and_goes_by_the_median():
    history = tuple(PastTrial("ok", [0.1], {10: nll, 20: nll}) for nll in (1.0, 2.0, 9.0))

    def verdicts(nll):
        _, pruner = Trial(0, Space(0.0005, 0.7, 0.2, False, 3, 15), history).start(["a"])
        return [pruner(step, nll) for step in (10, 20)]

    assert (verdicts(2.1), verdicts(1.9)) == ([False, True], [False, False])


def test_a_search_pays_for_every_trial_and_answers_with_the_best(tmp_path):
    tidy, _ = record(
        tmp_path, "methods=search,search-layerwise", "search.trials=8", "search.startup=2"
    )
    assert set(tidy.trials.status) == {"ok", "pruned"}
    for run, (_, row) in zip(
        tidy.runs, tidy.results.query("inference == 'mc'").iterrows(), strict=True
    ):
        trials = tidy.trials.query("method == @row.method and seed == @row.seed")
        best = trials.loc[trials.validation_nll.idxmin()]
        assert row.nll == best.test_nll
        assert (row.trainings, row.steps) == (8, trials.steps.sum())
        assert row.seconds == pytest.approx(trials.seconds.sum())
        assert set(run.trials[1].start_rates) == {0}
        assert len(set(run.trials[2].start_rates)) == (1 if row.method == "search" else 3)
    assert set(tidy.trials.query("trial == 0").p) == {0.2}
    assert tidy.trials.query("method == 'search' and trial == 2").p.nunique() == 2


def test_without_pruning_every_trial_runs_to_the_end(tmp_path):
    tidy, _ = record(tmp_path, "methods=search", "search={trials: 8, startup: 2, prune: false}")
    assert (tidy.trials.steps == 20).all()


@pytest.mark.slow
def test_a_refit_repeats_the_choice_on_more_rows_and_pays_for_it(tmp_path, monkeypatch):
    fit_step = work._fit_step  # Timed anew for a refit, and its noise exceeds a tiny fit's time.
    monkeypatch.setattr(work, "_fit_step", lambda *arguments: fit_step(*arguments) | {"seconds": 0})
    tidy, jobs = record(
        tmp_path, EVERY_METHOD, "sweep.refit=true", "ensemble.size=2", "train.lr=0.3"
    )
    chosen, every = (
        {fit.key for run in tidy.runs for fit in run.fits if run.arm.condition == condition}
        for condition in ("base", "refit=true")
    )
    final = {fit.key for run in tidy.runs if run.arm.condition != "base" for fit in run.final}
    assert (trained(jobs), every - chosen) == (len(every), final)  # The refits alone are extra.
    refits = [run for run in tidy.runs if run.arm.condition == "refit=true" and run.chosen.checks]
    assert any(run.chosen.best.step < 20 for run in refits)
    for run in refits:
        originals = run.fits[: len(run.final)] if len(run.final) > 1 else [run.chosen]
        for chosen, final in zip(originals, run.final, strict=True):
            assert final.steps == chosen.best.step
            assert final.best.rates == pytest.approx(chosen.best.rates, rel=1e-5)
            assert final.best.nll is None
    base, refit = (own.reset_index() for _, own in tidy.results.groupby("condition"))
    assert (refit.seconds > base.seconds).all()
    assert (refit.nll != base.nll).all()


def test_a_random_start_differs_by_layer_and_seed_but_not_by_method(tmp_path):
    tidy, _ = record(tmp_path, "methods=concrete,concrete-heldout", "init_p=random")
    paper, heldout = (own.p_start.tolist() for _, own in tidy.dropout.groupby("method"))
    assert paper == heldout
    assert len(set(paper)) == 6
    assert 0.01 <= min(paper) <= max(paper) <= 0.7


def test_a_shared_search_runs_once_and_needs_a_fixed_split(tmp_path, monkeypatch):
    settings = "methods=search", "search.shared=true", "seeds=3", "train.stack=1"
    with pytest.raises(InputError, match="needs a fixed split"):
        record(tmp_path, *settings)
    serve(monkeypatch, Table(table().features, table().targets, split=Fixed(20, 20)))
    tidy, jobs = record(tmp_path, *settings)
    assert trained(jobs) == 3 + 2
    assert tidy.dropout.p.nunique() == 1
    assert tidy.results.query("inference == 'mc'").trainings.tolist() == [3, 4, 4]
    assert tidy.results.query("inference == 'mc'").nll.nunique() == 3


def test_a_search_by_layer_reaches_no_dropout_and_rates_above_seven_tenths():
    space = Space(0.0, 0.9, 0.2, True, 5, None)
    rates = [p for seed in range(10) for p in Trial(seed, space, ()).start("abcdefghijklmnop")[0]]
    assert 0.05 < rates.count(0) / len(rates) < 0.2
    assert 0.0001 <= min(filter(None, rates)) < 0.7 < max(rates) <= 0.9


def test_a_first_rate_below_the_range_does_not_stop_the_sampler(tmp_path):
    tidy, _ = record(tmp_path, "methods=search", "search.first=0.00001", "search.trials=4")
    assert set(tidy.trials.status) == {"ok"}
