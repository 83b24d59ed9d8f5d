"""The plan: every run of a study, with the keys under which its results are recorded."""

import hashlib
import json
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from datamodules.base import Dataset
from datamodules.catalog import DATASETS
from datamodules.errors import InputError
from study.config.budget import with_budget
from study.config.keys import flatten
from study.methods import METHODS
from study.methods.refit import refit
from study.outcomes import Outcome
from study.recipes import Setup, Training
from study.running.conditions import Variant, reads
from study.running.records import MACHINE_KEYS, Arm

ALGORITHM = 1
"""Raise this whenever a change to training or scoring changes a result."""

# These decide which trainings a run needs, but not what any one of them gives.
_RUN_KEYS = ("refit", "search.trials", "search.shared")


@dataclass(frozen=True, eq=False)
class PlannedArm:
    """An arm with what it takes to train it."""

    arm: Arm
    setup: Setup
    identity: str
    """A digest of all that its trainings have in common."""

    def key(self, training: Training) -> str:
        return _digest(self.identity, repr(training))

    def procedure(self, seed: int) -> Generator[Training, Outcome, tuple[Outcome, Outcome]]:
        """The method's procedure. Returns the chosen outcome and the final one."""
        method, settings = METHODS[self.arm.method], self.setup.settings
        chosen = yield from method.procedure(settings, seed, list(self.arm.runs))
        return chosen, (yield from refit(chosen, seed)) if settings.refit else chosen


def plan(
    variants: Sequence[Variant], data_dir: Path, redone: Mapping[str, int]
) -> list[PlannedArm]:
    """Reads every dataset, so that a bad one stops the study before any training."""
    names = dict.fromkeys(variant.dataset for variant in variants)
    datasets = {name: DATASETS[name].load(data_dir) for name in names}
    return [_plan(v, datasets[v.dataset], redone.get(v.method, 0)) for v in variants]


def _plan(variant: Variant, dataset: Dataset, redone: int) -> PlannedArm:
    facts = dataset.facts
    settings = with_budget(variant.settings, facts)
    setup = Setup(dataset, variant.model, settings)
    dataset.check(loading := setup.loading())
    read = {
        key: value
        for key, value in flatten(settings).items()
        if reads(facts.task, variant.model, variant.method, key)
    }
    if read.get("search.shared") and not facts.fixed_split:
        raise InputError(
            f"search.shared needs a fixed split, but {variant.dataset} is split anew for each "
            "seed, so a shared rate would have seen test rows. Set search.shared=false."
        )
    shared = {key: value for key, value in read.items() if key not in MACHINE_KEYS + _RUN_KEYS}
    weights = loading.view.backbone and loading.view.backbone.digest
    data = facts.digest, weights
    identity = _digest(ALGORITHM, data, variant.model, variant.method, redone, shared)
    choices = [read.get(key) for key in _RUN_KEYS]
    searching_seed = variant.seeds[0] if read.get("search.shared") else None
    # Shown with the settings, so that folders that differ in them are not joined.
    origins: dict[str, object] = {"algorithm": ALGORITHM}
    if weights:
        origins["backbone.digest"] = weights
    arm = Arm(
        dataset=variant.dataset,
        model=variant.model,
        method=variant.method,
        condition=variant.condition,
        settings=read | origins,
        runs={seed: _digest(identity, choices, searching_seed, seed) for seed in variant.seeds},
    )
    return PlannedArm(arm, setup, identity)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]
