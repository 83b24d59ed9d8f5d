"""Runs Lightning's Trainer on one stack, and divides its time among the members."""

import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import Callback, Trainer

from study.core.records import Fit
from study.core.specs import Learning, Setup
from study.engines.stack.compiled import CompiledMlpStack
from study.models.network import SingleStack
from study.tasks import task_for
from study.training.checks import Checks, History
from study.training.compiled_module import CompiledStackModule
from study.training.heartbeat import Heartbeat
from study.training.machine import choose_device
from study.training.module import StackModule
from study.training.networks import build_stack
from study.training.resuming import SavedState


def fit_stack(
    setup: Setup,
    learning: Learning,
    courses: Sequence[History],
    refit: bool = False,
    saves: Path | None = None,
) -> list[Fit]:
    """Train the courses' members together. Each course is left with its kept weights.

    A stack of one saves its state in the folder `saves`, and goes on from what it finds there.
    """
    start = time.perf_counter()
    module = build_module(setup, learning, courses, refit)
    callbacks: list[Callback] = [Checks(courses, module)]
    if saves:
        callbacks.append(Heartbeat(saves / f"{courses[0].member.replica}.steps", module))
    if saves and isinstance(module.stack, SingleStack):
        saved = SavedState(saves / f"{courses[0].member.replica}.safetensors", module, courses[0])
        saved.load()
        start -= saved.earlier_seconds
        callbacks.append(saved)
    if not all(course.ended for course in courses):
        run_trainer(module, callbacks)
    seconds = time.perf_counter() - start

    steps = np.array([course.checks[-1].step for course in courses])
    return [
        Fit(
            status=course.status,
            start_rates=course.start_rates,
            checks=course.checks,
            kept=course.kept,
            seconds=seconds * own / steps.sum(),
            stack=np.minimum(steps, own).sum() / own,
        )
        for course, own in zip(courses, steps, strict=True)
    ]


def build_module(
    setup: Setup, learning: Learning, courses: Sequence[History], refit: bool = False
) -> StackModule:
    data = setup.dataset.datamodule([course.member for course in courses], setup.loading(refit))
    stack = build_stack(
        setup.spec, data.input, data.members, [course.start_rates for course in courses]
    )
    module_type = CompiledStackModule if isinstance(stack, CompiledMlpStack) else StackModule
    return module_type(stack, task_for(setup.dataset.info), data, setup.settings, learning)


def run_trainer(module: StackModule, callbacks: list[Callback]) -> None:
    # An empty root and a plain environment keep SLURM's task count and stray checkpoints out.
    with TemporaryDirectory() as root:
        trainer = Trainer(
            accelerator=choose_device(module.settings.train.device).type,
            devices=1,
            max_epochs=1,
            limit_val_batches=0,
            callbacks=callbacks,
            plugins=[LightningEnvironment()],
            default_root_dir=root,
            barebones=True,
        )
        try:
            trainer.fit(module, module.data.train_dataloader(skip=module.steps_done))
        except SystemExit as stop:  # Lightning's answer to a signal; after SIGTERM its status is 0.
            raise (SystemExit(143) if trainer.received_sigterm else KeyboardInterrupt()) from stop
