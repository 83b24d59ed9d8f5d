"""The methods that search for fixed rates, trial after trial."""

import math
from collections.abc import Sequence
from functools import partial

from study.config.schema import Settings
from study.core.records import Fit
from study.core.specs import FitSpec, Given, PredictorSpec
from study.methods.base import Method, Procedure, best_of
from study.methods.trial import PastTrial, Space, Trial


def _search(layerwise: bool, settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    options, searching = settings.search, seeds[0] if settings.search.shared else seed
    warmup = math.ceil(options.warmup * int(settings.train.steps)) if options.prune else None
    space = Space(options.low, options.high, options.first, layerwise, options.startup, warmup)
    trials: list[Fit] = []
    history: tuple[PastTrial, ...] = ()
    # Trial 0 needs no sampler, so it is the same fit as that of any method at this rate.
    given = [Given(min(max(options.first, options.low), options.high))]
    given += [Given(0.0)] * (not options.low)  # By chance, all layers would seldom draw 0 at once.
    for number in range(options.trials):
        rates = given[number] if number < len(given) else Trial(searching, space, history)
        to_beat = min(
            (fit.validation_loss or 0.0 for fit in trials if fit.status == "ok"), default=None
        )
        (trial,) = yield [FitSpec(searching, "fixed", rates, to_beat=to_beat)]
        trials.append(trial)
        history += (PastTrial.of(trial),)
    best = best_of(trials)
    if best.status == "ok" and seed != searching:
        (best,) = yield [FitSpec(seed, "fixed", Given(best.start_rates))]
    return PredictorSpec([best], trials)


def _method(summary: str, layerwise: bool) -> Method:
    return Method(summary, "searched", partial(_search, layerwise), "fixed", ("search",))


SEARCH = _method("one rate, searched by Optuna", layerwise=False)
LAYERWISE = _method("a rate per layer, searched by Optuna", layerwise=True)
