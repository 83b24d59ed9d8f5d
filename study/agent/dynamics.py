"""A learned model of what an action does: the change of the observation, and the reward."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from datamodules.core.datamodule import evenly_spaced
from datamodules.core.seeding import Member
from datamodules.core.splits import Fixed
from datamodules.tables.table import Table
from study.core.records import Fit, Inference, Scores
from study.core.specs import FitSpec, Setup
from study.engines import fitting
from study.engines.checks import OnStep, State
from study.metrics.evaluation import evaluate
from study.saved_models.predictor import Predictor, describe_model

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Transitions:
    """Steps that were taken in an environment."""

    causes: Array
    """The observation and then the action, (transitions, values)."""
    effects: Array
    """The change of the observation and then the reward, (transitions, values)."""

    def __add__(self, other: Self) -> "Transitions":
        causes, effects = (self.causes, other.causes), (self.effects, other.effects)
        return Transitions(np.vstack(causes), np.vstack(effects))

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Transitions":
        return Transitions(self.causes[rows], self.effects[rows])

    def thinned(self, count: int | None) -> "Transitions":
        """Return at most `count` evenly spaced transitions, or all of them for None."""
        return self[evenly_spaced(np.arange(len(self.causes)), count)] if count else self


class Dynamics:
    """An MLP that predicts an action's effects from the observation and the action.

    It is trained anew on all transitions so far, so N in the loss grows with each episode.
    Each effect of a transition is one row of a table, marked by a one-hot column. One network with
    one set of rates thus predicts them all. A tenth of the transitions validate.
    """

    def __init__(self, setup: Setup, spec: FitSpec, seen: Transitions) -> None:
        self._spec, self._member = spec, Member(spec.seed)
        order = np.random.default_rng(self._member.seed_for("split")).permutation(len(seen.causes))
        self._seen = seen[order]
        self._validating = max(1, len(order) // 10)
        effects = self._seen.effects[: -self._validating]
        self._mean, self._scale = effects.mean(0), effects.std(0) + 1e-12
        self._table = self._with_test(seen[:0])
        self._network = replace(setup.network, info=self._table.info)
        self._data = self._table.datamodule(self._member, self._network.loading())

    def fit(self, on_step: OnStep | None = None) -> tuple[Fit, State]:
        """Train the model on the engine that any table with these settings would get."""
        return fitting.fit(Setup(self._table, self._network), [self._spec], on_step=on_step)[0]

    def load(self, weights: State) -> None:
        """Load weights that are named as in a saved model, which begins each name with `0/`."""
        card = describe_model(self._network, [self._spec], self._data)
        self._predictor = Predictor(self._network, card, weights)

    @torch.no_grad()
    def sample(self, causes: Array) -> Array:
        """Return the expected effects, under a new dropout mask for each row."""
        ((network, masks),) = self._predictor.networks
        scaler = self._data.target_scaler
        assert scaler
        x = self._data.encoder(torch.from_numpy(self._rows(causes))[None])[0]
        standardised = network(x.to(self._predictor.device), masks)[:, 0].cpu()
        means = standardised * scaler.scale + scaler.mean
        return np.asarray(means.numpy().reshape(len(causes), -1) * self._scale + self._mean)

    def score(self, unseen: Transitions) -> dict[Inference, Scores]:
        """Score the model on new transitions, in standard deviations of each effect."""
        table = self._with_test(unseen)
        data = table.datamodule(self._member, self._network.loading())
        return evaluate(self._predictor, table.test_set(data))

    def probe(self, probes: Transitions) -> dict[str, float]:
        """Measure the model's error and uncertainties on fixed transitions.

        The unit is the variance of their own effects, which stays the same as the agent learns.
        """
        x = self._data.encoder(torch.from_numpy(self._rows(probes.causes))[None])[0]
        with self._predictor.predicting("mc") as predict:
            found = predict(x)
        parts = found.guess, found.epistemic, found.aleatoric
        mean, epistemic, aleatoric = (
            part.cpu().view(probes.effects.shape).numpy() for part in parts
        )
        (scale,), centre = self._data.target_scales, self._data.target_centre
        error = (mean * scale + centre) * self._scale + self._mean - probes.effects
        variances = probes.effects.var(0) + 1e-24
        unit = (scale * self._scale) ** 2 / variances
        return {
            "probe_epistemic": (epistemic * unit).mean(),
            "probe_aleatoric": (aleatoric * unit).mean(),
            "probe_error": (error**2 / variances).mean(),
        }

    def _with_test(self, unseen: Transitions) -> Table:
        both, effects = self._seen + unseen, len(self._mean)
        targets = ((both.effects - self._mean) / self._scale).ravel()
        split = Fixed(self._validating * effects, len(unseen.causes) * effects)
        return Table(self._rows(both.causes), targets, split=split)

    def _rows(self, causes: Array) -> Array:
        effects = len(self._mean)
        marks = np.tile(np.eye(effects), (len(causes), 1))
        return np.hstack([causes.repeat(effects, axis=0), marks])
