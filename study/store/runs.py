"""What a study folder holds, as data. docs/study-folder.md describes the format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from datamodules.core.dataset import DatasetInfo
from study.core.records import Inference, Outcome, Plain

FORMAT = 1
BASE = "base"
"""The condition in which no swept key is varied."""
MACHINE_KEYS = ("train.device", "train.compiled", "train.save_minutes", "backbone.source")
"""A result stays valid on a machine without a GPU or a compiler, or with its files elsewhere."""


class Cell(NamedTuple):
    """What tells one run of a study from another."""

    dataset: str
    model: str
    method: str
    condition: str
    seed: int


class Arm(Plain):
    """One method under one condition on one dataset, over all seeds."""

    dataset: str
    model: str
    method: str
    condition: str
    settings: dict[str, Any]
    """Those that the method reads, by dotted key, with the versions of algorithm and code."""
    runs: dict[int, str]
    """Each seed's run key."""

    @property
    def series(self) -> tuple[str, str, str]:
        """What its conditions have in common."""
        return self.dataset, self.model, self.method

    @property
    def swept_key(self) -> str | None:
        return None if self.condition == BASE else self.condition.partition("=")[0]

    @property
    def metric(self) -> str:
        return str(self.settings["metric"])

    @property
    def inference(self) -> Inference:
        return "mean" if self.settings["inference"] == "mean" else "mc"

    @property
    def is_own_method(self) -> bool:
        return f"{self.method}.digest" in self.settings

    def cell(self, seed: int) -> Cell:
        return Cell(self.dataset, self.model, self.method, self.condition, seed)


class Manifest(Plain):
    """The latest plan. It names its runs' keys, so reading a folder never recomputes one."""

    format: int = FORMAT
    id: str = ""
    """Tells its runs from those of another folder with the same name, on a shared server."""
    name: str
    config: dict[str, Any]
    datasets: dict[str, DatasetInfo]
    arms: list[Arm]
    redone: dict[str, int]
    """How often each method was forced to train again. It is part of that method's keys."""
    data_dir: str | None
    feature_seconds: dict[str, float] = Field(default_factory=dict)
    """By dataset, what a backbone took. All methods share it, so no method's cost includes it."""
    notes: dict[str, list[str]] = Field(default_factory=dict)
    """By dataset, how a user's own data was read."""


class RunRecord(Plain):
    """Which trainings, by key, one method needed for one seed."""

    trainings: list[str]
    trials: list[str]
    chosen: str
    final: str
    """The chosen training, or its refit."""
    versions: dict[str, str]
    crashed: bool = False
    """Kept here, since a second try replaces the failed outcome before it replaces this record."""


class Record(Plain):
    """One file: the outcomes of a finished job, or the runs that it completed."""

    format: int = FORMAT
    outcomes: dict[str, Outcome] = Field(default_factory=dict)
    runs: dict[str, RunRecord] = Field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    """A finished run with its outcomes looked up: the input of every view."""

    arm: Arm
    seed: int
    trainings: list[Outcome]
    trials: list[Outcome]
    chosen: Outcome
    final: Outcome
    versions: dict[str, str]
    model: Path | None = None
    """The folder of its kept model."""

    @property
    def cell(self) -> Cell:
        return self.arm.cell(self.seed)

    @property
    def label(self) -> str:
        return "/".join(map(str, self.cell))

    @property
    def stamp(self) -> str:
        """Changes whenever the run's content does, as when a failed training is tried again."""
        return f"{self.arm.runs[self.seed]}@{max(outcome.ended for outcome in self.trainings)}"

    @property
    def learns_rates(self) -> bool:
        return "init_p" in self.arm.settings

    @property
    def crashed(self) -> bool:
        return any(outcome.status == "failed" for outcome in self.trainings)


def cost(trainings: list[Outcome]) -> dict[str, float]:
    """All that these trainings took. `stack` is the mean stack size over their steps."""
    fits = [fit for outcome in trainings for fit in outcome.fits]
    steps = sum(fit.steps for fit in fits)
    return {
        "seconds": sum(outcome.seconds for outcome in trainings),
        "trainings": sum(max(1, len(outcome.fits), len(outcome.episodes)) for outcome in trainings),
        "steps": steps,
        "stack": sum(fit.stack * fit.steps for fit in fits) / steps if steps else 1.0,
    }
