"""The overview's rows: for each method, an MLflow run with its numbers on the leaderboard."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, median

from datamodules.core.names import counted
from study.analysis.leaderboard import Leaderboard, Row, summarise
from study.analysis.problem import Problem
from study.config.keys import as_typed
from study.core.records import INFERENCES
from study.metrics import METRICS
from study.report.formats import as_markdown
from study.report.numbers import rate_range
from study.store.runs import BASE, Run
from study.tracking.deployed import deployed_label
from study.tracking.entries import (
    MEAN,
    RECOMMENDED,
    SAVED_RATE,
    Entry,
    Point,
    run_points,
    score_prefix,
    uploads_model,
)
from study.tracking.notes import OVERVIEW_LINK, link
from study.tracking.view import (
    DURATION,
    POSITION,
    SHOWN,
    View,
    metric_column,
    param_column,
    tag_column,
    with_tags,
)

FINDINGS, EXPLANATION, RATES = "findings", "explanation", "saved_rates"
"""The tags that the overview shows."""
_MOST_RATE_COLUMNS = 6
_RATE_PREFIXES = ("p/", "p_last/")
_ABOUT_NUMBERS = (
    "- `test/*` is scored with dropout on (MC sampling), and `test_mean/*` with dropout off. Both "
    "are means over seeds, as are the costs. `test_se/*` is the leaderboard's standard error.",
    "- `validation/*`, `train/loss` and `p/*` are curves, of which a table shows the last step. "
    "The test scores are those of the saved model, which is often from an earlier step.",
    "- `p_saved/*` are the saved model's dropout rates, and `p_last/*` the last step's. Rates are "
    "medians over seeds.",
    "- `trainings` counts the trainings that were started, and `compute` measures their work: 1 is "
    "the cheapest single training of the network, so a training can count as more or less than 1.",
    "- `passes` is that work in examples through the network (forward 1, backward 2). "
    "`shared_passes` and `shared_seconds` are the part that went into choosing a learning rate.",
    "- Duration and `seconds` are the training time of one seed, with every trial. `stack` is how "
    "many networks trained at once and shared that time.",
    "- `recommended_score` is the score to expect of the recommended method, allowing for the luck "
    "of its choice, and `expected_loss` is how far behind the truly best method to expect it.",
    f"- `{POSITION}` and the tags `study.*` are only for bookkeeping.",
)


def mean_label(problem: Problem, method: str) -> str:
    """Return the label of a method's row."""
    return f"{problem.dataset}/{problem.model}/{method}/{MEAN}"


def mean_entries(
    problem: Problem, board: Leaderboard, findings: dict[str, list[str]], caveats: Sequence[str]
) -> list[Entry]:
    """Return an entry for each method that has finished a run, in the leaderboard's order.

    Args:
        findings: By method, a few words for each thing that the report found about it.
        caveats: The warnings that go with the recommended method.
    """
    scores, entries = _score_points(problem), []
    for row in board.rows:
        of_method = [run for run in problem.runs if run.arm.method == row.method]
        if not (runs := [run for run in of_method if run.arm.condition == BASE]):
            continue
        arm, views = runs[0].arm, _views(board, of_method)
        series = dict(zip(("dataset", "model", "method"), arm.series, strict=True))
        tags = {
            **series,
            **SHOWN,
            "kind": MEAN,
            "role": arm.role,
            RECOMMENDED: as_typed(row.recommended),
            FINDINGS: ", ".join(findings[row.method]),
            EXPLANATION: row.explanation,
            RATES: rate_range(row.rates.values()) if row.rates else "",
        }
        points = [*_leaderboard_points(board, row), *scores[row.method]]
        entry = Entry(
            name=f"{board.name}: {row.label}",
            started=min(fit.started for run in runs for fit in run.fits),
            seconds=row.seconds if math.isfinite(row.seconds) else 0.0,
            status="FINISHED" if row.seeds else "FAILED",
            params=series | {key: as_typed(value) for key, value in arm.settings.items()},
            tags=tags,
            metrics=points + _other_points(runs, {key for key, _, _ in points}),
            description=_description(row, runs, views, caveats),
            views=views,
            label=mean_label(problem, row.method),
        )
        entries.append(entry)
    return entries


def _leaderboard_points(board: Leaderboard, row: Row) -> list[Point]:
    values = {
        "rank": row.rank or math.nan,
        "seeds": row.seeds,
        "seconds": row.seconds,
        "compute": row.compute,
        "trainings": row.trainings,
    }
    values |= {f"{SAVED_RATE}/{layer}": rate for layer, rate in row.rates.items()}
    if row.recommended and board.recommendation:
        values["expected_loss"] = board.recommendation.expected_loss
        values["recommended_score"] = board.recommendation.score
    return [(key, value, 0) for key, value in values.items() if not math.isnan(value)]


def _score_points(problem: Problem) -> dict[str, list[Point]]:
    """Return each method's test scores over its seeds, with and without dropout."""
    results = problem.rows(problem.selection.results)
    results = results[(results.condition == BASE) & (results.status == "ok")]
    points: dict[str, list[Point]] = {arm.method: [] for arm in problem.base_arms}
    for inference in INFERENCES:
        table = results[results.inference == inference]
        groups = [table[table.method == method] for method in points]
        for metric in (name for name in METRICS if table[name].notna().any()):
            for found, score in zip(points.values(), summarise(groups, metric), strict=True):
                if not math.isnan(score.mean):
                    found.append((f"{score_prefix(inference)}/{metric}", score.mean, 0))
                if inference == problem.inference and not math.isnan(score.error):
                    found.append((f"test_se/{metric}", score.error, 0))
    return points


def _other_points(runs: Sequence[Run], known: set[str]) -> list[Point]:
    """Summarise the curves and further costs, at the steps that all successful seeds have."""
    ended_well = [run for run in runs if run.status == "ok"]
    values: dict[tuple[str, int], list[float]] = {}
    for run in ended_well:
        for key, value, step in run_points(run):
            if key not in known and key != "validation/best_nll" and math.isfinite(value):
                values.setdefault((key, step), []).append(value)
    return [
        (key, median(found) if key.startswith(_RATE_PREFIXES) else fmean(found), step)
        for (key, step), found in values.items()
        if len(found) == len(ended_well) and not key.startswith(SAVED_RATE)
    ]


def _views(board: Leaderboard, runs: Sequence[Run]) -> dict[str, View]:
    """Return the tables of a method's seeds, trials and swept settings, as far as it has any."""
    arm = runs[0].arm
    series = dict(zip(("dataset", "model", "method"), arm.series, strict=True))
    base = series | {"condition": BASE}
    metrics = board.shown_metrics
    keys = [f"{score_prefix(arm.inference)}/{metric}" for metric in metrics]
    keys += [f"{SAVED_RATE}/{layer}" for layer in runs[0].chosen.layers[:_MOST_RATE_COLUMNS]]
    columns = {DURATION: 90, **_metric_columns(keys), tag_column("diagnostics"): 250}
    by_name = tag_column("mlflow.runName")
    views = {"seeds": View(with_tags(base | {"kind": "run"}), by_name, columns)}
    if any(run.trials for run in runs):
        of_trial = {tag_column("seed"): 70}
        of_trial |= {DURATION: 90, **_metric_columns(["steps", "validation/best_nll"])}
        views["trials"] = View(with_tags(base | {"kind": "trial"}), tag_column("seed"), of_trial)
    if any(run.arm.condition != BASE for run in runs):
        swept = {param_column(run.arm.swept_key): 130 for run in runs if run.arm.swept_key}
        swept |= columns
        views["sweep"] = View(with_tags(series | {"kind": "run"}), by_name, swept)
    return views


def _metric_columns(keys: Iterable[str]) -> dict[str, int]:
    return {metric_column(key): 40 + 7 * len(key) for key in keys}


def _description(
    row: Row, runs: Sequence[Run], views: dict[str, View], caveats: Sequence[str]
) -> list[str]:
    """Return a row's description. Links come first, as the UI's fade blocks later ones."""
    arm = runs[0].arm
    links = [OVERVIEW_LINK, link(counted(len(runs), "seed"), "view", "seeds")]
    if trials := sum(len(run.trials) for run in runs):
        links.append(link(counted(trials, "trial"), "view", "trials"))
    if "sweep" in views:
        links.append(link("runs with other settings", "view", "sweep"))
    if uploaded := next((run for run in runs if uploads_model(run)), None):
        if row.recommended:
            label = deployed_label(arm.dataset, arm.model)
            links.append(link("the model to deploy", "model", label))
        else:
            links.append(link(f"the model of seed {uploaded.seed}", "artifacts", uploaded.label))
    opening = f"**{as_markdown(row.label)}**{' (recommended)' if row.recommended else ''}"
    lines = [f"Open {' · '.join(links)}", f"{opening}: {as_markdown(row.explanation)}"]
    if row.recommended and caveats:
        lines.append(as_markdown(" ".join(caveats)))
    elif row.failed_seeds:
        lines.append(f"It diverged or crashed on {counted(row.failed_seeds, 'seed')}.")
    return [*lines, *_ABOUT_NUMBERS, f"\nIn commands it is called {as_markdown(row.method)}."]
