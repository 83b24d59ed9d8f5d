"""What the trainings give, as rows of one CSV file for each task."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.regret.tasks import HELDOUT, Contender
from study.core.records import Inference

KEY = ["method", "p", "inference", "checkpoint", "seed"]


@dataclass(frozen=True)
class Outcome:
    """The scores of one seed's best checkpoint. If the training diverged, its NLLs are infinite."""

    seed: int
    passes: float
    step: int = 0
    rates: Sequence[float] = ()
    validation_nll: float = math.inf
    """The validation NLL under the kind of inference that it was trained for."""
    validation_nll_off: float = math.inf
    sampled_nll: float = math.inf
    """The test NLL under sampling."""
    scaled_nll: float = math.inf
    """The test NLL with dropout off and after temperature scaling."""
    is_best_with_dropout_off: bool = False
    """Whether validation with dropout off would have kept the same checkpoint."""


Train = Callable[[Contender, Inference, Sequence[int]], list[Outcome]]
"""Trains a contender for one kind of inference, on these seeds."""


class Row(NamedTuple):
    method: str
    p: float
    inference: Inference
    """How the test set was predicted."""
    checkpoint: Inference
    """Which validation NLL chose the checkpoint."""
    seed: int
    trained_for: Inference
    """The study's `inference`, which `passes` depends on."""
    step: int
    validation_nll: float
    """The validation NLL, without temperature scaling."""
    test_nll: float
    passes: float
    rates: str


def measure(
    train: Train, contender: Contender, inference: Inference, seeds: Sequence[int]
) -> Iterator[Row]:
    """Yield a contender's rows for one kind of inference.

    Fixed, late and `concrete` rates train alike for both kinds, so a seed trains again only if
    validation with dropout off prefers another checkpoint. A search always does, since it draws and
    prunes by its validation scores, and so does the held-out rule, which may aim at either kind.
    """
    method, p = contender

    def row(outcome: Outcome, checkpoint: Inference, trained_for: Inference) -> Row:
        validation, test = outcome.validation_nll, outcome.sampled_nll
        if inference == "mean":
            validation, test = outcome.validation_nll_off, outcome.scaled_nll
        rates = " ".join(f"{rate:.3g}" for rate in outcome.rates)
        scores = outcome.step, validation, test, outcome.passes, rates
        return Row(method, p, inference, checkpoint, outcome.seed, trained_for, *scores)

    if inference == "mc":
        yield from (row(outcome, "mc", "mc") for outcome in train(contender, "mc", seeds))
        return
    remaining = list(seeds)
    if contender.method != HELDOUT:
        for outcome in train(contender, "mc", seeds):
            yield row(outcome, "mc", "mc")
            if outcome.is_best_with_dropout_off and contender.method != "search":
                yield row(outcome, "mean", "mc")
                remaining.remove(outcome.seed)
    if remaining:
        yield from (row(outcome, "mean", "mean") for outcome in train(contender, "mean", remaining))


def read(path: Path) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(columns=list(Row._fields))
    return pd.read_csv(path, dtype={"rates": str}).fillna({"rates": ""})


def merge(path: Path, rows: Sequence[Row]) -> None:
    """Add rows to a task's file. They replace those with the same key."""
    parts = [read(path)] if path.exists() else []
    merged = pd.concat([*parts, pd.DataFrame(rows)]).drop_duplicates(KEY, keep="last")
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    merged.sort_values(KEY).to_csv(unfinished, index=False, float_format="%.7g")
    unfinished.replace(path)


def seeds_done(path: Path, contender: Contender, inference: Inference) -> set[int]:
    rows = read(path)
    is_own = (rows.method == contender.method) & (rows.p == contender.p)
    return set(rows[is_own & (rows.inference == inference) & (rows.checkpoint == inference)].seed)
