"""One Optuna trial as plain data.

Optuna keeps no sampler state, so a resumed study would repeat its first trials. Here each trial
rebuilds the study from the trials before it and seeds a sampler by its own number. A search is then
the same whether or not it was interrupted, and wherever its trials run.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from datamodules.core.seeding import Member
from study.config.tuning import is_range
from study.core.records import Fit, Status
from study.core.specs import Pruner, Rates

if TYPE_CHECKING:  # Only the machine that trains needs Optuna.
    import optuna
    from optuna.distributions import BaseDistribution


class Space(NamedTuple):
    """The range of a search's rates, and its options. The fields' names are part of each key."""

    low: float
    high: float
    first: float
    layerwise: bool
    startup: int
    warmup_steps: int | None
    """The steps before a trial may be pruned, or None for no pruning."""

    @property
    def least(self) -> float:
        """The smallest rate that a search by layer does not round down to 0."""
        return min(0.0001, self.high / 10)

    @property
    def start(self) -> float:
        """The lower end of the logarithmic range, which for `low=0` is a little below `least`."""
        return self.low or self.least / 3


class PastTrial(NamedTuple):
    """What Optuna needs to know of a finished trial. `curve` is the validation loss by step."""

    status: Status
    rates: list[float]
    curve: dict[int, float]
    settings: Mapping[str, Any] = {}

    @classmethod
    def of(cls, fit: Fit, settings: Mapping[str, Any] = {}) -> Self:
        curve = {check.step: check.loss for check in fit.checks if check.loss is not None}
        return cls(fit.status, fit.start_rates, curve, settings)


@dataclass(frozen=True)
class Trial:
    """The `Rates` of one trial, which Optuna draws along with a value for each key of `tune`."""

    seed: int
    space: Space
    history: tuple[PastTrial, ...] = ()
    sampler: Literal["tpe", "gp"] = "tpe"
    tune: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    grid: Sequence[float] = ()
    """Rates to choose among, in place of the space's range."""
    given: Rates | None = None
    """Rates that are not searched at all."""

    def describe(self) -> object:
        """Return what determines the draw. That determines earlier trials too, but for crashes."""
        crashed = [number for number, past in enumerate(self.history) if past.status == "failed"]
        place = {self.sampler: self.space._asdict(), "trial": len(self.history), "crashed": crashed}
        if not self.tune:
            return place
        others = {"grid": list(self.grid), "given": self.given and self.given.describe()}
        return place | others | {"tune": dict(self.tune), "first": dict(self.history[0].settings)}

    def settings(self) -> dict[str, Any]:
        """Return the drawn value for each key of `tune`."""
        return {
            key: self._drawn[key] if is_range(values) else values[self._drawn[key]]
            for key, values in self.tune.items()
        }

    def start(self, layers: Sequence[str]) -> tuple[list[float], Pruner | None]:
        """Return the drawn rate for each layer, and the pruner if trials are pruned."""
        pruner = None if self.space.warmup_steps is None else self._pruner()
        if self.given:
            return self.given.start(layers)[0], pruner
        if self.tune:
            drawn = [self._drawn[name] for name in self._rate_names]
        else:  # Each trial before it may have crashed, and so not have shown the layers.
            drawn = list(self._ask(layers if self.space.layerwise else ["p"]).values())
        if self.space.layerwise and not self.space.low:
            drawn = [p if p >= self.space.least else 0.0 for p in drawn]
        return drawn * (len(layers) // len(drawn)), pruner

    @cached_property
    def _drawn(self) -> dict[str, Any]:
        """The one draw under `tune`. It precedes the network, so earlier trials tell its depth."""
        return self._ask(self._rate_names)

    @property
    def _rate_names(self) -> list[str]:
        depth = max(len(past.rates) for past in self.history) if self.space.layerwise else 1
        return [] if self.given else [f"p{layer}" for layer in range(depth or 1)]

    def _ask(self, rate_names: Sequence[str]) -> dict[str, Any]:
        """Rebuild Optuna's study from the earlier trials, and return its next parameters."""
        import optuna

        seed = Member(self.seed).seed_for(f"trial {len(self.history)}") % 2**32
        options: dict[str, Any] = {"n_startup_trials": self.space.startup, "seed": seed}
        distributions = self._distributions(rate_names)
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            if self.sampler == "gp":
                # This sampler ignores pruned trials, and would try one poor rate again and again.
                study = _study(sampler=optuna.samplers.GPSampler(**options))
                history = [
                    past._replace(status="ok") if past.status == "pruned" else past
                    for past in self.history
                ]
            else:
                study = _study(sampler=optuna.samplers.TPESampler(multivariate=True, **options))
                history = list(self.history)
            for past in history:
                _add(study, past, self._params(past, rate_names), distributions)
            return study.ask(distributions).params

    def _pruner(self) -> Pruner:
        import optuna

        rule = optuna.pruners.MedianPruner(self.space.startup, self.space.warmup_steps or 0)
        study = _study(sampler=optuna.samplers.RandomSampler(), pruner=rule)
        for past in self.history:
            _add(study, past, {}, {})
        trial = study.ask()

        def pruner(step: int, loss: float) -> bool:
            trial.report(loss, step)
            return trial.should_prune()

        return pruner

    def _distributions(self, rate_names: Sequence[str]) -> dict[str, "BaseDistribution"]:
        from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

        def of_key(values: Sequence[Any]) -> "BaseDistribution":
            if not is_range(values):
                return CategoricalDistribution(range(len(values)))
            kind = IntDistribution if isinstance(values[0], int) else FloatDistribution
            return kind(min(values), max(values), log=min(values) > 0)

        rate = of_key([self.space.start, self.space.high])
        rates = dict.fromkeys(rate_names, CategoricalDistribution(self.grid) if self.grid else rate)
        return rates | {key: of_key(values) for key, values in self.tune.items()}

    def _params(self, past: PastTrial, rate_names: Sequence[str]) -> dict[str, Any]:
        """Return an earlier trial's rates and settings as parameters in Optuna's ranges."""
        space = self.space
        in_range = (p if self.grid else max(p or space.least / 2, space.start) for p in past.rates)
        return dict(zip(rate_names, in_range, strict=False)) | {
            key: past.settings[key] if is_range(values) else values.index(past.settings[key])
            for key, values in self.tune.items()
        }


def _study(**parts: Any) -> "optuna.Study":
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(direction="minimize", **parts)


def _add(
    study: "optuna.Study",
    past: PastTrial,
    params: dict[str, Any],
    distributions: dict[str, "BaseDistribution"],
) -> None:
    from optuna.trial import TrialState, create_trial

    if past.status == "failed":  # A crash says nothing about the rates.
        return
    diverged = past.status == "diverged"
    trial = create_trial(
        state=TrialState.PRUNED if past.status == "pruned" else TrialState.COMPLETE,
        value=math.inf if diverged else min(past.curve.values()),
        params=params,
        distributions=distributions,
        intermediate_values={} if diverged else past.curve,
    )
    study.add_trial(trial)
