"""The methods that learn their rates in one training."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from datamodules.core.seeding import Member
from study.config.schema import Settings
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


def _method(summary: str, rule: str, in_paper: bool = False) -> Method:
    procedure = partial(_learn, rule)
    return Method(summary, "learned", procedure, rule, ("init_p",), acts=True, in_paper=in_paper)


HELDOUT = _method("rates learned from validation batches", "heldout")
CONCRETE = _method("rates learned by the paper's objective", "elbo", in_paper=True)
