"""Applies the hooks by which a LightningDataModule changes its batches."""

from typing import Any, Literal

import torch

Stage = Literal["training", "validating", "testing"]


class _TrainerState:
    """A stand-in for `self.trainer`, which tells a hook what kind of batch it has been given."""

    def __init__(self, stage: Stage) -> None:
        self.training = stage == "training"
        self.validating = stage == "validating"
        self.testing = stage == "testing"
        self.evaluating = not self.training
        self.predicting = self.sanity_checking = False

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"a batch hook reads trainer.{name}, which the study cannot give, since all methods "
            "share its batches. A hook may read trainer.training, .validating and .testing"
        )


def apply_batch_hooks(module: Any, batch: Any, stage: Stage) -> Any:
    """Run the module's three hooks in Lightning's order, on the CPU.

    Any object with the three loaders serves as a datamodule, so it may lack the hooks.
    """
    module.trainer = _TrainerState(stage)
    if hasattr(module, "on_before_batch_transfer"):
        batch = module.on_before_batch_transfer(batch, 0)
    if hasattr(module, "transfer_batch_to_device"):
        batch = module.transfer_batch_to_device(batch, torch.device("cpu"), 0)
    if hasattr(module, "on_after_batch_transfer"):
        batch = module.on_after_batch_transfer(batch, 0)
    return batch
