"""The plain results of training: what a job returns and what a record holds."""

import math
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Inference = Literal["mc", "mean"]
Status = Literal["ok", "pruned", "diverged", "failed"]

RETAINED_SHARES = tuple(step / 10 for step in range(1, 11))


class Plain(BaseModel):
    """Immutable data that survives JSON, NaN included."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class Reliability(Plain):
    """Observed against expected frequency, bin by bin. An empty bin has a count of 0."""

    expected: list[float]
    observed: list[float]
    counts: list[int]

    @property
    def rmse(self) -> float:
        bins = zip(self.expected, self.observed, self.counts, strict=True)
        gaps = [(expected - observed) ** 2 for expected, observed, count in bins if count]
        return math.sqrt(sum(gaps) / len(gaps))


class Example(Plain):
    """One test frame, with its truth, prediction and maps of uncertainty."""

    pictures: dict[str, str]
    """As `study.pictures` encodes them."""
    peaks: dict[str, float]
    """For each map of uncertainty, the nats that its brightest value stands for."""


class Scores(Plain):
    """One model on the test set, under one kind of inference."""

    metrics: dict[str, float]
    reliability: Reliability
    retention: list[float]
    """The RMSE or error rate at each of `RETAINED_SHARES`."""
    class_iou: list[float] = Field(default_factory=list)
    """NaN for a class that was neither present nor predicted."""
    examples: list[Example] = Field(default_factory=list)


class Check(Plain):
    """One validation check. A refit has no validation rows, and so no NLL."""

    step: int
    nll: float | None
    rates: list[float]
    other_loss: float | None = None
    """The study's metric if that is not the NLL, negated where higher is better."""

    @property
    def loss(self) -> float | None:
        """What the checkpoint and the search minimise."""
        return self.nll if self.other_loss is None else self.other_loss


class Fit(Plain):
    """The course of one network's training."""

    status: Status
    start_rates: list[float]
    checks: list[Check]
    kept: int | None
    """Which check's weights were kept."""
    seconds: float
    """This network's share of its stack's time."""
    stack: float
    """The mean size of the stack while this network was in it."""

    @property
    def steps(self) -> int:
        return self.checks[-1].step if self.checks else 0

    @property
    def best(self) -> Check:
        assert self.kept is not None, "this network diverged before its first check"
        return self.checks[self.kept]


class Episode(Plain):
    """One episode of an agent."""

    reward: float
    random_reward: float
    """Of a random policy from the same start."""
    epistemic: float


class Outcome(Plain):
    """The result of one model's training: one network, or an ensemble's several."""

    status: Status
    layers: list[str]
    fits: list[Fit]
    scores: dict[Inference, Scores]
    """Empty for a model that cannot be its method's answer."""
    episodes: list[Episode] = Field(default_factory=list)
    """For an agent, one for each check of its one fit."""
    started: float
    ended: float
    device: str
    error: str | None = None
    lost_seconds: float = 0.0
    """The time spent before a crash, which leaves no fits."""
    model: dict[str, bytes] = Field(default_factory=dict, exclude=True, repr=False)
    """The files of a model to keep, on their way to the study folder. No record holds them."""

    @property
    def seconds(self) -> float:
        return self.lost_seconds + sum(fit.seconds for fit in self.fits)

    @property
    def steps(self) -> int:
        return sum(fit.steps for fit in self.fits)

    @property
    def validation_nll(self) -> float | None:
        """At the first network's kept check, if it has one."""
        return self.fits[0].best.nll if self.fits and self.fits[0].kept is not None else None

    @property
    def validation_loss(self) -> float | None:
        return None if self.validation_nll is None else self.fits[0].best.loss
