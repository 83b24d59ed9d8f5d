"""The MLflow run that holds a model to deploy."""

from pathlib import Path

from study.analysis.deployment import Deployment
from study.core.keys import digest
from study.tracking.entries import Entry, score_prefix
from study.tracking.view import SHOWN


def deployed_entry(deployment: Deployment, folder: Path) -> Entry:
    """Return a run whose artifact `model` is a copy of the deployed model's folder."""
    card, runs = deployment.card, deployment.runs
    series = {"dataset": card.dataset, "model": card.model, "method": card.method}
    metrics = [("rank", 0.0, 0), ("seeds", len(runs), 0)]  # The view is sorted by rank.
    if card.score is not None:
        metrics.append((f"{score_prefix(runs[0].arm.inference)}/{card.metric}", card.score, 0))
    fits = [fit for run in runs for fit in run.final]
    return Entry(
        name=f"{folder.name} deployed",
        started=min(fit.started for fit in fits),
        ended=max(fit.ended for fit in fits),
        status="FINISHED",
        params=series | {"seeds": ",".join(map(str, card.members))},
        tags={**series, "kind": "deployed", "mlflow.note.content": card.summary, **SHOWN},
        metrics=metrics,
        artifacts={folder: "model"},
        model=folder,
        label=f"{card.dataset}/{card.model}/deployed",
        stamp=digest([folder.name, card.summary, *(run.stamp for run in runs)]),
    )
