"""The methods that search for fixed rates, trial after trial."""

import hashlib
import math
from collections.abc import Sequence

from study.config.schema import Settings
from study.core.specs import Given, Training
from study.methods.base import Procedure
from study.methods.trial import PastTrial, Space, Trial


def search(settings: Settings, seed: int, seeds: Sequence[int], layerwise: bool) -> Procedure:
    searching_seed = seeds[0] if settings.search.shared else seed
    best = yield from _trials(settings, searching_seed, layerwise)
    if seed == searching_seed or best.status != "ok":
        return best
    return (yield Training(seed, "fixed", Given(tuple(best.fits[0].start_rates))))


def _trials(settings: Settings, seed: int, layerwise: bool) -> Procedure:
    options = settings.search
    warmup = math.ceil(options.warmup * int(settings.train.steps)) if options.prune else None
    space = Space(options.low, options.high, options.first, layerwise, options.startup, warmup)
    history: tuple[PastTrial, ...] = ()
    lineage, best, to_beat = "", None, None
    for number in range(options.trials):
        trial = Trial(seed, space, lineage, history)
        outcome = yield Training(seed, "fixed", trial, trial=number, to_beat=to_beat)
        past = PastTrial.of(outcome)
        history += (past,)
        lineage = hashlib.sha256(f"{lineage}{past}".encode()).hexdigest()
        if outcome.scores:  # Only a trial that beat all before it is scored.
            best, to_beat = outcome, outcome.validation_loss
    return best or outcome
