"""Validation checks: they keep each member's best weights and decide who leaves the stack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from lightning.pytorch import Callback, Trainer

from datamodules.core.seeding import Member
from study.core.records import Check, Status
from study.core.specs import Pruner
from study.models.stack import State
from study.training.module import StackModule
from study.training.predictor import Network


@dataclass
class History:
    """One member's way through training."""

    member: Member
    start_rates: list[float]
    last_step: int
    pruner: Pruner | None = None
    status: Status = "ok"
    checks: list[Check] = field(default_factory=list)
    kept: int | None = None
    state: State = field(default_factory=dict)

    @property
    def ended(self) -> bool:
        return self.status != "ok" or any(check.step == self.last_step for check in self.checks)

    def improves(self, check: Check) -> bool:
        """The NLL breaks ties. Without validation rows, the latest weights are the ones to keep."""
        if self.kept is None or check.nll is None:
            return True
        best = self.checks[self.kept]
        return (check.loss, check.nll) < (best.loss, best.nll)

    @property
    def network(self) -> Network:
        return self.member, self.start_rates, self.state


class Checks(Callback):
    def __init__(self, courses: Sequence[History], module: StackModule) -> None:
        self.courses = courses
        self.module = module
        self._parameters = [name for name, _ in module.stack.named_parameters()]
        steps, count = module.data.loading.steps, module.settings.validation.checks
        self.due = {math.ceil(steps * (check + 1) / count) for check in range(count)}
        self.due |= {course.last_step for course in courses}

    def on_train_batch_end(self, trainer: Trainer, *_: object, **__: object) -> None:
        module = self.module
        if module.steps_done not in self.due:
            return
        losses: Sequence[tuple[float | None, float | None]] = [(None, None)] * len(module.active)
        if not module.data.loading.refit:
            losses = module.validate()
        checks = [
            Check(step=module.steps_done, nll=nll, rates=rates, other_loss=other)
            for (nll, other), rates in zip(losses, module.stack.rates().tolist(), strict=True)
        ]
        staying = [
            position
            for position, index in enumerate(module.active)
            if self._goes_on(self.courses[index], position, checks[position])
        ]
        if not staying:
            trainer.should_stop = True
        elif len(staying) < len(module.active):
            module.keep(staying)

    def _goes_on(self, course: History, position: int, check: Check) -> bool:
        state, loss = self.module.stack.snapshot(position), check.loss
        # A buffer may hold infinities on purpose, as an attention mask does.
        finite = all(state[name].isfinite().all() for name in self._parameters)
        if not (finite and math.isfinite((check.nll or 0.0) + (loss or 0.0))):
            course.status = "diverged"
        elif course.improves(check):
            course.kept, course.state = len(course.checks), state
        course.checks.append(check)
        if (
            not course.ended
            and course.pruner
            and loss is not None
            and course.pruner(check.step, loss)
        ):
            course.status = "pruned"
        return not course.ended
