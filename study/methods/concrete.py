"""The methods that learn their rates in one training, and two controls for their gain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from datamodules.core.seeding import Member
from study.config.schema import Settings
from study.core.rules import RULES
from study.core.specs import FitSpec, Given, PredictorSpec, Rates
from study.methods.base import Method, Procedure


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


def _copy_rates(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    (learned,) = yield [FitSpec(seed, "heldout", starting_rates(settings, seed))]
    if learned.status != "ok":
        return PredictorSpec([learned])
    return PredictorSpec((yield [FitSpec(seed, "fixed", Given(learned.best.rates))]))


def _method(summary: str, rule: str, in_paper: bool = False) -> Method:
    procedure = partial(_learn, rule)
    return Method(summary, "learned", procedure, rule, ("init_p",), acts=True, in_paper=in_paper)


HELDOUT = _method("rates learned from validation batches", "heldout")
CONCRETE = _method("rates learned by the paper's objective", "elbo", in_paper=True)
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
