"""The methods that choose nothing: no dropout, a fixed rate, an ensemble, a network as it is."""

from collections.abc import Sequence

from study.config.schema import Settings
from study.core.specs import FitSpec, Given, PredictorSpec
from study.methods.base import Method, Procedure


def _none(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    fits = yield [FitSpec(seed)]
    return PredictorSpec(fits)


def _none_slow(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    """Train at a tenth of the learning rate, unless that is chosen on validation rows anyway."""
    lr = settings.train.lr
    slower = {} if lr == "auto" or "train.lr" in settings.tune else {"train.lr": lr / 10}
    fits = yield [FitSpec(seed, settings=slower)]
    return PredictorSpec(fits)


def _fixed(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    fits = yield [FitSpec(seed, "fixed", Given(settings.fixed.p))]
    return PredictorSpec(fits)


def _late(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    """Train with late dropout (Liu et al. 2023). At a rate of 0 there is nothing to switch on."""
    rule = "late" if settings.fixed.p else "off"
    fits = yield [FitSpec(seed, rule, Given(settings.fixed.p))]
    return PredictorSpec(fits)


def _as_is(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    """Train under the rule `fixed`, which here samples the masks of the network's own dropout."""
    fits = yield [FitSpec(seed, "fixed")]
    return PredictorSpec(fits)


def _ensemble(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    fits = yield [FitSpec(seed, replica=replica) for replica in range(settings.ensemble.size)]
    return PredictorSpec(fits)


NONE = Method("no dropout", "control", _none, "off", acts=True, in_paper=True)
NONE_SLOW = Method("no dropout, at a tenth of train.lr", "control", _none_slow, "off")
FIXED = Method(
    "one given rate, fixed.p", "control", _fixed, "fixed", ("fixed",), acts=True, in_paper=True
)
LATE = Method("no dropout at first, and then fixed.p", "control", _late, "late", ("fixed",))
ENSEMBLE = Method("several networks without dropout", "control", _ensemble, "off", ("ensemble",))
AS_IS = Method("your network, with its own dropout", "reference", _as_is, "fixed", as_is=True)
USER_METHOD = Method(
    "your own layer or rate rule: FILE.py:CLASS, or FILE.py:CLASS@search",
    "reference",
    _fixed,
    "fixed",
    ("fixed",),
)
