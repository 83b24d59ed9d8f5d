"""Runs Lightning's Trainer on one network."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from datamodules.core.datamodule import DataModule
from datamodules.core.descriptions import Input
from datamodules.core.devices import choose_device
from datamodules.core.precision import has_bfloat16
from datamodules.core.seeding import Member
from study.core.specs import NetworkSpec, UserCode
from study.dropout.maths import Masks
from study.dropout.modes import evaluating
from study.engines.checks import History, Losses, OnStep, State, validate, validation_steps
from study.engines.lightning import rules
from study.engines.lightning.module import DropoutModule
from study.engines.lightning.nan_watch import GPU_DELAY, NanWatch
from study.engines.lightning.own_module import OwnTraining
from study.engines.lightning.own_rule import OwnRule
from study.engines.lightning.resuming import SavedState
from study.engines.lightning.trainer import fit_interruptibly, quiet_trainer
from study.engines.lightning.trial_steps import bfloat16_fault, gives_nan
from study.engines.machine import gpu_tuning, tuned_gpu
from study.engines.sampling import Evaluator
from study.models.building import build_network
from study.models.network import Network
from study.models.randomness import seeded
from study.models.user_code import has_own_step

_SAVED_STATE = "0.safetensors"
_passed_in_bfloat16: deque[tuple[object, ...]] = deque(maxlen=32)
"""The latest built-in networks and batch shapes whose trial step in bfloat16 was right."""


@dataclass(eq=False)
class Checks(Callback):
    """A callback that validates at the study's steps, and stops the training when it has ended.

    It replaces Lightning's validation loop, which needs the same number of steps between
    validations.
    """

    training: rules.Training
    history: History
    rule: str
    on_step: OnStep
    before_each: Callable[[], None] = lambda: None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.due = validation_steps(self.training.network.spec, [self.history])
        self._nan_watch = NanWatch(self.training.network)

    def on_train_batch_end(self, trainer: Trainer, _: object, outputs: Any, *__: Any) -> None:
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else None
        if isinstance(loss, torch.Tensor):
            self.history.add_loss(loss.detach().float().mean())
        self.training.step += 1
        self.on_step(self.training.step)
        # A NaN in the first gradient would show only in the next loss.
        is_suspect = self._nan_watch.is_suspect(loss) or self.training.step == 1
        if self.training.step in self.due or (is_suspect and not self._weights_are_finite()):
            self._check(trainer)

    def _weights_are_finite(self) -> bool:
        """Return whether all parameters are finite. A buffer may hold infinities on purpose."""
        weights = self.training.network.parameters()
        return bool(torch.stack([weight.isfinite().all() for weight in weights]).all())

    def _check(self, trainer: Trainer) -> None:
        self.before_each()
        network, finite = self.training.network, self._weights_are_finite()
        if self.training.data.loading.refit:
            losses = Losses(None)
        elif not finite:
            losses = Losses(math.nan)
        else:
            evaluator = Evaluator(network, network.constant.device)
            batches = self.training.data.val_dataloader()
            with evaluating(network), trainer.precision_plugin.forward_context():
                scales = self.training.data.target_scales
                (losses,) = validate(evaluator, batches, network.spec, self.rule, scales)
        rates = [layer.rate for layer in network.layers.values()]
        self.history.add(self.training.step, losses, rates, network.state_dict(), finite)
        trainer.should_stop = self.history.ended
        if self.training.step == 1 and not finite:  # The learning rate has had no effect yet.
            self.history.nan_untrained = True


def layer_names(spec: NetworkSpec, example: Input) -> tuple[str, ...]:
    """Return the name of each rate of the network, which is built to find that out."""
    return tuple(build_network(spec, example, Member(0), blank=True)[0].layers)


def train(
    spec: NetworkSpec,
    data: DataModule,
    rule: str,
    histories: Sequence[History],
    on_step: OnStep,
    saves: Path | None,
) -> tuple[str, str | None]:
    """Train one network, and fill in its history.

    Returns:
        The engine's name, and the reason if it fell back from bfloat16 to float32.
    """
    (history,) = histories
    settings, device = spec.settings, choose_device(spec.device)
    masks: Masks = "off" if rule == "off" else "bernoulli"
    mixed = spec.mixed and has_bfloat16(device.type)
    if history.bfloat16_fault:
        if saves:  # It starts again, without the progress that it made in bfloat16.
            (saves / _SAVED_STATE).unlink(missing_ok=True)
    elif mixed and device.type == "cpu":
        history.bfloat16_fault = _try_bfloat16(spec, data, history, masks)
    network, _ = build_network(spec, data.input, history.member, history.start_rates)
    if history.bfloat16_fault:
        network.keep_to_float32()
    if network.grid is not None:
        network.grid.fill_(*data.target_steps)
    if rule not in ("off", "fixed"):
        layers = enumerate(network.layers.values())
        history.frozen_layers = [index for index, layer in layers if not layer.logit.requires_grad]
    training = rules.Training(network, data, history.start_rates)
    # A refit has no validation rows, so it holds the rates that such a rule had found with them.
    is_held = data.loading.refit and not spec.code.rule_is_scheduled
    has_own_rule = spec.code.rule and rule != "off" and not is_held
    rates = OwnRule(training, history) if has_own_rule else getattr(rules, rule)(training)
    checks = Checks(training, history, rule, on_step)
    callbacks: list[Callback] = [rates, checks]
    module: Any = network.network
    with seeded(0, device):
        if has_own_step(module):
            own = OwnTraining(network, data, history, masks)
            loader, checks.before_each = own.loader(device), own.fit_noise
            callbacks.append(own)
            module.configure_callbacks = list  # The study stops it and saves its checkpoint.
            options: dict[str, Any] = {
                "max_epochs": math.ceil(data.loading.steps / len(loader)),
                "max_steps": data.loading.steps if module.automatic_optimization else -1,
            }
            network.to(device)
        else:
            module = DropoutModule(network, data)
            if saves and not has_own_rule:  # The state of a user's rule cannot be saved.
                callbacks.append(SavedState(saves / _SAVED_STATE, module, rates, history))
            training.step = module.first_step
            loader = data.train_dataloader(module.first_step, device)
            options = {
                "max_epochs": 0 if history.ended else 1,  # A resumed one may have ended already.
                "gradient_clip_val": settings.train.clip,
            }
        history.bfloat16 = mixed and network.float32_only is None
        with (
            tuned_gpu(gpu_tuning(spec)) if device.type == "cuda" else nullcontext(),
            quiet_trainer(device.type, history.bfloat16, callbacks=callbacks, **options) as trainer,
        ):
            fit_interruptibly(trainer, module, loader)
    if history.status == "diverged":
        if not (history.bfloat16 or history.nan_untrained):
            history.nan_untrained = _gives_nan_untrained(spec, data, history, masks)
    elif history.bfloat16_fault:
        fault = history.bfloat16_fault
        return "lightning", f"{spec.model} trains in float32, since in bfloat16 {fault}."
    return "lightning", None


def _try_bfloat16(
    spec: NetworkSpec, data: DataModule, history: History, masks: Masks
) -> str | None:
    """Return what a trial step in bfloat16 gets wrong, or None if it is right.

    Kernels are chosen by shape, and a training on crops may end on whole frames, so the first and
    the last batch are both tried. A built-in network calls the same kernels for every seed, so it
    has to pass only once.
    """
    first, _ = next(data.train_batches())
    last, _ = next(data.train_batches(history.last_step - 1))
    case = spec, masks, [rate > 0 for rate in history.start_rates], first.shape, last.shape
    if case in _passed_in_bfloat16:
        return None
    spare, _ = build_network(spec, data.input, history.member, history.start_rates)
    fault = bfloat16_fault(spare, first, masks)
    if not fault and last.shape != first.shape:
        fault = bfloat16_fault(spare, last, masks)
    if not fault and spec.code == UserCode():
        _passed_in_bfloat16.append(case)
    return fault


def _gives_nan_untrained(
    spec: NetworkSpec, data: DataModule, history: History, masks: Masks
) -> bool:
    """Return whether the untrained network gives NaN too, so the learning rate is not to blame.

    It tries the last few training batches before the NaN was seen, and the validation batches.
    """
    spare, _ = build_network(spec, data.input, history.member, history.start_rates)
    seen_at = history.checks[-1].step
    first = max(0, seen_at - 2 - GPU_DELAY)
    training = islice(data.train_batches(first), seen_at - first)
    if gives_nan(spare, (x for x, _ in training), masks):
        return True
    with torch.no_grad(), evaluating(spare):
        return not all(spare.raw(x, masks).isfinite().all() for x, _ in data.val_dataloader())


def load(spec: NetworkSpec, example: Input, member: Member, state: State | None) -> Network:
    """Return a network in evaluation mode, with the weights of a checkpoint or its initial ones."""
    rates = state["given_rate"].flatten().tolist() if state and "given_rate" in state else []
    network, _ = build_network(spec, example, member, rates, blank=state is not None)
    if state is not None:
        network.restore(state)
    return network.to(choose_device(spec.device)).eval()
