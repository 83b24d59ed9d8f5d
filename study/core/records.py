"""Finished fits and evaluations: what a job returns, and what the study folder records."""

import math
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Inference = Literal["mc", "mean"]
Status = Literal["ok", "pruned", "diverged", "failed"]
Metrics = dict[Inference, dict[str, float]]

FORMAT = 3
"""The version of the study folder's and saved models' format. See docs/study-folder.md."""
INFERENCES: tuple[Inference, ...] = ("mc", "mean")
RETAINED_SHARES = tuple(step / 10 for step in range(1, 11))
_HALF_WEIGHT_COUNT = 100
"""A bin with this many points weighs half as much in the calibration RMSE as a very large one."""


class FrozenModel(BaseModel):
    """Immutable data that survives JSON, NaN included."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class Reliability(FrozenModel):
    """A reliability curve: observed against expected frequency by bin. Empty bins count 0."""

    expected: list[float]
    observed: list[float]
    counts: list[int]

    @property
    def rmse(self) -> float:
        """The root mean square gap between the two frequencies, without what chance explains.

        A calibrated predictor's squared gap is on average the binomial variance of its bin, so
        that is subtracted. What is left has a variance that falls with the square of the bin's
        count, and the weights follow that: a bin of a few points counts for almost nothing. Large
        bins all weigh the same, so with many points this is the plain RMSE over the bins.
        """
        total = weights = 0.0
        for expected, observed, count in zip(
            self.expected, self.observed, self.counts, strict=True
        ):
            if count:
                weight = count**2 / (count**2 + _HALF_WEIGHT_COUNT**2)
                chance = expected * (1 - expected) / count
                total += weight * ((expected - observed) ** 2 - chance)
                weights += weight
        if total < 0:
            return 0.0
        return math.sqrt(total / weights)


class Example(FrozenModel):
    """One test frame, with its truth, prediction and maps of uncertainty."""

    pictures: dict[str, str]
    """The pictures by name, as `study.core.pictures` encodes them."""
    peaks: dict[str, float]
    """The nats that the brightest value stands for, in each map of uncertainty."""


class Scores(FrozenModel):
    """The scores of one predictor on the test set, under one kind of inference."""

    metrics: dict[str, float]
    reliability: Reliability
    retention: list[float]
    """The RMSE or error rate at each of `RETAINED_SHARES`."""
    class_iou: list[float] = Field(default_factory=list)
    """Each class's IoU, which is NaN if the class was neither present nor predicted."""
    examples: list[Example] = Field(default_factory=list)


class Check(FrozenModel):
    """The result of one validation during training. A refit has no validation rows, nor an NLL."""

    step: int
    nll: float | None
    rates: list[float]
    other_loss: float | None = None
    """The study's metric if that is not the NLL, negated where higher is better."""
    training_loss: float | None = None
    """The mean training loss since the previous validation, without the KL term."""
    nll_off: float | None = None
    """The NLL with dropout off, if masks were sampled and `validation.dropout_off` is set."""

    @property
    def loss(self) -> float | None:
        """The study's metric, with the sign at which lower is better."""
        return self.nll if self.other_loss is None else self.other_loss


class Episode(FrozenModel):
    """One episode of an agent."""

    reward: float
    random_reward: float
    """The reward of a random policy from the same start."""
    epistemic: float
    """The model's epistemic variance on this episode, standardised by all earlier transitions."""
    probe_epistemic: float | None = None
    probe_aleatoric: float | None = None
    probe_error: float | None = None
    """The mean squared error on the probes. Like the two variances, it is relative to theirs."""


class Record(FrozenModel):
    """What every finished piece of work records: its key, its outcome and its cost."""

    key: str = ""
    status: Status = "ok"
    seconds: float = 0.0
    """The time that its method is charged, such as its share of a stack's time."""
    passes: int | None = None
    """The compute, in examples through the network. A forward pass counts 1, a backward one 2."""
    started: float = 0.0
    ended: float = 0.0
    error: str | None = None
    files: dict[str, bytes] = Field(default_factory=dict, exclude=True, repr=False)
    """A checkpoint, a saved model or predictions on their way to the study folder, by path."""


class Fit(Record):
    """The record of one training, which a method is sent for each `FitSpec` that it yields.

    A method mostly reads `status`, `validation_loss`, `start_rates` and `best`. The record of an
    estimator, or of a training that crashed, has neither layers nor validations.
    """

    layers: list[str] = Field(default_factory=list)
    """The name of each layer that has a rate of its own, in the order of all lists of rates."""
    start_rates: list[float] = Field(default_factory=list)
    """The rates that its rule was given."""
    frozen_layers: list[int] = Field(default_factory=list)
    """Under a rule that moves rates, the indices in `layers` of those that a user has frozen."""
    scheduled_start: list[float] | None = None
    """Under a scheduled rule, the rates of the first step, which may be others."""
    tuned: dict[str, Any] = Field(default_factory=dict)
    """The settings that a search drew for it."""
    checks: list[Check] = Field(default_factory=list)
    kept: int | None = None
    """The index in `checks` of the validation whose weights were saved."""
    episodes: list[Episode] = Field(default_factory=list)
    """An agent's episodes, one for each entry of `checks`."""
    stack: float = 1.0
    """The mean size of the stack while this network was in it."""
    device: str = ""
    engine: str = ""
    fallback: str | None = None
    """Why a faster engine or precision did not run it."""
    nan_untrained: bool = False
    """Whether it diverged on inputs for which even the untrained network gives NaN."""

    @property
    def diverged_in_bfloat16(self) -> bool:
        """Whether it must train again, since an earlier release did not try it in float32."""
        return self.status == "diverged" and self.device.endswith("bfloat16)")

    @property
    def steps(self) -> int:
        """The number of steps that it took."""
        return self.checks[-1].step if self.checks else 0

    @property
    def rate_path(self) -> list[tuple[int, list[float]]]:
        """Pairs of a step and each layer's rate, at the start and at each validation."""
        first = self.scheduled_start or self.start_rates
        return [(0, first), *((check.step, check.rates) for check in self.checks)]

    @property
    def best(self) -> Check:
        """The validation whose weights were saved."""
        assert self.kept is not None, "this training saved no weights"
        return self.checks[self.kept]

    @property
    def validation_nll(self) -> float | None:
        """The validation NLL of the saved weights, if there are any."""
        return None if self.kept is None else self.best.nll

    @property
    def validation_loss(self) -> float | None:
        """The study's metric for the saved weights, with the sign at which lower is better."""
        return None if self.kept is None else self.best.loss


class Evaluation(Record):
    """The record of one predictor's scores on the test set."""

    fits: list[str] = Field(default_factory=list)
    """The keys of the trainings that it combines, in the order of its saved model's networks."""
    scores: dict[Inference, Scores] = Field(default_factory=dict)
    shifted: list[Metrics] = Field(default_factory=list)
    """The metrics at each severity of a shift. Such an evaluation has no `scores`."""
    known_metrics: list[str] = Field(default_factory=list)
    """All metrics that existed when it was made, so that a newer one is noticed and computed."""
