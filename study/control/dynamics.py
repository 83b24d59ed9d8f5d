"""A learned model of what an action does: the change of the observation, and the reward."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from datamodules.core.seeding import Member
from datamodules.core.splits import Fixed
from datamodules.tables.datamodule import TableDataModule
from datamodules.tables.table import Table
from study.core.records import Inference, Scores
from study.core.specs import Setup, Training
from study.dropout.maths import Masks
from study.training.checks import History
from study.training.fitting import fit_stack
from study.training.scoring import Tester

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Transitions:
    causes: Array
    """(transitions, observation and action)"""
    effects: Array
    """(transitions, change of the observation and reward)"""

    def __add__(self, other: Self) -> "Transitions":
        causes, effects = (self.causes, other.causes), (self.effects, other.effects)
        return Transitions(np.vstack(causes), np.vstack(effects))


class Dynamics:
    """Trained anew on all transitions so far, so N in the loss grows with each episode.

    Each effect of a transition is one row of a table, marked by a one-hot column. One network with
    one set of rates thus predicts them all. A tenth of the transitions validate.
    """

    def __init__(
        self, setup: Setup, training: Training, seen: Transitions, rates: list[float]
    ) -> None:
        self._setup, self._training = setup, training
        self._masks: Masks = "off" if training.learning == "off" else "bernoulli"
        member = Member(training.seed)
        order = np.random.default_rng(member.seed_for("split")).permutation(len(seen.causes))
        self._seen = Transitions(seen.causes[order], seen.effects[order])
        self._validating = max(1, len(order) // 10)
        effects = self._seen.effects[: -self._validating]
        self._mean, self._scale = effects.mean(0), effects.std(0) + 1e-12

        self._course = History(member, rates, int(setup.settings.train.steps))
        on_table = self._with_test(Transitions(seen.causes[:0], seen.effects[:0]))
        (self.fit,) = fit_stack(on_table, training.learning, [self._course])
        if self.fit.status == "ok":
            self._tester = Tester(on_table, False, [self._course])

    @torch.no_grad()
    def sample(self, causes: Array) -> Array:
        """The expected effects, under a new dropout mask for each row."""
        data, (stack,) = self._tester.data, self._tester.stacks
        assert isinstance(data, TableDataModule)
        assert data.target_scaler
        x = data.encoder(torch.from_numpy(self._rows(causes))[None])
        means = stack(x.to(self._tester.device), self._masks)[:, 0].cpu()
        standardised = means * data.target_scaler.scale + data.target_scaler.mean
        return np.asarray(standardised.numpy().reshape(len(causes), -1) * self._scale + self._mean)

    def score(self, unseen: Transitions) -> dict[Inference, Scores]:
        """In standard deviations of each effect."""
        return Tester(self._with_test(unseen), False, [self._course]).score(self._training)

    def _with_test(self, unseen: Transitions) -> Setup:
        both, effects = self._seen + unseen, len(self._mean)
        targets = ((both.effects - self._mean) / self._scale).ravel()
        split = Fixed(self._validating * effects, len(unseen.causes) * effects)
        return replace(self._setup, dataset=Table(self._rows(both.causes), targets, split=split))

    def _rows(self, causes: Array) -> Array:
        effects = len(self._mean)
        marks = np.tile(np.eye(effects), (len(causes), 1))
        return np.hstack([causes.repeat(effects, axis=0), marks])
