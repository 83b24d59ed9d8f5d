"""Saves a long training's state now and then, and resumes from it after an interruption.

Lightning's own checkpoints are pickles, which a study folder never holds.
"""

import time
import warnings
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import torch
from lightning.pytorch import Callback, Trainer
from safetensors import SafetensorError, safe_open
from safetensors.torch import save, save_file
from torch import Tensor

from study.adapters.lightning import LearnRates
from study.core.records import Check, FrozenModel, Status
from study.engines.checks import History, State
from study.engines.lightning.module import DropoutModule


class Position(FrozenModel):
    """The part of a saved training's state that is not tensors."""

    step: int
    masks_drawn: int
    seconds: float
    status: Status
    checks: list[Check]
    kept: int | None
    loss_sum: float = 0.0
    loss_steps: int = 0


class SavedState(Callback):
    """A callback that saves the training's state every `train.save_minutes`.

    If the file exists already, making the callback restores the module, the rule and the history
    from it. The optimisers' state follows when training starts.
    """

    def __init__(self, path: Path, module: DropoutModule, rule: Callback, history: History) -> None:
        self.path, self.module, self.rule, self.history = path, module, rule, history
        self._started = self._saved = time.perf_counter()
        self._parts: dict[str, State] = {"now": {}, "kept": {}}
        if path.exists() and (saved := _read_state(path)):
            tensors, position = saved
            for key, tensor in tensors.items():
                part, _, name = key.partition("/")
                self._parts.setdefault(part, {})[name] = tensor
            weights = dict(module.network.named_parameters()).keys() & self._parts["now"].keys()
            if any(self._parts["now"][name].isnan().any() for name in weights):
                self._parts = {}  # It starts again, so that the cause of the NaN is looked for.
            else:
                self._restore(position)

    def on_train_start(self, trainer: Trainer, _: object) -> None:
        for number, (optimiser, parameter) in enumerate(self._parameters(trainer)):
            if saved := self._parts.get(str(number)):
                # The fused step wants each moment laid out as its parameter is, and on its device.
                moments = saved.keys() - {"step"}
                state = {name: torch.empty_like(parameter).copy_(saved[name]) for name in moments}
                place = parameter.device if optimiser.defaults.get("fused") else "cpu"
                optimiser.state[parameter] = state | {"step": saved["step"].to(place)}

    def on_train_batch_end(self, trainer: Trainer, *_: object, **__: object) -> None:
        minutes = self.module.network.spec.settings.train.save_minutes
        if time.perf_counter() - self._saved >= 60 * minutes:
            with suppress(OSError, SafetensorError):  # A full disk is for the driver to report.
                self._save(trainer)
            self._saved = time.perf_counter()

    def _parameters(self, trainer: Trainer) -> list[tuple[torch.optim.Optimizer, Tensor]]:
        """Return the weights and then any learned logits, each with its optimiser."""
        pairs = [
            (optimiser, parameter)
            for optimiser in trainer.optimizers
            for group in optimiser.param_groups
            for parameter in group["params"]
        ]
        if isinstance(self.rule, LearnRates) and (rates := self.rule.optimizer):
            pairs += [(rates.adam, logit) for logit in rates.logits if logit.requires_grad]
        return pairs

    def _restore(self, progress: Position) -> None:
        network, history = self.module.network, self.history
        network.restore(self._parts.pop("now"))
        network.drawn = progress.masks_drawn
        self.module.first_step = progress.step
        self.rule.load_state_dict({"steps": progress.step})
        history.state, history.earlier_seconds = self._parts.pop("kept"), progress.seconds
        history.checks, history.kept = progress.checks, progress.kept
        history.status = progress.status
        history.loss_sum, history.loss_steps = progress.loss_sum, progress.loss_steps
        for check in history.checks:
            if history.pruner and check.loss is not None:
                history.pruner(check.step, check.loss)

    def _save(self, trainer: Trainer) -> None:
        network, history = self.module.network, self.history
        progress = Position(
            step=self.module.steps_done,
            masks_drawn=network.drawn,
            seconds=history.earlier_seconds + time.perf_counter() - self._started,
            status=history.status,
            checks=history.checks,
            kept=history.kept,
            loss_sum=float(history.loss_sum),
            loss_steps=history.loss_steps,
        )
        moments = (each.state.get(parameter, {}) for each, parameter in self._parameters(trainer))
        parts = [("now", network.state_dict()), ("kept", history.state), *enumerate(moments)]
        tensors = {  # Copies, since tied weights must part.
            f"{part}/{name}": tensor.clone(memory_format=torch.contiguous_format)
            for part, state in parts
            for name, tensor in state.items()
        }
        partial = self.path.with_suffix(".partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        text = progress.model_dump_json()
        save_file(tensors, partial, {"progress": text, "checksum": _checksum(tensors, text)})
        partial.replace(self.path)


def _read_state(path: Path) -> tuple[State, Position] | None:
    """Return the tensors and the position in a file, or None with a warning if it is damaged."""
    with suppress(OSError, SafetensorError, KeyError, ValueError), safe_open(path, "pt") as file:
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        metadata = file.metadata() or {}
        text = metadata["progress"]
        # Earlier releases wrote no checksum.
        if metadata.get("checksum") in (None, _checksum(tensors, text)):
            return tensors, Position.model_validate_json(text)
    warnings.warn(f"{path} is damaged, so its training starts from the beginning.", stacklevel=1)
    return None


def _checksum(tensors: State, progress: str) -> str:
    checksum = sha256(save(tensors))
    checksum.update(progress.encode())
    return checksum.hexdigest()
