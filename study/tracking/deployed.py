"""The MLflow run that holds a model to deploy."""

from pathlib import Path

from study.analysis.deployment import Deployment
from study.core.keys import digest
from study.report.formats import as_markdown
from study.tracking.entries import DEPLOYED, Entry, Point
from study.tracking.notes import link


def deployed_label(dataset: str, model: str) -> str:
    """Return the label of the run that holds a dataset's model to deploy."""
    return f"{dataset}/{model}/{DEPLOYED}"


def deployed_entry(deployment: Deployment, folder: Path) -> Entry:
    """Return a run whose artifact `model`, and whose logged model, are copies of the folder."""
    card, runs = deployment.card, deployment.runs
    series = {"dataset": card.dataset, "model": card.model, "method": card.method}
    label = deployed_label(card.dataset, card.model)
    metrics: list[Point] = [("seeds", len(runs), 0)]
    if card.score is not None:
        metrics.append(("recommended_score", card.score, 0))
    return Entry(
        name=f"{folder.name} deployed",
        started=min(fit.started for run in runs for fit in run.final),
        seconds=sum(run.cost["seconds"] for run in runs),
        status="FINISHED",
        params=series | {"seeds": ",".join(map(str, card.members)), "metric": card.metric},
        tags={**series, "kind": DEPLOYED},
        metrics=metrics,
        artifacts={folder: "model"},
        model=folder,
        description=[as_markdown(card.summary), link("Open it under Models", "model", label)],
        label=label,
        stamp=digest([folder.name, card.summary, *(run.stamp for run in runs)]),
    )
