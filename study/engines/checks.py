"""Validates a network during training, saves its best weights, and decides when training ends.

Both engines use it. The result of one validation is recorded as a `Check`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.core.datamodule import Batch
from datamodules.core.seeding import Member
from study.core.records import Check, Status
from study.core.specs import NetworkSpec, Pruner
from study.dropout.maths import Masks
from study.engines.sampling import Evaluator
from study.likelihoods import likelihood_for
from study.metrics import METRICS
from study.metrics.scorer import scorer_for

State = dict[str, Tensor]
OnStep = Callable[[int], None]
"""A function that is given the number of steps done so far, and may raise to stop training."""


class Losses(NamedTuple):
    """What one validation measures. The fields are those of `Check`, in the target's units."""

    nll: float | None
    other_loss: float | None = None
    nll_off: float | None = None


@dataclass
class History:
    """One network's validations so far, and its best weights."""

    member: Member
    start_rates: list[float]
    last_step: int
    pruner: Pruner | None = None
    tolerance: float = 0.0
    """The share by which a later validation may be worse than the best, and still be saved."""
    status: Status = "ok"
    checks: list[Check] = field(default_factory=list)
    kept: int | None = None
    state: State = field(default_factory=dict)
    earlier_seconds: float = 0.0
    """The time that a resumed training had taken before its interruption."""
    first_rates: list[float] | None = None
    """The rates of the first step, where a user's rule has set them."""
    frozen_layers: list[int] = field(default_factory=list)
    """Under a rule that moves rates, the indices of the layers whose rates cannot move."""
    further_passes: int = 0
    """The examples that went through the network outside training steps and validations."""
    bfloat16: bool = False
    """Whether it trained in mixed precision."""
    bfloat16_fault: str | None = None
    """What went wrong in bfloat16, if it trained in float32 for that reason."""
    nan_untrained: bool = False
    """Whether it diverged on inputs for which even the untrained network gives NaN."""
    loss_sum: Tensor | float = 0.0
    loss_steps: int = 0
    """The steps in `loss_sum`, which stays on its device so that no step waits for a GPU."""

    @property
    def ended(self) -> bool:
        """Whether the training has diverged, been pruned, or had its last validation."""
        return self.status != "ok" or any(check.step == self.last_step for check in self.checks)

    def add_loss(self, total: Tensor, steps: int = 1) -> None:
        """Add the summed training loss of some steps to what the next validation records."""
        self.loss_sum, self.loss_steps = self.loss_sum + total, self.loss_steps + steps

    def add(
        self, step: int, losses: Losses, rates: list[float], state: State, finite: bool
    ) -> None:
        """Record a validation, keep the weights if they are the best, and ask any pruner."""
        mean = float(self.loss_sum) / self.loss_steps if self.loss_steps else None
        check = Check(step=step, rates=rates, training_loss=mean, **losses._asdict())
        self.loss_sum, self.loss_steps = 0.0, 0
        measured = [loss for loss in (check.nll, check.other_loss) if loss is not None]
        if not (finite and all(map(math.isfinite, measured))):
            self.status = "diverged"
        elif self._improves(check):
            self.kept = len(self.checks)
            self.state = {name: values.clone() for name, values in state.items()}
        self.checks.append(check)
        if self.pruner and not self.ended and check.loss is not None:
            self.status = "pruned" if self.pruner(step, check.loss) else "ok"

    def _improves(self, check: Check) -> bool:
        """Return whether this validation's weights should replace the saved ones.

        They do if it is the best so far, with the NLL to break ties, or within the tolerance of
        the best. Without validation rows, the latest weights count as the best.
        """
        if self.kept is None or check.loss is None:
            return True
        if self.tolerance > 0:
            lowest = min(each.loss for each in self.checks if each.loss is not None)
            return check.loss <= lowest + self.tolerance * abs(lowest)
        best = self.checks[self.kept]
        return (check.loss, check.nll) < (best.loss, best.nll)


def validation_steps(spec: NetworkSpec, histories: Sequence[History]) -> set[int]:
    """Return the steps after which to validate: evenly spaced ones, and each network's last."""
    steps, count = int(spec.settings.train.steps), spec.settings.validation.checks
    due = {math.ceil(steps * (check + 1) / count) for check in range(count)}
    return due | {history.last_step for history in histories}


@torch.no_grad()
def validate(
    evaluator: Evaluator,
    batches: Iterable[Batch],
    spec: NetworkSpec,
    rule: str,
    scales: list[float],
) -> list[Losses]:
    """Return the losses of each member of a stack. The masks are the same at each call.

    Args:
        evaluator: The network, or the stack of networks, to validate.
        batches: The validation batches.
        spec: The description of the network, whose settings name the metric and the inference.
        rule: The rate rule. Under `off`, no masks are sampled.
        scales: For each member, one standardised unit of the target in the target's own units.
    """
    if rule == "off" or spec.settings.inference != "mc":
        return _losses(evaluator, batches, spec, "off", scales)
    if not spec.settings.validation.dropout_off:
        return _losses(evaluator, batches, spec, "bernoulli", scales)
    batches = list(batches)
    sampled = _losses(evaluator, batches, spec, "bernoulli", scales)
    plain = _losses(evaluator, batches, spec, "off", scales)
    return [losses._replace(nll_off=off.nll) for losses, off in zip(sampled, plain, strict=True)]


def _losses(
    evaluator: Evaluator,
    batches: Iterable[Batch],
    spec: NetworkSpec,
    masks: Masks,
    scales: list[float],
) -> list[Losses]:
    settings, likelihood, members = spec.settings, likelihood_for(spec), len(scales)
    count = 1 if masks == "off" else int(settings.validation.samples)
    metric, classes = settings.metric, len(spec.info.classes)
    scorers = [scorer_for(metric, classes, scale) for scale in scales if metric != "nll"]
    # The sums stay where their terms are, so that no batch waits for a GPU.
    total = torch.zeros(members, dtype=torch.float64, device=evaluator.device)
    points: Tensor | int = 0
    with evaluator.network.noise_for("validation masks"):
        for x, y in evaluator.batches(batches):
            samples: Iterable[Tensor] = evaluator.samples(evaluator.on_device(x), masks, count)
            if scorers and members > 1:
                samples = list(samples)
            prediction = likelihood.combine(samples)
            total += prediction.nll(evaluator.on_device(y)).reshape(members, -1).sum(1)
            points = points + likelihood.labelled(y)
            for place, scorer in enumerate(scorers):
                if members > 1:
                    prediction = likelihood.combine(each.chunk(members)[place] for each in samples)
                scorer.update(*prediction.points(y.chunk(members)[place]))
    nlls = total.cpu() / (int(points) / members) + torch.tensor(scales, dtype=torch.float64).log()
    losses = [METRICS[metric].sign * (scorer.compute() or 0.0) for scorer in scorers]
    return [Losses(*pair) for pair in zip_longest(nlls.tolist(), losses)]
