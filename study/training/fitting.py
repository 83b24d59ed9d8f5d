"""Runs Lightning's Trainer on one stack, and divides its time among the members."""

import time
from collections.abc import Sequence
from tempfile import TemporaryDirectory

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from datamodules.base import Dataset, Loading
from study.compiled.mlp import CompiledMlpStack
from study.config.schema import Settings
from study.outcomes import Fit
from study.recipes import Learning
from study.tasks import task_for
from study.training.checks import Checks, Course
from study.training.compiled_module import CompiledStackModule
from study.training.machine import choose_device
from study.training.module import StackModule
from study.training.networks import build_stack


def loading_for(settings: Settings, refit: bool) -> Loading:
    train = settings.train
    return Loading(int(train.steps), int(train.batch_size), settings.validation.rows, refit)


def fit_stack(
    dataset: Dataset, settings: Settings, learning: Learning, courses: Sequence[Course], refit: bool
) -> list[Fit]:
    """Train the courses' members together. Each course is left with its kept weights."""
    start = time.perf_counter()
    device = choose_device(settings.train.device)
    members = [course.member for course in courses]
    data = dataset.datamodule(members, loading_for(settings, refit))
    stack = build_stack(settings, dataset.facts, members, [c.start_rates for c in courses], device)
    module_type = CompiledStackModule if isinstance(stack, CompiledMlpStack) else StackModule
    module = module_type(stack, task_for(dataset.facts), data, settings, learning)
    # An empty root and a plain environment keep SLURM's task count and stray checkpoints out.
    with TemporaryDirectory() as root:
        trainer = Trainer(
            accelerator=device.type,
            devices=1,
            max_epochs=1,
            limit_val_batches=0,
            callbacks=[Checks(courses, module)],
            plugins=[LightningEnvironment()],
            default_root_dir=root,
            barebones=True,
        )
        try:
            trainer.fit(module, data.train_dataloader())
        except SystemExit as stop:  # Lightning's answer to a signal; after SIGTERM its status is 0.
            raise (SystemExit(143) if trainer.received_sigterm else KeyboardInterrupt()) from stop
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
