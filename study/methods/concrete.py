"""The methods that learn their rates in one training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datamodules.core.seeding import Member
from study.config.schema import Settings
from study.core.specs import Given, Rates, Training
from study.methods.base import Procedure


@dataclass(frozen=True)
class RandomStart:
    """A different start for each layer, log-uniform from 0.01 to 0.7."""

    seed: int

    def start(self, layers: Sequence[str]) -> tuple[list[float], None]:
        generator = np.random.default_rng(Member(self.seed).seed_for("starting rates"))
        return [0.01 * 70 ** generator.random() for _ in layers], None


def concrete(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    return (yield Training(seed, "elbo", _start(settings, seed)))


def heldout(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    return (yield Training(seed, "heldout", _start(settings, seed)))


def _start(settings: Settings, seed: int) -> Rates:
    return RandomStart(seed) if settings.init_p == "random" else Given((settings.init_p,))
