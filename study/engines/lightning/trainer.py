"""Lightning's Trainer as a study uses it: silent, on one device, and leaving no file behind."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import LightningModule, Trainer

from datamodules.core.datamodule import Batches
from study.engines.machine import silence_lightning


@contextmanager
def quiet_trainer(accelerator: str, bfloat16: bool = False, **options: Any) -> Iterator[Trainer]:
    """Give a Trainer without logs, checkpoints or a validation loop. `options` are its own."""
    precision: Any = "64-true" if torch.get_default_dtype() == torch.float64 else "32-true"
    # An empty root and a plain environment keep SLURM's task count and old checkpoints out.
    with TemporaryDirectory() as root, silence_lightning():
        yield Trainer(
            accelerator=accelerator,
            devices=1,
            precision="bf16-mixed" if bfloat16 else precision,
            limit_val_batches=0,
            plugins=[LightningEnvironment()],
            default_root_dir=root,
            barebones=True,
            **options,
        )


def fit_interruptibly(trainer: Trainer, module: LightningModule, loader: Batches) -> None:
    """Run `trainer.fit`, and let Ctrl-C and SIGTERM end it as they end any other code."""
    try:
        trainer.fit(module, loader)
    except SystemExit as stop:  # Lightning's answer to a signal; after SIGTERM its status is 0.
        if trainer.received_sigterm:
            raise SystemExit(143) from stop
        raise KeyboardInterrupt from stop
