"""What each MLflow run holds, as plain data."""

import hashlib
import math
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from study.config.keys import as_typed
from study.core.records import Fit, Status
from study.metrics import METRICS
from study.store.diagnostics import diagnose
from study.store.runs import BASE, Arm, Run

_STATUS: dict[Status, str] = {
    "ok": "FINISHED",
    "pruned": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}


@dataclass(frozen=True)
class Entry:
    name: str
    started: float
    ended: float
    status: str
    params: dict[str, str]
    tags: dict[str, str]
    metrics: list[tuple[str, float, int]]
    """Each a key, a value and a step."""
    children: list["Entry"] = field(default_factory=list)
    page: Path | None = None
    model: Path | None = None
    label: str = ""
    """Its place in the study. A new entry replaces the one with the same label."""
    stamp: str = ""
    """Identifies its content. An entry whose stamp is already there is not written again."""


def arm_name(arm: Arm) -> str:
    variation = arm.shift or arm.condition
    return " ".join(arm.series if variation == BASE else (*arm.series, variation))


def run_entry(run: Run) -> Entry:
    cell = {name: str(value) for name, value in run.cell._asdict().items()}
    tags = {
        **cell,
        "kind": run.arm.shift or "run",
        "diagnostics": ", ".join(diagnose(run)),
        "role": run.arm.role,
    }
    errors = (record.error for record in (*run.final, run.evaluation) if record and record.error)
    tags |= _about(run.final[0], run.status, next(errors, None))
    tags |= {f"version.{name}": version for name, version in run.versions.items()}
    if "commit" in run.versions:
        tags["mlflow.source.git.commit"] = run.versions["commit"]

    fit = run.chosen
    metrics = [(name, value, 0) for name, value in run.cost.items() if not math.isnan(value)]
    for inference, scores in run.scores.items():
        prefix = (run.arm.shift or "test") + "_mean" * (inference == "mean")
        metrics += [(f"{prefix}/{name}", value, 0) for name, value in scores.metrics.items()]
    for shift, evaluation in run.shifted.items():
        for severity, found in enumerate(evaluation.shifted, 1):
            metrics += [(f"{shift}/{n}", v, severity) for n, v in found[run.arm.inference].items()]
    metrics += _validation_curve(fit, run.arm.metric)
    for number, episode in enumerate(fit.episodes, 1):
        metrics += [(f"episode/{name}", value, number) for name, value in episode]
    path = fit.rate_path
    for step, rates in path if run.arm.role == "learned" else path[:1] + path[1:][-1:]:
        metrics += [(f"p/{layer}", p, step) for layer, p in zip(fit.layers, rates, strict=True)]

    is_first = run.seed == next(iter(run.arm.runs)) and run.arm.condition == BASE
    settings = {key: as_typed(value) for key, value in run.arm.settings.items()}
    return Entry(
        name=f"{arm_name(run.arm)} seed {run.seed}",
        started=min(fit.started for fit in run.fits),
        ended=max(fit.ended for fit in run.fits),
        status=_STATUS[run.status],
        params=cell | settings | run.changed(run.final[0]),
        tags=tags,
        metrics=metrics,
        children=[_trial_entry(run, number, cell) for number in range(len(run.trials))],
        # The first seed's only, as an artifact is a second copy.
        model=run.model if is_first else None,
        label=run.label,
        stamp=run.stamp,
    )


def summary_entry(runs: list[Run], robustness: pd.DataFrame, report: Path) -> Entry:
    """One dataset's robustness of p to its start, with the report's page attached."""
    dataset = runs[0].arm.dataset
    metrics = {}
    for row in robustness[robustness.dataset == dataset].to_dict("records"):
        prefix = f"robustness/{row['model']}/{row['method']}"
        metrics[f"{prefix}/nll_spread"] = row["nll_spread"]
        metrics[f"{prefix}/collapsed"] = row["collapsed"]
        metrics[f"{prefix}/logit_spread/{row['layer']}"] = row["logit_spread"]
    return Entry(
        name=f"{dataset} summary",
        started=min(fit.started for run in runs for fit in run.fits),
        ended=max(fit.ended for run in runs for fit in run.fits),
        status="FINISHED",
        params={"dataset": dataset},
        tags={"dataset": dataset, "kind": "summary"},
        metrics=[(key, float(value), 0) for key, value in metrics.items()],
        page=report,
        label=f"{dataset}/summary",
        stamp=hashlib.sha256(report.read_bytes()).hexdigest(),
    )


def _trial_entry(run: Run, number: int, cell: dict[str, str]) -> Entry:
    trial = run.trials[number]
    rates = {f"p/{n}": str(p) for n, p in zip(trial.layers, trial.start_rates, strict=True)}
    shared = len(set(trial.start_rates)) == 1
    params = {"trial": str(number)} | ({"p": str(trial.start_rates[0])} if shared else rates)
    cost = [("seconds", trial.seconds, 0), ("steps", trial.steps, 0)]
    return Entry(
        name=f"trial {number}",
        started=trial.started,
        ended=trial.ended,
        status=_STATUS[trial.status],
        params=params | run.changed(trial),
        tags={**cell, "kind": "trial", **_about(trial, trial.status, trial.error)},
        metrics=cost + _validation_curve(trial, run.arm.metric),
    )


def _about(fit: Fit, status: Status, error: str | None) -> dict[str, str]:
    cause = {"error": error[-4000:]} if error else {}
    return {"status": status, "device": fit.device, "engine": fit.engine, **cause}


def _validation_curve(fit: Fit, metric: str) -> list[tuple[str, float, int]]:
    checks = fit.checks
    curve = [("validation/nll", check.nll, check.step) for check in checks if check.nll is not None]
    curve += [
        (f"validation/{metric}", METRICS[metric].sign * check.other_loss, check.step)
        for check in checks
        if check.other_loss is not None
    ]
    if fit.validation_nll is not None:
        curve.append(("validation/best_nll", fit.validation_nll, fit.best.step))
    return curve
