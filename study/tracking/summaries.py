"""The MLflow runs that sum others up: a method's means over seeds, a dataset, and the study."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from study.analysis.problem import comparable_means, problems
from study.analysis.recommendation import Recommendation, recommendations
from study.analysis.robustness import robustness
from study.analysis.selection import Selection
from study.config.keys import as_typed
from study.core.keys import digest
from study.metrics import METRICS
from study.store.runs import BASE, Run
from study.tracking.entries import MEAN, Entry, Point, run_points, score_prefix
from study.tracking.view import RECOMMENDED, SHOWN, VIEW_TAG, view_state

_MOST_LETTERS = 5_000  # Of a tag, on some servers.
_HEADLINES = ("nll", "rmse", "accuracy", "miou", "return")


def summary_entries(
    selection: Selection, report: Path, description: Sequence[str], means: Sequence[Entry]
) -> list[Entry]:
    """One entry for each dataset, and last the study's own. They hold the report's files."""
    if not selection.runs:
        return []
    page, spread = report / "index.html", robustness(selection)
    stamp, entries = hashlib.sha256(page.read_bytes()).hexdigest(), []
    for dataset in selection.manifest.datasets:
        if runs := [run for run in selection.runs if run.arm.dataset == dataset]:
            entries.append(
                replace(_dataset_entry(runs, spread), artifacts={page: None}, stamp=stamp)
            )
    study = _study_entry(selection, means, description)
    files = {page: None, report / "figures": "figures", report / "tables": "tables"}
    # After an interruption the page is older than the records.
    stamp = digest([stamp, description, [mean.stamp for mean in means]])
    return [*entries, replace(study, artifacts=files, stamp=stamp)]


def mean_entries(selection: Selection) -> list[Entry]:
    """One entry for each dataset, model and method, with the means over its seeds."""
    groups: dict[tuple[str, str, str], list[Run]] = {}
    for run in selection.runs:
        if run.arm.condition == BASE:
            groups.setdefault(run.arm.series, []).append(run)
    ranks, recommended = _ranks(selection), recommendations(selection)
    # The UI cuts long names, so they hold the model only where a dataset has several.
    models = Counter(dataset for dataset, _ in {series[:2] for series in groups})
    entries = []
    for series, runs in groups.items():
        dataset, model, method = series
        name = f"{dataset} {method}" if models[dataset] == 1 else " ".join(series)
        found = recommended.get((dataset, model))
        chosen = found if found and found.method == method else None
        entries.append(_mean_entry(name, runs, ranks[series], chosen))
    return entries


def _ranks(selection: Selection) -> dict[tuple[str, str, str], float]:
    """Return each method's rank by its test score, among those of its dataset and model.

    A method with a seed that has no score ranks last, since the mean of the others flatters it.
    """
    ranks: dict[tuple[str, str, str], float] = {}
    for problem in problems(selection):
        metric = "return" if problem.info.task == "control" else problem.metric
        arms, results = problem.base_arms, problem.results.dropna(subset=metric)
        groups = [results[results.method == arm.method] for arm in arms]
        is_whole = [len(runs) == len(arm.runs) for arm, runs in zip(arms, groups, strict=True)]
        losses = METRICS[metric].sign * comparable_means(groups, metric).where(pd.Series(is_whole))
        places = losses.rank(method="min", na_option="bottom")
        ranks |= {arm.series: float(place) for arm, place in zip(arms, places, strict=True)}
    return ranks


def _mean_entry(
    name: str, runs: Sequence[Run], rank: float, chosen: Recommendation | None
) -> Entry:
    """Return the means of the points that every seed has, marked if the method is recommended."""
    arm = runs[0].arm
    table = pd.DataFrame([p for run in runs for p in run_points(run)], columns=["key", "y", "step"])
    found = table.groupby(["key", "step"], as_index=False).y.agg(["mean", "sem", "count"])
    points: list[Point] = [("rank", rank, 0), ("seeds", len(runs), 0)]
    for key, step, mean, error, _ in found[found["count"] == len(runs)].itertuples(index=False):
        if key != "validation/best_nll":
            points.append((key, mean, step))
        if key.startswith(f"{score_prefix(arm.inference)}/") and len(runs) > 1:
            points.append((f"test_se/{key.partition('/')[2]}", error, step))
    outlook = {}
    if chosen:
        outlook = {"expected_loss": chosen.expected_loss, "recommended_score": chosen.score}
        points += [(key, value, 0) for key, value in outlook.items() if not pd.isna(value)]
    series = dict(zip(("dataset", "model", "method"), arm.series, strict=True))
    return _entry(
        runs,
        name=name,
        params=series | {key: as_typed(value) for key, value in arm.settings.items()},
        tags={
            **series,
            "kind": MEAN,
            "role": arm.role,
            RECOMMENDED: as_typed(bool(chosen)),
            **SHOWN,
        },
        metrics=points,
        label="/".join((*arm.series, MEAN)),
        stamp=digest([name, rank, str(outlook), *(run.stamp for run in runs)]),
    )


def _dataset_entry(runs: Sequence[Run], spread: pd.DataFrame) -> Entry:
    """The robustness of p to its start."""
    dataset, metrics = runs[0].arm.dataset, {}
    for row in spread[spread.dataset == dataset].to_dict("records"):
        prefix = f"robustness/{row['model']}/{row['method']}"
        metrics[f"{prefix}/nll_spread"] = row["nll_spread"]
        metrics[f"{prefix}/collapsed"] = row["collapsed"]
        metrics[f"{prefix}/logit_spread/{row['layer']}"] = row["logit_spread"]
    return _entry(
        runs,
        name=f"{dataset} summary",
        params={"dataset": dataset},
        tags={"dataset": dataset, "kind": "summary"},
        metrics=[(key, float(value), 0) for key, value in metrics.items()],
        label=f"{dataset}/summary",
    )


def _study_entry(selection: Selection, means: Sequence[Entry], description: Sequence[str]) -> Entry:
    text = ""
    for paragraph in description:
        if len(text) + len(paragraph) > _MOST_LETTERS - 100:
            text += "\nThe artifact index.html has the rest."
            break
        text += f"{paragraph}\n"
    logged = {key for entry in means for key, _, _ in entry.metrics}
    scores = dict.fromkeys([*(arm.metric for arm in selection.manifest.arms), *_HEADLINES])
    prefixes = dict.fromkeys(score_prefix(arm.inference) for arm in selection.manifest.arms)
    columns = ["rank", *(f"{prefix}/{name}" for prefix in prefixes for name in scores), "seconds"]
    recommended = ", ".join(entry.name for entry in means if entry.tags[RECOMMENDED] == "true")
    return _entry(
        selection.runs,
        name=f"Verdicts of {selection.manifest.name}",
        params={},
        tags={
            "kind": "study",
            "mlflow.note.content": text,
            RECOMMENDED: recommended[:_MOST_LETTERS],
            **SHOWN,
        },
        metrics=[("rank", -1, 0)],  # So that it heads the view, above the deployed models.
        label="study",
        experiment_tags={VIEW_TAG: view_state(key for key in columns if key in logged)},
        means=frozenset(entry.label for entry in means),
    )


def _entry(runs: Sequence[Run], **content: Any) -> Entry:
    fits = [fit for run in runs for fit in run.fits]
    started, ended = min(fit.started for fit in fits), max(fit.ended for fit in fits)
    return Entry(started=started, ended=ended, status="FINISHED", **content)
