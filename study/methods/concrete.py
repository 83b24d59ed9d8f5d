"""The methods that learn their rates in one training, and two controls for their gain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean

import numpy as np

from datamodules.core.seeding import Member
from study.config.schema import Settings
from study.core.records import Fit
from study.core.rules import RULES
from study.core.specs import FitSpec, Given, PredictorSpec, Rates
from study.methods.base import Method, Procedure, best_of


@dataclass(frozen=True)
class RandomStart:
    """Starting rates that differ by layer, drawn log-uniformly from 0.01 to 0.7."""

    seed: int

    def start(self, layers: Sequence[str]) -> tuple[list[float], None]:
        generator = np.random.default_rng(Member(self.seed).seed_for("starting rates"))
        return [0.01 * 70 ** generator.random() for _ in layers], None

    def describe(self) -> object:
        return {"random": self.seed}


def starting_rates(settings: Settings, seed: int) -> Rates:
    """Return the rates that `init_p` asks for, to start a learned or annealed rule from."""
    return RandomStart(seed) if settings.init_p == "random" else Given(settings.init_p)


def _learn(rule: str, settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    fits = yield [FitSpec(seed, rule, starting_rates(settings, seed))]
    return PredictorSpec(fits)


def _learn_on_heldout(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    """Learn the rates, and with `heldout.retrain` try their shared rate in a second training.

    That is for predictions with dropout off, where a rate acts only through the weights that were
    trained under it. The first training may overfit before its rates have risen, and the
    differences between them suit sampling.
    """
    (learned,) = yield [FitSpec(seed, "heldout", starting_rates(settings, seed))]
    if not settings.heldout.retrain or learned.status != "ok":
        return PredictorSpec([learned])
    (retrained,) = yield [FitSpec(seed, "fixed", Given(_rates_for_retraining(learned)))]
    return PredictorSpec([best_of([learned, retrained])])


def _rates_for_retraining(learned: Fit) -> list[float]:
    """Return the shared rate for each layer that learned. A frozen layer keeps its own."""
    rates, frozen = learned.checks[-1].rates, learned.frozen_layers
    shared = shared_rate([rate for index, rate in enumerate(rates) if index not in frozen])
    return [rate if index in frozen else shared for index, rate in enumerate(rates)]


def shared_rate(rates: Sequence[float]) -> float:
    """Return the rate whose logit is the mean of these rates' logits.

    A rate of 0 has no logit, and is left out. If all rates are 0, so is the result.

    Example:
        >>> round(shared_rate([0.1, 0.5, 0.0]), 3)
        0.25
    """
    odds = [rate / (1 - rate) for rate in rates if rate > 0]
    if not odds:
        return 0.0
    mean_odds = geometric_mean(odds)
    return mean_odds / (1 + mean_odds)


def _copy_rates(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    """Learn the rates, and then train a new network with those rates fixed from the start."""
    (learned,) = yield [FitSpec(seed, "heldout", starting_rates(settings, seed))]
    if learned.status != "ok":
        return PredictorSpec([learned])
    fits = yield [FitSpec(seed, "fixed", Given(learned.best.rates))]
    return PredictorSpec(fits)


HELDOUT = Method(
    "rates learned from validation batches",
    "learned",
    _learn_on_heldout,
    "heldout",
    ("init_p",),
    acts=True,
)
CONCRETE = Method(
    "rates learned by the paper's objective",
    "learned",
    partial(_learn, "elbo"),
    "elbo",
    ("init_p",),
    acts=True,
    in_paper=True,
)
ANNEALED = Method(
    "a schedule from init_p down to 0",
    "control",
    partial(_learn, "annealed"),
    "annealed",
    ("init_p",),
)
HELDOUT_FIXED = Method(
    "a new training at the rates of concrete-heldout",
    "control",
    _copy_rates,
    "fixed",
    ("init_p", *RULES["heldout"].options),
)
