"""The report's tables."""

from collections.abc import Sequence

import pandas as pd

from study.metrics import METRICS
from study.report.grid import Cell, Grid
from study.report.numbers import Estimate, significant
from study.running.records import BASE, Arm
from study.running.robustness import robustness
from study.running.tidy import ARM, Tidy

_HEADLINE = ("nll", "rmse", "accuracy", "miou", "calibration_rmse")
_ARROWS = {"lower": " ↓", "higher": " ↑", None: ""}
_SPREAD = "Test mean ± standard error over seeds."


def headline_tables(tidy: Tidy) -> list[Grid]:
    """Those that the terminal shows too."""
    base = [arm for arm in tidy.manifest.arms if arm.condition == BASE]
    grids = [_scores(tidy, "results", "Results", base, "mc", _HEADLINE, cost=True)]
    return [grid for grid in (*grids, _rates(tidy), _robustness(tidy)) if grid.rows]


def all_tables(tidy: Tidy) -> list[Grid]:
    arms = tidy.manifest.arms
    base = [arm for arm in arms if arm.condition == BASE]
    others = [name for name in METRICS if name not in _HEADLINE]
    grids = [
        _overview(tidy, "nll"),
        _scores(tidy, "results-more", "Further metrics", base, "mc", others),
        _scores(tidy, "results-mean", "Results with dropout off", base, "mean", _HEADLINE),
    ]
    for key in dict.fromkeys(arm.condition.partition("=")[0] for arm in arms if arm not in base):
        varied = {_series(arm) for arm in arms if arm.condition.startswith(f"{key}=")}
        swept = [
            arm
            for arm in arms
            if _series(arm) in varied and arm.condition.partition("=")[0] in (BASE, key)
        ]
        grids.append(_scores(tidy, f"sweep-{key}", f"Sweep of {key}", swept, "mc", _HEADLINE, True))
    return headline_tables(tidy) + [grid for grid in grids if grid.rows]


def subject(tidy: Tidy, dataset: str, model: str) -> str:
    """A dataset's name, with the model's where the study has several for it."""
    models = {arm.model for arm in tidy.manifest.arms if arm.dataset == dataset}
    return dataset if len(models) == 1 else f"{dataset} {model}"


def heading(metric: str) -> str:
    return METRICS[metric].label + _ARROWS[METRICS[metric].better]


def _scores(
    tidy: Tidy,
    name: str,
    title: str,
    arms: Sequence[Arm],
    inference: str,
    metrics: Sequence[str],
    cost: bool = False,
) -> Grid:
    results = tidy.results[tidy.results.inference == inference]
    metrics = [metric for metric in metrics if results[metric].notna().any()]
    groups = dict(iter(results.groupby(ARM)))
    swept = any(arm.condition != BASE for arm in arms)
    rows: list[list[Cell | str]] = []
    for arm in arms:
        runs = groups.get((*_series(arm), arm.condition), results[:0])
        row: list[Cell | str] = [subject(tidy, arm.dataset, arm.model), arm.method]
        row += [arm.condition] * swept
        row += [_estimate(runs[metric]) for metric in metrics]
        if cost:
            seconds, steps = runs.seconds.mean(), runs.steps.mean()
            row.append(
                Cell(significant(seconds, 2) + "†" * bool((runs["stack"] > 1).any()), seconds)
            )
            row.append(Cell(significant(steps, 1), steps))
        rows.append([*row, _seeds(runs, len(arm.runs))])
    header = ["Dataset", "Method", *["Condition"] * swept, *map(heading, metrics)]
    header += ["Seconds", "Steps"] * cost + ["Seeds"]
    note = _SPREAD + " Cost is per seed, and counts every trial." * cost
    if cost and (results["stack"] > 1).any():
        note += " † Amortised over a stack of seeds; train.stack=1 gives stand-alone times."
    return Grid(name, title, header, rows, labels=2 + swept, note=note)


def _overview(tidy: Tidy, metric: str) -> Grid:
    """One metric, with a row per dataset and a column per method."""
    results = tidy.results.query("inference == 'mc' and condition == @BASE")
    methods = list(results.method.unique())
    rows: list[list[Cell | str]] = [
        [
            subject(tidy, str(dataset), str(model)),
            *(_estimate(runs[runs.method == m][metric]) for m in methods),
        ]
        for (dataset, model), runs in results.groupby(["dataset", "model"], sort=False)
    ]
    note = _SPREAD + " The results table says where seeds are missing." * tidy.incomplete
    return Grid(metric, f"Test {heading(metric)}", ["Dataset", *methods], rows, 1, note)


def _rates(tidy: Tidy) -> Grid:
    chosen = {run.arm.method for run in tidy.runs if run.learns_rates or run.trials}
    rates = tidy.dropout[tidy.dropout.method.isin(chosen) & (tidy.dropout.condition == BASE)]
    methods = list(rates.method.unique())
    rows: list[list[Cell | str]] = []
    for (dataset, model, layer), own in rates.groupby(["dataset", "model", "layer"], sort=False):
        cells = [_median(own[own.method == method].p) for method in methods]
        rows.append([subject(tidy, str(dataset), str(model)), str(layer), *cells])
    note = "The kept checkpoint's rates: median over seeds (lower to upper quartile)."
    return Grid(
        "rates", "Learned and searched rates", ["Dataset", "Layer", *methods], rows, 2, note
    )


def _robustness(tidy: Tidy) -> Grid:
    rows: list[list[Cell | str]] = []
    spread = robustness(tidy)
    for (dataset, model, method), layers in spread.groupby(ARM[:-1], sort=False):
        worst = layers.iloc[layers.logit_spread.argmax()]
        agreement = (
            f"{worst.layer}: {significant(worst.p_low, 2)} to {significant(worst.p_high, 2)}"
        )
        rows.append(
            [
                subject(tidy, str(dataset), str(model)),
                str(method),
                str(worst.starts),
                Cell(significant(worst.nll_spread, 2), worst.nll_spread),
                Cell(significant(worst.logit_spread, 2), worst.logit_spread),
                "collapsed to 0" if worst.collapsed else agreement,
            ]
        )
    header = ["Dataset", "Method", "Starts", "NLL spread", "Logit spread", "Last p"]
    note = (
        "A spread is the largest value less the smallest across starting rates: of the mean test "
        "NLL, and of the last logit (mean over seeds) of the layer that agrees least. Last p gives "
        "that layer's lowest and highest median."
    )
    return Grid("robustness", "Robustness to the starting rate", header, rows, 2, note)


def _series(arm: Arm) -> tuple[str, str, str]:
    return arm.dataset, arm.model, arm.method


def _estimate(values: "pd.Series[float]") -> Cell:
    estimate = Estimate.of(values)
    return Cell(str(estimate), estimate)


def _median(rates: "pd.Series[float]") -> Cell:
    low, median, high = (significant(rates.quantile(share), 2) for share in (0.25, 0.5, 0.75))
    return Cell(median if low == high else f"{median} ({low} to {high})", rates.median())


def _seeds(runs: pd.DataFrame, planned: int) -> str:
    """How many seeds a row averages, and what became of the others."""
    counts = {**runs.status.value_counts().to_dict(), "missing": planned - len(runs)}
    good = counts.pop("ok", 0)
    lost = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    return f"{good} of {planned} ({lost})" if lost else str(good)
