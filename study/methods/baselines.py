"""The methods that choose nothing: no dropout, a fixed rate, an ensemble, a network as it is."""

from collections.abc import Sequence

from study.config.schema import Settings
from study.core.specs import Given, Training
from study.methods.base import Procedure


def none(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    return (yield Training(seed, "off", Given((0.0,))))


def fixed(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    return (yield Training(seed, "fixed", Given((settings.fixed.p,))))


def as_is(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    """It samples masks as `fixed` does, but they are the network's own."""
    return (yield Training(seed, "fixed", Given((0.0,))))


def ensemble(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    return (yield Training(seed, "off", Given((0.0,)), networks=settings.ensemble.size))
