"""Counts a training loader's targets, which divide the KL term."""

from collections.abc import Mapping, Sized
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DistributedSampler, RandomSampler, WeightedRandomSampler

from study.rates.batches import IGNORED, VOID, is_soft_labels, targets_of
from study.rates.distributed import mean_over_processes


def needs_counting(heldout: object, options: Mapping[str, Any]) -> bool:
    """Return whether a `RateOptimizer` with these arguments has a KL term, but lacks its N."""
    has_kl_term = heldout is None or options.get("length_scale") is not None
    return has_kl_term and options.get("targets") is None


def count_targets(loader: Any, batch: Any, device: torch.device) -> float:
    """Estimate the number of labelled targets from one batch. All processes get the same."""
    per_row = torch.tensor(float(targets_per_row(targets_of(batch))), device=device)
    return rows_of(loader) * float(mean_over_processes(per_row))


def targets_per_row(y: Any) -> float:
    """Return how many labelled targets a row of this batch has, on average."""
    if isinstance(y, tuple | list) and y:
        return targets_per_row(y[0])
    if not isinstance(y, Tensor) or y.ndim == 0:
        return 1.0
    if is_soft_labels(y):
        return y[0].numel() / y.shape[1]
    if y.is_floating_point():
        return max(1, int((~y.isnan()).sum())) / len(y)
    unlabelled = (y == IGNORED) | ((y == VOID) & (y.ndim > 2))
    return max(1, int((~unlabelled).sum())) / len(y)


def rows_of(loader: Any) -> int:
    """Return the number of distinct examples that a loader draws, in all processes together."""
    try:
        rows = len(loader.dataset)
    except (AttributeError, TypeError):
        raise ValueError("The training set has no length. Give targets=N.") from None
    sampler = getattr(loader.batch_sampler, "sampler", None)
    if isinstance(sampler, DistributedSampler):
        return min(rows, len(sampler.dataset))  # type: ignore[arg-type]
    may_draw_any_row = isinstance(sampler, RandomSampler | WeightedRandomSampler)
    if may_draw_any_row or not isinstance(sampler, Sized):
        return rows
    return min(rows, len(sampler))
