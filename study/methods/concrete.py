"""The methods that learn their rates in one training, and two controls for their gain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean

import numpy as np

from datamodules.core.seeding import Member
from study.config.schema import Settings
from study.core.rules import RULES
from study.core.specs import FitSpec, Given, PredictorSpec, Rates
from study.methods.base import Method, Procedure, best_of


@dataclass(frozen=True)
class RandomStart:
    """A different start for each layer, log-uniform from 0.01 to 0.7."""

    seed: int

    def start(self, layers: Sequence[str]) -> tuple[list[float], None]:
        generator = np.random.default_rng(Member(self.seed).seed_for("starting rates"))
        return [0.01 * 70 ** generator.random() for _ in layers], None

    def describe(self) -> object:
        return {"random": self.seed}


def starting_rates(settings: Settings, seed: int) -> Rates:
    return RandomStart(seed) if settings.init_p == "random" else Given(settings.init_p)


def _learn(rule: str, settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    return PredictorSpec((yield [FitSpec(seed, rule, starting_rates(settings, seed))]))


def _learn_on_heldout(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    """Learn the rates, and with `heldout.retrain` try their shared rate in a second training.

    That is for predictions with dropout off, where a rate acts only through the weights that were
    trained under it. The first training may overfit before its rates have risen, and the
    differences between them suit sampling.
    """
    (learned,) = yield [FitSpec(seed, "heldout", starting_rates(settings, seed))]
    if not settings.heldout.retrain or learned.status != "ok":
        return PredictorSpec([learned])
    (retrained,) = yield [FitSpec(seed, "fixed", Given(shared_rate(learned.checks[-1].rates)))]
    return PredictorSpec([best_of([learned, retrained])])


def shared_rate(rates: Sequence[float]) -> float:
    """Return the rate whose logit is the mean of these rates' logits."""
    odds = geometric_mean(rate / (1 - rate) for rate in rates)
    return odds / (1 + odds)


def _copy_rates(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    (learned,) = yield [FitSpec(seed, "heldout", starting_rates(settings, seed))]
    if learned.status != "ok":
        return PredictorSpec([learned])
    return PredictorSpec((yield [FitSpec(seed, "fixed", Given(learned.best.rates))]))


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
