"""What each MLflow run holds, as plain data."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from study.config.keys import as_typed
from study.core.records import Outcome, Status
from study.metrics.registry import METRICS
from study.store.diagnostics import diagnose
from study.store.runs import BASE, Run, cost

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


def run_entry(run: Run) -> Entry:
    cell = {name: str(value) for name, value in run.cell._asdict().items()}
    condition = "" if run.arm.condition == BASE else f" {run.arm.condition}"
    tags = {**cell, "kind": "run", "diagnostics": ", ".join(diagnose(run)), **_about(run.final)}
    tags |= {f"version.{name}": version for name, version in run.versions.items()}
    if "commit" in run.versions:
        tags["mlflow.source.git.commit"] = run.versions["commit"]

    metrics = [(name, value, 0) for name, value in cost(run.trainings).items()]
    for inference, scores in run.final.scores.items():
        prefix = "test" if inference == "mc" else "test_mean"
        metrics += [(f"{prefix}/{name}", value, 0) for name, value in scores.metrics.items()]
    metrics += _validation_curve(run.chosen, run.arm.metric)
    for number, episode in enumerate(run.final.episodes, 1):
        metrics += [(f"episode/{name}", value, number) for name, value in episode]
    for fit in run.chosen.fits[:1]:
        checks = fit.checks if run.learns_rates else fit.checks[-1:]
        for step, rates in [(0, fit.start_rates), *((c.step, c.rates) for c in checks)]:
            metrics += [(f"p/{n}", p, step) for n, p in zip(run.chosen.layers, rates, strict=True)]

    return Entry(
        name=f"{run.arm.dataset} {run.arm.model} {run.arm.method}{condition} seed {run.seed}",
        started=min(outcome.started for outcome in run.trainings),
        ended=max(outcome.ended for outcome in run.trainings),
        status=_STATUS[run.final.status],
        params=cell | {key: as_typed(value) for key, value in run.arm.settings.items()},
        tags=tags,
        metrics=metrics,
        children=[
            _trial_entry(number, trial, cell, run.arm.metric)
            for number, trial in enumerate(run.trials)
        ],
        # The first seed's only, as an artifact is a second copy.
        model=run.model if run.seed == next(iter(run.arm.runs)) and not condition else None,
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
        started=min(outcome.started for run in runs for outcome in run.trainings),
        ended=max(outcome.ended for run in runs for outcome in run.trainings),
        status="FINISHED",
        params={"dataset": dataset},
        tags={"dataset": dataset, "kind": "summary"},
        metrics=[(key, float(value), 0) for key, value in metrics.items()],
        page=report,
        label=f"{dataset}/summary",
        stamp=hashlib.sha256(report.read_bytes()).hexdigest(),
    )


def _trial_entry(number: int, trial: Outcome, cell: dict[str, str], metric: str) -> Entry:
    params = {"trial": str(number)}
    for fit in trial.fits:
        rates = dict(zip(trial.layers, map(str, fit.start_rates), strict=True))
        if len(set(rates.values())) == 1:
            params["p"] = rates[trial.layers[0]]
        else:
            params |= {f"p/{layer}": rate for layer, rate in rates.items()}
    return Entry(
        name=f"trial {number}",
        started=trial.started,
        ended=trial.ended,
        status=_STATUS[trial.status],
        params=params,
        tags={**cell, "kind": "trial", **_about(trial)},
        metrics=[
            ("seconds", trial.seconds, 0),
            ("steps", trial.steps, 0),
            *_validation_curve(trial, metric),
        ],
    )


def _about(outcome: Outcome) -> dict[str, str]:
    error = {"error": outcome.error[-4000:]} if outcome.error else {}
    return {"status": outcome.status, "device": outcome.device, **error}


def _validation_curve(outcome: Outcome, metric: str) -> list[tuple[str, float, int]]:
    checks = [check for fit in outcome.fits[:1] for check in fit.checks]
    curve = [("validation/nll", check.nll, check.step) for check in checks if check.nll is not None]
    curve += [
        (f"validation/{metric}", METRICS[metric].sign * check.other_loss, check.step)
        for check in checks
        if check.other_loss is not None
    ]
    if outcome.validation_nll is not None:
        curve.append(("validation/best_nll", outcome.validation_nll, outcome.fits[0].best.step))
    return curve
