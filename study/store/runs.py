"""What a study folder holds, as data. docs/study-folder.md describes the format."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from datamodules.core.descriptions import DatasetInfo
from study.config.keys import as_typed
from study.core.records import FORMAT, Evaluation, Fit, FrozenModel, Inference, Scores, Status
from study.methods import method_for
from study.methods.base import Role

BASE = "base"
"""The condition in which no swept key is varied."""


class Cell(NamedTuple):
    """The five values that identify a run within a study."""

    dataset: str
    model: str
    method: str
    condition: str
    seed: int


class Arm(FrozenModel):
    """One method under one condition, on one dataset and model, over all seeds."""

    dataset: str
    model: str
    method: str
    condition: str
    settings: dict[str, Any]
    """The settings that its method reads, by dotted key, and the versions of algorithm and code."""
    runs: dict[int, str]
    """Each seed's run key."""
    shift: str | None = None
    """`gap` if it trains and tests on the gap splits, and otherwise None."""
    declared_role: Role | None = None
    """The role that a user's own method gives itself, so that no view has to run its file."""

    @property
    def series(self) -> tuple[str, str, str]:
        """Its dataset, model and method, which it shares with its other conditions."""
        return self.dataset, self.model, self.method

    @property
    def swept_key(self) -> str | None:
        """The config key that its condition varies, or None for the base condition."""
        return None if self.condition == BASE else self.condition.partition("=")[0]

    @property
    def metric(self) -> str:
        return str(self.settings["metric"])

    @property
    def inference(self) -> Inference:
        return "mean" if self.settings["inference"] == "mean" else "mc"

    @property
    def tunes_learning_rate(self) -> bool:
        is_tuned = "train.lr" in self.settings.get("tune", ())
        return is_tuned or self.settings.get("train.lr") == "auto"

    @property
    def role(self) -> Role:
        return self.declared_role or method_for(self.method).role

    def cell(self, seed: int) -> Cell:
        return Cell(self.dataset, self.model, self.method, self.condition, seed)

    def label(self, seed: int) -> str:
        """Return the name of its run on this seed, such as `digits/mlp/search/base/0`."""
        label = "/".join(map(str, self.cell(seed)))
        return f"{label}/{self.shift}" if self.shift else label


class FirstFormat(FrozenModel):
    """The format in which a folder began. It decides which keys the folder's records have."""

    format: int = FORMAT
    test_samples: list[int] = Field(default_factory=list)
    """For format 1, the folder's values of `test.samples`, which the keys of its fits held."""


class Manifest(FrozenModel):
    """A study's latest plan, as study.json holds it.

    It lists its runs' keys, so reading a folder never has to compute one.
    """

    format: int = FORMAT
    id: str = ""
    """The study's id, which tells its runs from a namesake's on a shared MLflow server."""
    places: list[str] = Field(default_factory=list)
    """Digests of its folder's path and inode. A move or a restore keeps one, and a copy neither."""
    redone: dict[str, int]
    """How often each method was forced to train again. It is part of that method's keys."""
    data_dir: str | None
    began_in: FirstFormat = FirstFormat()
    # The fields below can be planned again. They come last, so a truncated file loses only them.
    name: str
    config: dict[str, Any]
    datasets: dict[str, DatasetInfo]
    arms: list[Arm]
    gap_arms: list[Arm] = Field(default_factory=list)
    feature_seconds: dict[str, float] = Field(default_factory=dict)
    """By dataset, the time for a backbone's features. No method's cost includes it."""
    notes: dict[str, list[str]] = Field(default_factory=dict)
    """By dataset, how a user's own data was read."""
    earlier_digests: dict[str, str] = Field(default_factory=dict)
    """By digest, what the same data or pretrained model was called in formats 1 and 2."""
    auto_seeds: list[str] = Field(default_factory=list)
    """The datasets whose seeds are added in planned rounds."""
    extended: list[str] = Field(default_factory=list)
    """The datasets whose seeds were raised by hand, after their answers could have been seen."""
    cut_short: bool = False
    """Whether a budget ended the training, and so gave answers, before all seeds had run."""

    @property
    def experiment(self) -> str:
        """The name of the study's MLflow experiment."""
        return str(self.config.get("experiment") or self.name)

    def seeds_setting(self, dataset: str) -> Any:
        """Return the config's `seeds` for a dataset. Under a budget its arms may have fewer."""
        own = self.config.get("per_dataset", {}).get(dataset, {})
        return own.get("seeds", self.config.get("seeds"))

    def with_arms(self, arms: Sequence[Arm]) -> "Manifest":
        """Return this manifest with other arms, among which may be those on gap splits."""
        plain, gaps = [arm for arm in arms if not arm.shift], [arm for arm in arms if arm.shift]
        return self.model_copy(update={"arms": plain, "gap_arms": gaps})

    def comparable(self, value: Any) -> Any:
        """Return a digest in a form that compares across formats, and any other value as it is."""
        return self.earlier_digests.get(value, value) if isinstance(value, str) else value


class RunRecord(FrozenModel):
    """Which fits and evaluations, by key, one method needed for one seed."""

    fits: list[str]
    trials: list[str]
    chosen: list[str]
    final: list[str]
    """The chosen fits, or their refits."""
    evaluation: str | None
    trial_evaluations: dict[int, str]
    shifted: dict[str, str] = Field(default_factory=dict)
    """Its evaluation under each shift of images."""
    shared: list[str] = Field(default_factory=list)
    """The fits that chose `train.lr=auto`."""
    checkpoints: list[str]
    """The fits whose weights stay in the folder."""
    changes: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """By fit, the settings that this method changed. Another method may share the fit."""
    versions: dict[str, str]
    crashed: bool = False
    """Whether any part crashed. It is stored, since a retry replaces the failed record first."""


class RecordFile(FrozenModel):
    """The records of a finished job, or the runs that it completed."""

    format: int = FORMAT
    fits: list[Fit] = Field(default_factory=list)
    evaluations: list[Evaluation] = Field(default_factory=list)
    runs: dict[str, RunRecord] = Field(default_factory=dict)
    checksums: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of each checkpoint that the job wrote, by its path in the folder."""


@dataclass(frozen=True)
class Run:
    """A finished run with its records looked up: the input of every view."""

    arm: Arm
    seed: int
    fits: list[Fit]
    chosen: Fit
    """The first of the fits that its method chose. It stands for the rest in curves and rates."""
    final: list[Fit]
    """The fits that were tested: the chosen ones, or their refits."""
    evaluation: Evaluation | None
    trials: list[Fit] = field(default_factory=list)
    trial_evaluations: Mapping[int, Evaluation] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    model: Path | None = None
    """The folder of its saved model."""
    changes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    rows: Path | None = None
    """The file of its predictions."""
    shifted: Mapping[str, Evaluation] = field(default_factory=dict)
    shared: Sequence[Fit] = ()
    """The fits that chose `train.lr=auto`, which all methods share."""

    def changed(self, fit: Fit) -> dict[str, str]:
        """Return the settings that its method changed for this fit, as a user would type them."""
        return {key: as_typed(value) for key, value in self.changes.get(fit.key, {}).items()}

    @property
    def cell(self) -> Cell:
        return self.arm.cell(self.seed)

    @property
    def label(self) -> str:
        return self.arm.label(self.seed)

    @property
    def records(self) -> list[Fit | Evaluation]:
        evaluations = self.evaluation, *self.trial_evaluations.values(), *self.shifted.values()
        return [*self.fits, *filter(None, evaluations)]

    @property
    def status(self) -> Status:
        """`ok`, or the status of the first tested fit or evaluation that went wrong."""
        records = [*self.final, *filter(None, [self.evaluation])]
        return next((record.status for record in records if record.status != "ok"), "ok")

    @property
    def scores(self) -> dict[Inference, Scores]:
        return self.evaluation.scores if self.evaluation else {}

    @property
    def stamp(self) -> str:
        """A text that changes whenever the run's content does, as when a crash is tried again."""
        return f"{self.arm.runs[self.seed]}@{max(record.ended for record in self.records)}"

    @property
    def crashed(self) -> bool:
        return any(record.status == "failed" for record in self.records)

    @property
    def cost(self) -> dict[str, float]:
        """The cost of all its fits, shared or not, and of any post-hoc step.

        `passes` counts examples through the network. `stack` is the mean number of networks that
        trained side by side. The `shared_` entries are the part that chose the learning rate.
        """
        fits, steps = self.fits, sum(fit.steps for fit in self.fits)
        posthoc = self.evaluation.seconds if self.evaluation else 0.0
        return {
            "seconds": sum(fit.seconds for fit in fits) + posthoc,
            "trainings": sum(max(1, len(fit.episodes)) for fit in fits),
            "steps": steps,
            "stack": sum(fit.stack * fit.steps for fit in fits) / steps if steps else 1.0,
            "passes": passes(fits) + ((self.evaluation and self.evaluation.passes) or 0),
            "shared_seconds": sum(fit.seconds for fit in self.shared),
            "shared_passes": passes(self.shared),
        }


def passes(fits: Iterable[Fit]) -> float:
    """Return how many examples went through these fits' networks. Format 1 gives NaN."""
    total: float = 0
    for fit in fits:
        if fit.passes is None and fit.checks:  # It trained, but its release did not count them.
            return math.nan
        total += fit.passes or 0
    return total
