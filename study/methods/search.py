"""The methods that search for fixed rates, and the search that `tune` gives every other."""

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from study.config.schema import Settings
from study.config.tuning import first_values
from study.core.records import Fit
from study.core.specs import FitSpec, Given, PredictorSpec
from study.methods.base import Method, Procedure, best_of
from study.methods.trial import PastTrial, Space, Trial

Searching = Generator[Sequence[FitSpec], Sequence[Fit], list[Fit]]


def tuned(method: Method, settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    """Run a method that searches nothing itself, at the best values for the keys of `tune`.

    The search repeats the method's first training, and its others take the winner's settings.
    """
    blank = _blank_trial(settings, seed, seeds)
    first = next(method.procedure(settings, blank.seed, seeds))[0]
    trials = yield from _trials(settings, [first], replace(blank, given=first.rates))
    best = best_of(trials)
    chosen = _settings_of(best, settings)

    procedure = method.procedure(settings, seed, seeds)
    specs = next(procedure)
    # On the seed that searched, the winning trial is the method's first training.
    fits = [best] if seed == blank.seed else []
    while True:
        if missing := [_changed(spec, chosen) for spec in specs[len(fits) :]]:
            fits += yield missing
        try:
            specs = procedure.send(fits)
        except StopIteration as end:
            predictor: PredictorSpec = end.value
            return replace(predictor, trials=trials)
        fits = []


def _search(
    layerwise: bool,
    sampler: Literal["tpe", "gp"],
    settings: Settings,
    seed: int,
    seeds: Sequence[int],
) -> Procedure:
    options, blank = settings.search, _blank_trial(settings, seed, seeds, layerwise)
    # Trial 0 needs no sampler, so it is the same fit as that of any method at this rate.
    rates = [min(max(options.first, options.low), options.high)]
    if options.low == 0:  # By chance, all layers would seldom draw 0 at once.
        rates.append(0.0)
    given = [FitSpec(blank.seed, "fixed", Given(rate)) for rate in rates]
    trials = yield from _trials(settings, given, replace(blank, sampler=sampler))
    return (yield from _answer(settings, trials, seed, blank.seed))


def _grid(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    rates, blank = settings.grid.rates, _blank_trial(settings, seed, seeds)
    given = [FitSpec(blank.seed, "fixed" if rate else "off", Given(rate)) for rate in rates]
    if settings.tune:
        trials = yield from _trials(settings, given, replace(blank, grid=rates))
    else:
        trials = list((yield given))
    return (yield from _answer(settings, trials, seed, blank.seed))


def _blank_trial(
    settings: Settings, seed: int, seeds: Sequence[int], layerwise: bool = False
) -> Trial:
    """Return a trial without a history, on the seed that searches."""
    options = settings.search
    warmup = math.ceil(options.warmup * int(settings.train.steps)) if options.prune else None
    space = Space(options.low, options.high, options.first, layerwise, options.startup, warmup)
    return Trial(seeds[0] if options.shared else seed, space, tune=settings.tune)


def _trials(settings: Settings, given: Sequence[FitSpec], blank: Trial) -> Searching:
    """Run the given trials and then those that Optuna draws, one after the other."""
    trials: list[Fit] = []
    history: tuple[PastTrial, ...] = ()
    for number in range(settings.search.trials):
        if number < len(given):
            spec = _changed(given[number], first_values(settings))
        else:
            trial = replace(blank, history=history)
            tuning = trial.settings if trial.tune else None
            spec = replace(given[0], rates=trial, tuning=tuning)
            if not trial.given:
                spec = replace(spec, rule="fixed")
        losses = (fit.validation_loss or 0.0 for fit in trials if fit.status == "ok")
        (fit,) = yield [replace(spec, to_beat=min(losses, default=None))]
        trials.append(fit)
        history += (PastTrial.of(fit, _settings_of(fit, settings)),)
    return trials


def _answer(settings: Settings, trials: list[Fit], seed: int, searching: int) -> Procedure:
    """Return the best trial, or a new training at its settings if another seed searched."""
    best = best_of(trials)
    if best.status == "ok" and seed != searching:
        spec = FitSpec(seed, "fixed" if any(best.start_rates) else "off", Given(best.start_rates))
        (best,) = yield [_changed(spec, _settings_of(best, settings))]
    return PredictorSpec([best], trials)


def _settings_of(trial: Fit, settings: Settings) -> dict[str, Any]:
    return first_values(settings) | trial.tuned


def _changed(spec: FitSpec, changes: Mapping[str, Any]) -> FitSpec:
    return replace(spec, settings={**spec.settings, **changes})


def _method(summary: str, layerwise: bool = False, sampler: Literal["tpe", "gp"] = "tpe") -> Method:
    procedure = partial(_search, layerwise, sampler)
    return Method(summary, "searched", procedure, "fixed", ("search",), tunes=True)


SEARCH = _method("one rate, searched by Optuna")
LAYERWISE = _method("a rate per layer, searched by Optuna", layerwise=True)
GAUSSIAN_PROCESS = _method("one rate, searched by Optuna's Gaussian process", sampler="gp")
GRID = Method(
    "the best of grid.rates", "searched", _grid, "fixed", ("grid", "search.shared"), tunes=True
)
