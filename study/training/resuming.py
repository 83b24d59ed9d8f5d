"""Saves a long training's state now and then, and takes it up again."""

import time
from contextlib import suppress
from pathlib import Path

import torch
from lightning.pytorch import Callback
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from study.core.records import Check, Plain, Status
from study.models.network import SingleStack
from study.models.stack import State
from study.training.checks import History
from study.training.module import StackModule


class Progress(Plain):
    """All of the state that is not a tensor."""

    step: int
    masks_drawn: int
    seconds: float
    status: Status
    checks: list[Check]
    kept: int | None


class SavedState(Callback):
    """For a stack of one. A stack of MLPs takes seconds, and is simply trained again."""

    def __init__(self, path: Path, module: StackModule, course: History) -> None:
        assert isinstance(module.stack, SingleStack)
        self.path, self.module, self.stack, self.course = path, module, module.stack, course
        self.earlier_seconds = 0.0
        self._optimiser: dict[int, State] = {}
        self._started = self._saved = time.perf_counter()

    def load(self) -> None:
        """Put the module and the course where the file left them, if there is a file."""
        try:
            with safe_open(self.path, "pt") as file:
                progress = Progress.model_validate_json(file.metadata()["progress"])
                tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        except (OSError, SafetensorError):
            return
        parts: dict[str, State] = {"now": {}, "kept": {}}
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = tensor
        course = self.course
        self.stack.restore([parts.pop("now")])
        course.state = parts.pop("kept")
        self._optimiser = {int(index): state for index, state in parts.items()}
        self.module.start_at(progress.step)
        self.stack.drawn, self.earlier_seconds = progress.masks_drawn, progress.seconds
        course.status, course.checks, course.kept = progress.status, progress.checks, progress.kept
        for check in course.checks:
            if course.pruner and check.loss is not None:
                course.pruner(check.step, check.loss)

    def on_train_start(self, *_: object) -> None:
        adam = self.module.adam
        if self._optimiser:
            adam.load_state_dict({**adam.state_dict(), "state": self._optimiser})
            # The fused step wants each moment laid out as its parameter is.
            for parameter, state in adam.state.items():
                for moment in ("exp_avg", "exp_avg_sq"):
                    state[moment] = parameter.detach().clone().copy_(state[moment])

    def on_train_batch_end(self, *_: object, **__: object) -> None:
        if time.perf_counter() - self._saved >= 60 * self.module.settings.train.save_minutes:
            with suppress(OSError, SafetensorError):  # A full disk is for the driver to report.
                self._save()
            self._saved = time.perf_counter()

    def _save(self) -> None:
        course = self.course
        progress = Progress(
            step=self.module.steps_done,
            masks_drawn=self.stack.drawn,
            seconds=self.earlier_seconds + time.perf_counter() - self._started,
            status=course.status,
            checks=course.checks,
            kept=course.kept,
        )
        parts = {"now": self.stack.state_dict(), "kept": course.state}
        parts |= self.module.adam.state_dict()["state"]
        tensors = {
            f"{part}/{name}": tensor.clone(
                memory_format=torch.contiguous_format
            )  # Tied weights must part.
            for part, state in parts.items()
            for name, tensor in state.items()
        }
        partial = self.path.with_suffix(".partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        save_file(tensors, partial, {"progress": progress.model_dump_json()})
        partial.replace(self.path)
