"""Validation checks: they keep each member's best weights and decide who leaves the stack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from lightning.pytorch import Callback, Trainer

from datamodules.seeding import Member
from study.models.stack import State
from study.outcomes import Check, Status
from study.recipes import Pruner
from study.training.module import StackModule


@dataclass
class Course:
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

    def improves(self, nll: float | None) -> bool:
        """Without validation rows, the latest weights are the ones to keep."""
        best = None if self.kept is None else self.checks[self.kept].nll
        return nll is None or best is None or nll < best


class Checks(Callback):
    def __init__(self, courses: Sequence[Course], module: StackModule) -> None:
        self.courses = courses
        self.module = module
        steps, count = module.data.loading.steps, module.settings.validation.checks
        self.due = {math.ceil(steps * (check + 1) / count) for check in range(count)}
        self.due |= {course.last_step for course in courses}

    def on_train_batch_end(self, trainer: Trainer, *_: object, **__: object) -> None:
        module = self.module
        if module.steps_done not in self.due:
            return
        nlls: Sequence[float | None] = [None] * len(module.active)
        if not module.data.loading.refit:
            nlls = module.validation_nll()
        rates = module.stack.rates().tolist()
        staying = [
            position
            for position, index in enumerate(module.active)
            if self._goes_on(self.courses[index], position, nlls[position], rates[position])
        ]
        if not staying:
            trainer.should_stop = True
        elif len(staying) < len(module.active):
            module.keep(staying)

    def _goes_on(self, course: Course, position: int, nll: float | None, p: list[float]) -> bool:
        step, state = self.module.steps_done, self.module.stack.snapshot(position)
        finite = all(values.isfinite().all() for values in state.values())
        if not (finite and math.isfinite(nll or 0.0)):
            course.status = "diverged"
        elif course.improves(nll):
            course.kept, course.state = len(course.checks), state
        course.checks.append(Check(step=step, nll=nll, rates=p))
        if not course.ended and course.pruner and nll is not None and course.pruner(step, nll):
            course.status = "pruned"
        return not course.ended
