"""One Optuna trial as plain data.

Optuna keeps no sampler state, so a resumed study would repeat its first trials. Here each trial
rebuilds the study from the trials before it and seeds a sampler by its own number. A search is then
the same whether or not it was interrupted, and wherever its trials run.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

from datamodules.core.seeding import Member
from study.core.records import Fit, Status
from study.core.specs import Pruner

if TYPE_CHECKING:
    import optuna


class Space(NamedTuple):
    low: float
    high: float
    first: float
    layerwise: bool
    startup: int
    warmup_steps: int | None
    """None turns pruning off."""

    @property
    def least(self) -> float:
        """A logarithmic range cannot hold 0. It ends a little below this, where a layer's is 0."""
        return min(0.0001, self.high / 10)


class PastTrial(NamedTuple):
    status: Status
    rates: list[float]
    curve: dict[int, float]

    @classmethod
    def of(cls, fit: Fit) -> Self:
        curve = {check.step: check.loss for check in fit.checks if check.loss is not None}
        return cls(fit.status, fit.start_rates, curve)


@dataclass(frozen=True)
class Trial:
    seed: int
    space: Space
    history: tuple[PastTrial, ...]

    def describe(self) -> object:
        """The trials before it follow from the same settings, unless one of them crashed."""
        crashed = [number for number, past in enumerate(self.history) if past.status == "failed"]
        return {"tpe": self.space._asdict(), "trial": len(self.history), "crashed": crashed}

    def start(self, layers: Sequence[str]) -> tuple[list[float], Pruner | None]:
        """Ask TPE for the next rates. The pruner reports to that same live trial."""
        names = list(layers) if self.space.layerwise else ["p"]
        trial = self._ask(names)
        rates = [trial.params[name] for name in names] * (len(layers) // len(names))
        if self.space.layerwise and not self.space.low:
            rates = [p if p >= self.space.least else 0.0 for p in rates]

        def pruner(step: int, loss: float) -> bool:
            trial.report(loss, step)
            return trial.should_prune()

        return rates, None if self.space.warmup_steps is None else pruner

    def _ask(self, names: Sequence[str]) -> "optuna.Trial":
        import optuna  # Only the machine that trains needs it.
        from optuna.trial import TrialState, create_trial

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        space = self.space
        low, zero = space.low or space.least / 3, space.least / 2
        rate = optuna.distributions.FloatDistribution(low, space.high, log=True)
        distributions: dict[str, optuna.distributions.BaseDistribution] = dict.fromkeys(names, rate)
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=space.startup,
                multivariate=True,
                seed=Member(self.seed).seed_for(f"trial {len(self.history)}") % 2**32,
            )
        pruner = optuna.pruners.MedianPruner(space.startup, space.warmup_steps or 0)
        study = optuna.create_study(direction="minimize", sampler=sampler, pruner=pruner)
        for past in self.history:
            if past.status == "failed":  # A crash says nothing about the rates.
                continue
            diverged = past.status == "diverged"
            past_trial = create_trial(
                state=TrialState.PRUNED if past.status == "pruned" else TrialState.COMPLETE,
                value=math.inf if diverged else min(past.curve.values()),
                params={
                    name: max(p or zero, low) for name, p in zip(names, past.rates, strict=False)
                },
                distributions=distributions,
                intermediate_values={} if diverged else past.curve,
            )
            study.add_trial(past_trial)
        return study.ask(distributions)
