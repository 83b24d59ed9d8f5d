"""Runs Lightning's Trainer on one network."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import Callback, LightningModule, Trainer

from datamodules.core.datamodule import Batches, DataModule
from datamodules.core.descriptions import Input
from datamodules.core.devices import choose_device
from datamodules.core.precision import has_bfloat16
from datamodules.core.seeding import Member
from study.core.specs import NetworkSpec
from study.dropout.sampling import evaluating
from study.engines.checks import History, Losses, OnStep, State, due_steps, validate
from study.engines.lightning.module import DropoutModule
from study.engines.lightning.own_module import OwnTraining
from study.engines.lightning.resuming import SavedState
from study.engines.machine import silence_lightning
from study.likelihoods import likelihood_for
from study.models.building import build_network
from study.models.network import Network, seeded
from study.models.user_code import has_own_step
from study.rates import RULES


@dataclass(eq=False)
class Checks(Callback):
    """In place of Lightning's validation loop, whose checks must be evenly spaced to the step."""

    network: Network
    history: History
    data: DataModule
    rule: str
    on_step: OnStep
    step: int = 0
    before_each: Callable[[], None] = lambda: None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.due = due_steps(self.network.spec, [self.history])

    def on_train_batch_end(self, trainer: Trainer, _: object, outputs: Any, *__: Any) -> None:
        if isinstance(outputs, Mapping) and isinstance(loss := outputs.get("loss"), torch.Tensor):
            self.history.add_loss(loss.detach().float().mean())
        self.step += 1
        self.on_step(self.step)
        if self.step not in self.due:
            return
        self.before_each()
        network = self.network
        losses: Losses = (None, None)
        if not self.data.loading.refit:
            batches = map(trainer.strategy.batch_to_device, self.data.val_dataloader())
            with evaluating(network), trainer.precision_plugin.forward_context():
                scales = self.data.target_scales
                (losses,) = validate(network, batches, network.spec, self.rule, scales)
        # Parameters alone, since a buffer may hold infinities on purpose, as attention masks do.
        finite = all(parameter.isfinite().all() for parameter in network.parameters())
        rates = [layer.rate for layer in network.layers.values()]
        self.history.add(self.step, losses, rates, network.state_dict(), finite)
        trainer.should_stop = self.history.ended


def layer_names(spec: NetworkSpec, example: Input) -> tuple[str, ...]:
    return tuple(build_network(spec, example, Member(0), blank=True)[0].layers)


def train(
    spec: NetworkSpec,
    data: DataModule,
    rule: str,
    histories: Sequence[History],
    on_step: OnStep,
    saves: Path | None,
) -> tuple[str, None]:
    (history,) = histories
    settings = spec.settings
    network, _ = build_network(spec, data.input, history.member, history.start_rates)
    if network.grid is not None:
        network.grid.fill_(*data.target_steps)
    device = choose_device(settings.train.device)
    kind = resolve_name(f"study.rates.{RULES[rule].callback}")
    arguments = kind.arguments(settings, data, likelihood_for(spec))
    arguments["start_rates"] = history.start_rates
    checks = Checks(network, history, data, rule, on_step)
    by_element = "kl" in RULES[rule].options and settings.kl.count == "elements"

    def kl(_: object, length_scale: float) -> torch.Tensor:
        return network.kl(length_scale, data.shown_share(checks.step) if by_element else None)

    rates = kind(**arguments, network=network, kl=kl)
    callbacks: list[Callback] = [rates, checks]
    module: Any = network.network
    with seeded(0, device):
        if has_own_step(module):
            own = OwnTraining(network, data, history, "off" if rule == "off" else "bernoulli")
            loader, checks.before_each = own.loader(), own.fit_noise
            callbacks.append(own)
            module.configure_callbacks = list  # The study stops it and keeps its checkpoint.
            options: dict[str, Any] = {
                "max_epochs": math.ceil(data.loading.steps / len(loader)),
                "max_steps": data.loading.steps if module.automatic_optimization else -1,
            }
            network.to(device)
        else:
            module = DropoutModule(network, data)
            if saves:
                callbacks.append(SavedState(saves / "0.safetensors", module, rates, history))
            loader, checks.step = data.train_dataloader(module.first_step), module.first_step
            options = {
                "max_epochs": int(not history.ended),
                "gradient_clip_val": settings.train.clip,
            }
        _fit(module, loader, spec, device.type, callbacks=callbacks, **options)
    return "lightning", None


def _fit(
    module: LightningModule, loader: Batches, spec: NetworkSpec, device: str, **options: Any
) -> None:
    precision = "64-true" if torch.get_default_dtype() == torch.float64 else "32-true"
    # An empty root and a plain environment keep SLURM's task count and stray checkpoints out.
    with TemporaryDirectory() as root, silence_lightning():
        trainer = Trainer(
            accelerator=device,
            devices=1,
            precision="bf16-mixed" if spec.mixed and has_bfloat16(device) else precision,  # type: ignore[arg-type]
            limit_val_batches=0,
            plugins=[LightningEnvironment()],
            default_root_dir=root,
            barebones=True,
            **options,
        )
        try:
            trainer.fit(module, loader)
        except SystemExit as stop:  # Lightning's answer to a signal; after SIGTERM its status is 0.
            raise (SystemExit(143) if trainer.received_sigterm else KeyboardInterrupt()) from stop


def load(spec: NetworkSpec, example: Input, member: Member, state: State | None) -> Network:
    network, _ = build_network(spec, example, member, blank=state is not None)
    if state is not None:
        network.load_state_dict(state)
    return network.to(choose_device(spec.settings.train.device)).eval()
