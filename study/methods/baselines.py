"""The methods that choose nothing: no dropout, a fixed rate, and an ensemble."""

from collections.abc import Sequence

from study.config.schema import Settings
from study.methods.base import Procedure
from study.recipes import Given, Training


def none(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    return (yield Training(seed, "off", Given((0.0,))))


def fixed(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    return (yield Training(seed, "fixed", Given((settings.fixed.p,))))


def ensemble(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    return (yield Training(seed, "off", Given((0.0,)), networks=settings.ensemble.size))
