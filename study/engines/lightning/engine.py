"""Runs Lightning's Trainer on one network."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import Callback, Trainer

from datamodules.core.datamodule import DataModule
from datamodules.core.descriptions import Input
from datamodules.core.precision import has_bfloat16
from datamodules.core.seeding import Member
from study.core.specs import NetworkSpec
from study.dropout.sampling import evaluating
from study.engines.checks import History, Losses, OnStep, State, due_steps, validate
from study.engines.lightning.module import DropoutModule
from study.engines.lightning.resuming import SavedState
from study.engines.machine import choose_device, silence_lightning
from study.models.building import build_network
from study.models.network import Network
from study.rates import RULES


class Checks(Callback):
    """In place of Lightning's validation loop, whose checks must be evenly spaced to the step."""

    def __init__(self, history: History, data: DataModule, rule: str, on_step: OnStep) -> None:
        self.history, self.data, self.rule, self.on_step = history, data, rule, on_step

    def on_train_start(self, trainer: Trainer, module: DropoutModule) -> None:  # type: ignore[override]
        self.due = due_steps(module.network.spec, [self.history])

    def on_train_batch_end(self, trainer: Trainer, module: DropoutModule, *_: object) -> None:  # type: ignore[override]
        self.on_step(step := module.steps_done)
        network = module.network
        if step not in self.due:
            return
        losses: Losses = (None, None)
        if not self.data.loading.refit:
            batches = map(trainer.strategy.batch_to_device, self.data.val_dataloader())
            with evaluating(network), trainer.precision_plugin.forward_context():
                scales = self.data.target_scales
                (losses,) = validate(network, batches, network.spec, self.rule, scales)
        # Parameters alone, since a buffer may hold infinities on purpose, as attention masks do.
        finite = all(parameter.isfinite().all() for parameter in network.parameters())
        rates = [layer.p for layer in network.layers.values()]
        self.history.add(step, losses, rates, network.state_dict(), finite)
        trainer.should_stop = self.history.ended


def layer_names(spec: NetworkSpec, example: Input) -> tuple[str, ...]:
    return tuple(build_network(spec, example, Member(0))[0].layers)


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
    module = DropoutModule(network)
    kind = resolve_name(f"study.rates.{RULES[rule].callback}")
    arguments = kind.arguments(settings, data, module.likelihood)
    arguments["start_rates"] = history.start_rates
    rates = kind(**arguments, kl=lambda _, length_scale: network.kl(length_scale))
    callbacks = [rates, Checks(history, data, rule, on_step)]
    if saves:
        callbacks.append(SavedState(saves / "0.safetensors", module, rates, history))
    device = choose_device(settings.train.device).type
    precision = "64-true" if torch.get_default_dtype() == torch.float64 else "32-true"
    # An empty root and a plain environment keep SLURM's task count and stray checkpoints out.
    with TemporaryDirectory() as root, silence_lightning():
        trainer = Trainer(
            accelerator=device,
            devices=1,
            precision="bf16-mixed" if spec.mixed and has_bfloat16(device) else precision,  # type: ignore[arg-type]
            gradient_clip_val=settings.train.clip,
            max_epochs=0 if history.ended else 1,
            callbacks=callbacks,
            plugins=[LightningEnvironment()],
            default_root_dir=root,
            barebones=True,
        )
        try:
            trainer.fit(module, data.train_dataloader(skip=module.first_step))
        except SystemExit as stop:  # Lightning's answer to a signal; after SIGTERM its status is 0.
            raise (SystemExit(143) if trainer.received_sigterm else KeyboardInterrupt()) from stop
    return "lightning", None


def load(spec: NetworkSpec, example: Input, member: Member, state: State | None) -> Network:
    network, _ = build_network(spec, example, member)
    if state is not None:
        network.load_state_dict(state)
    return network.to(choose_device(spec.settings.train.device)).eval()
