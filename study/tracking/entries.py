"""What each MLflow run holds, as plain data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from study.config.keys import as_typed
from study.core.records import Fit, Status
from study.metrics import METRICS
from study.report.numbers import rate, rate_range, significant
from study.store.diagnostics import diagnose
from study.store.runs import BASE, Arm, Run
from study.tracking.view import View

MEAN, DEPLOYED = "mean", "deployed"
SUMMARIES = (MEAN, "summary", "study")
"""The kinds of run that the overview shows."""
LABEL = "study.label"
"""The tag with a run's place in the study."""
RECOMMENDED = "recommended"
"""The tag of the method and the model to use. In the study's own run it lists those methods."""
BEST = "best"
"""The tag of the trial that a search chose."""
SAVED_RATE = "p_saved"
"""What the keys of a saved model's rates begin with."""
_MOST_RATES_IN_A_NAME = 3
_LONGEST_NAME = 250  # What MLflow's databases hold.

Point = tuple[str, float, int]
"""A metric's key, its value and the step."""

_STATUS: dict[Status, str] = {
    "ok": "FINISHED",
    "pruned": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}


@dataclass(frozen=True)
class Entry:
    """The content of one MLflow run, with its child runs."""

    name: str
    started: float
    seconds: float
    """Its cost, which MLflow shows as its duration. Time spent waiting is no part of it."""
    status: str
    params: dict[str, str]
    tags: dict[str, str]
    metrics: list[Point]
    children: Callable[[], list["Entry"]] = list
    """A function that makes the entries of its trials. A stored run does not need them."""
    artifacts: dict[Path, str | None] = field(default_factory=dict)
    """Files and folders, each with the folder that it goes to."""
    model: Path | None = None
    """The folder of the run's saved model, whether or not it is among the artifacts."""
    label: str = ""
    """Its place in the study. A new entry replaces the one with the same label."""
    stamp: str = ""
    """A digest of its content. An entry whose stamp is stored is not written again."""
    description: list[str] = field(default_factory=list)
    """Markdown, in pieces after any of which it may be cut."""
    views: dict[str, View] = field(default_factory=dict)
    """The tables of runs that its description links to, by name."""
    overview: frozenset[str] | None = None
    """The labels of all runs in the overview. Only the study's own entry has them."""

    @property
    def is_live(self) -> bool:
        """Whether it is still in training."""
        return self.status == "RUNNING"

    @property
    def start_time(self) -> int:
        """When it started, in MLflow's milliseconds."""
        return round(1000 * self.started)

    def end_time(self, start_time: int) -> int:
        """Return the end that gives a run with this start its cost as its duration."""
        return start_time + round(1000 * self.seconds)


def arm_name(arm: Arm) -> str:
    """Return the name of an arm's runs: dataset, model, method, and any shift or condition."""
    variation = arm.shift or arm.condition
    return " ".join(arm.series if variation == BASE else (*arm.series, variation))


def score_prefix(inference: str, rows: str = "test") -> str:
    """Return the prefix of a score's key, such as `test`, or `test_mean` with dropout off."""
    return f"{rows}_mean" if inference == "mean" else rows


def run_entry(run: Run) -> Entry:
    """Return the entry of a finished run, with a child for each trial."""
    cell = {name: str(value) for name, value in run.cell._asdict().items()}
    tags = {
        **cell,
        "kind": run.arm.shift or "run",
        "diagnostics": ", ".join(diagnose(run)),
        "role": run.arm.role,
    }
    errors = (record.error for record in (*run.final, run.evaluation) if record and record.error)
    tags |= _status_tags(run.final[0], run.status, next(errors, None))
    tags |= {f"version.{name}": version for name, version in run.versions.items()}
    if "commit" in run.versions:
        tags["mlflow.source.git.commit"] = run.versions["commit"]

    settings = {key: as_typed(value) for key, value in run.arm.settings.items()}
    return Entry(
        name=f"{arm_name(run.arm)} seed {run.seed}",
        started=min(fit.started for fit in run.fits),
        seconds=run.cost["seconds"],
        status=_STATUS[run.status],
        params=cell | settings | run.changed(run.final[0]),
        tags=tags,
        metrics=run_points(run),
        children=lambda: [_trial_entry(run, number, cell) for number in range(len(run.trials))],
        artifacts={run.model: "model"} if run.model and uploads_model(run) else {},
        model=run.model,
        label=run.label,
        stamp=run.stamp,
    )


def uploads_model(run: Run) -> bool:
    """Return whether its saved model is an artifact. That is a copy, so only one seed's is."""
    return bool(run.model) and run.seed == next(iter(run.arm.runs)) and run.arm.condition == BASE


def run_points(run: Run) -> list[Point]:
    """Return a run's cost, scores, rates and curves."""
    fit = run.chosen
    metrics = [(name, value, 0) for name, value in run.cost.items() if not math.isnan(value)]
    for inference, scores in run.scores.items():
        prefix = score_prefix(inference, run.arm.shift or "test")
        metrics += [(f"{prefix}/{name}", value, 0) for name, value in scores.metrics.items()]
    for shift, evaluation in run.shifted.items():
        for severity, found in enumerate(evaluation.shifted, 1):
            metrics += [(f"{shift}/{n}", v, severity) for n, v in found[run.arm.inference].items()]
    metrics += _rates(fit, run.arm) + curves(fit, run.arm)
    for number, episode in enumerate(fit.episodes, 1):
        metrics += [(f"episode/{name}", v, number) for name, v in episode if v is not None]
    return metrics


def live_entry(arm: Arm, seed: int, fit: Fit) -> Entry:
    """Return the entry of a run that is still training."""
    cell = {name: str(value) for name, value in arm.cell(seed)._asdict().items()}
    return Entry(
        name=f"{arm_name(arm)} seed {seed}",
        started=fit.started,
        seconds=max(0.0, fit.ended - fit.started),
        status="RUNNING",
        params=cell,
        tags={**cell, "kind": arm.shift or "run", "role": arm.role, "status": "training"},
        metrics=[point for point in curves(fit, arm, ended=False) if math.isfinite(point[1])],
        label=arm.label(seed),
    )


def curves(fit: Fit, arm: Arm, ended: bool = True) -> list[Point]:
    """Return the losses and rates by step. A constant rate gets only its first and last values."""
    path = fit.rate_path
    if not _rates_move(fit, arm):
        first, *later = path
        path = [first, later[-1]] if later and ended else [first]
    return _loss_curves(fit, arm.metric) + [
        (f"p/{layer}", p, step)
        for step, rates in path
        for layer, p in zip(fit.layers, rates, strict=True)
    ]


def _rates(fit: Fit, arm: Arm) -> list[Point]:
    """Return the saved model's rates and, where rates move in training, the last step's."""
    found = {}
    if fit.checks and fit.status == "ok":
        found[SAVED_RATE] = fit.best.rates
    if fit.checks and _rates_move(fit, arm):
        found["p_last"] = fit.checks[-1].rates
    return [
        (f"{prefix}/{layer}", p, 0)
        for prefix, rates in found.items()
        for layer, p in zip(fit.layers, rates, strict=True)
    ]


def _rates_move(fit: Fit, arm: Arm) -> bool:
    return arm.role == "learned" or bool(fit.scheduled_start)


def _trial_entry(run: Run, number: int, cell: dict[str, str]) -> Entry:
    trial = run.trials[number]
    rates = {f"p/{n}": str(p) for n, p in zip(trial.layers, trial.start_rates, strict=True)}
    shared = len(set(trial.start_rates)) == 1
    params = {"trial": str(number)} | ({"p": str(trial.start_rates[0])} if shared else rates)
    cost = [("seconds", trial.seconds, 0), ("steps", trial.steps, 0)]
    tags = {**cell, "kind": "trial", **_status_tags(trial, trial.status, trial.error)}
    is_best = trial.status == "ok" and trial.key == run.chosen.key
    if is_best:
        tags[BEST] = "true"
    return Entry(
        name=_trial_name(run, number, is_best),
        started=trial.started,
        seconds=trial.seconds,
        status=_STATUS[trial.status],
        params=params | run.changed(trial),
        tags=tags,
        metrics=cost + _loss_curves(trial, run.arm.metric),
    )


def _trial_name(run: Run, number: int, is_best: bool) -> str:
    """Return a name such as `trial 3 (best): p=0.21, validation NLL 5.432`."""
    trial, metric = run.trials[number], METRICS[run.arm.metric]
    parts = [f"{key}={value}" for key, value in run.changed(trial).items()]
    if trial.start_rates and (run.arm.role == "searched" or not parts):
        rates = trial.start_rates
        if len(set(rates)) > 1 and len(rates) <= _MOST_RATES_IN_A_NAME:
            parts.insert(0, f"p={'/'.join(map(rate, rates))}")
        else:
            parts.insert(0, f"p={rate_range(rates)}")
    if trial.validation_loss is not None:
        score = significant(metric.sign * trial.validation_loss, 4)
        parts.append(f"validation {metric.label} {score}")
    name = f"trial {number}"
    if is_best or trial.status != "ok":
        name += f" ({'best' if is_best else trial.status})"
    return f"{name}: {', '.join(parts)}"[:_LONGEST_NAME] if parts else name


def _status_tags(fit: Fit, status: Status, error: str | None) -> dict[str, str]:
    cause = {"error": error[-4000:]} if error else {}
    return {"status": status, "device": fit.device, "engine": fit.engine, **cause}


def _loss_curves(fit: Fit, metric: str) -> list[Point]:
    curve = [
        (key, sign * value, check.step)
        for check in fit.checks
        for key, sign, value in (
            ("train/loss", 1, check.training_loss),
            ("validation/nll", 1, check.nll),
            (f"validation/{metric}", METRICS[metric].sign, check.other_loss),
        )
        if value is not None
    ]
    if fit.validation_nll is not None:
        curve.append(("validation/best_nll", fit.validation_nll, fit.best.step))
    return curve
