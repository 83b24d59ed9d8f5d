"""A training's compute, in examples through the network, which is the same on every machine."""

import math
from collections.abc import Sequence

from datamodules.core.datamodule import DataModule
from study.core.records import Check
from study.core.specs import NetworkSpec
from study.engines.rate_settings import heldout_step

_BOTH_WAYS = 3  # A forward pass counts 1, and a backward pass 2.


def passes(spec: NetworkSpec, data: DataModule, rule: str, checks: Sequence[Check]) -> int:
    """Return the compute of the weights' steps, the rates' steps and the validations so far."""
    settings, loading = spec.settings, data.loading
    steps = checks[-1].step if checks else 0
    total = _BOTH_WAYS * steps * min(loading.batch_size, data.train_rows.shape[-1])
    if rule == "heldout":
        step = heldout_step(settings)
        rows = min(int(settings.heldout.rows), data.validation_subset.shape[-1])
        total += _BOTH_WAYS * math.ceil(steps / step.every) * rows * step.samples
    if not loading.refit:
        sampling = rule != "off" and settings.inference == "mc"
        samples = int(settings.validation.samples) if sampling else 1
        total += len(checks) * data.validation_subset.shape[-1] * samples
    return int(total)
