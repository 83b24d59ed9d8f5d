"""The report's tables."""

from collections.abc import Sequence

import pandas as pd

from study.metrics import METRICS
from study.report import published
from study.report.cells import (
    COST_HEADER,
    SPREAD_NOTE,
    cost_cells,
    cost_note,
    estimate_cell,
    heading,
    number_cell,
    seeds_cell,
)
from study.report.grid import Cell, Grid
from study.report.numbers import MISSING, significant
from study.report.subject import Subject, spaced, subjects
from study.running.records import BASE, Arm
from study.running.robustness import robustness
from study.running.tidy import ARM, Tidy

_HEADLINE = ("nll", "rmse", "accuracy", "miou", "calibration_rmse")
_MOST_LAYERS = 6


def headline_tables(tidy: Tidy) -> list[Grid]:
    """Those that the terminal shows too."""
    base = [arm for arm in tidy.manifest.arms if arm.condition == BASE]
    results = _scores(tidy, "results", "Results", base, "mc", _HEADLINE, cost=True)
    return [grid for grid in (results, _rates(tidy), _robustness(tidy)) if grid.rows]


def further_tables(tidy: Tidy) -> list[Grid]:
    arms = tidy.manifest.arms
    base = [arm for arm in arms if arm.condition == BASE]
    others = [name for name in METRICS if name not in _HEADLINE]
    grids = [
        *(_overview(tidy, metric) for metric in ("nll", "rmse")),
        _published(tidy),
        _scores(tidy, "results-more", "Further metrics", base, "mc", others),
        _scores(tidy, "results-mean", "Results with dropout off", base, "mean", _HEADLINE),
    ]
    for key in dict.fromkeys(arm.swept_key for arm in arms if arm.swept_key):
        varied = {arm.series for arm in arms if arm.swept_key == key}
        swept = [arm for arm in arms if arm.series in varied and arm.swept_key in (None, key)]
        grids.append(_scores(tidy, f"sweep-{key}", f"Sweep of {key}", swept, "mc", _HEADLINE, True))
    return [grid for grid in grids if grid.rows]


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
    swept = any(arm.swept_key for arm in arms)
    rows: list[list[Cell | str]] = []
    for arm in arms:
        runs = groups.get((*arm.series, arm.condition), results[:0])
        labels = [Subject(tidy, arm.dataset, arm.model).name, arm.method, *[arm.condition] * swept]
        scores = [estimate_cell(runs[metric]) for metric in metrics]
        rows.append([*labels, *scores, *cost_cells(runs) * cost, seeds_cell(runs, len(arm.runs))])
    header = ["Dataset", "Method", *["Condition"] * swept, *map(heading, metrics)]
    header += [*COST_HEADER * cost, "Seeds"]
    return Grid(name, title, header, rows, 2 + swept, cost_note(results) if cost else SPREAD_NOTE)


def _overview(tidy: Tidy, metric: str) -> Grid:
    """One metric, with a row per dataset and a column per method."""
    methods = list(dict.fromkeys(arm.method for arm in tidy.manifest.arms))
    rows: list[list[Cell | str]] = []
    for subject in subjects(tidy):
        runs = subject.base(tidy.results)
        if runs[metric].isna().all():
            continue
        rows.append(
            [subject.name, *(estimate_cell(runs[runs.method == m][metric]) for m in methods)]
        )
    note = SPREAD_NOTE + " The results table says where seeds are missing." * tidy.incomplete
    return Grid(metric, f"Test {heading(metric)}", ["Dataset", *methods], rows, 1, note)


def _published(tidy: Tidy) -> Grid:
    rows: list[list[Cell | str]] = [
        [METRICS[metric].label, name, *(Cell(f, float(f)) if f else MISSING for f in figures)]
        for metric, by_dataset in published.UCI.items()
        for name, figures in by_dataset.items()
        if name in tidy.manifest.datasets
    ]
    header = ["Metric", "Dataset", *published.UCI_HEADER]
    return Grid("published", "Published figures", header, rows, 2, published.UCI_SOURCES)


def _rates(tidy: Tidy) -> Grid:
    chosen = {subject.name: subject.chosen_rates() for subject in subjects(tidy)}
    methods = list(dict.fromkeys(method for rates in chosen.values() for method in rates.method))
    rows: list[list[Cell | str]] = []
    note = "The kept checkpoint's rates: median over seeds (lower to upper quartile)."
    for name, rates in chosen.items():
        for layer in spaced(list(rates.layer.unique()), _MOST_LAYERS):
            own = rates[rates.layer == layer]
            rows.append([name, layer, *(_median(own[own.method == m].p) for m in methods)])
    if any(rates.layer.nunique() > _MOST_LAYERS for rates in chosen.values()):
        note += f" Of a deep network, {_MOST_LAYERS} layers are shown; dropout.csv has all."
    return Grid(
        "rates", "Learned and searched rates", ["Dataset", "Layer", *methods], rows, 2, note
    )


def _robustness(tidy: Tidy) -> Grid:
    rows: list[list[Cell | str]] = []
    spread = robustness(tidy)
    for subject in subjects(tidy):
        for method, layers in subject.own(spread).groupby("method", sort=False):
            worst = layers.iloc[int(layers.logit_spread.argmax())]
            last = f"{worst.layer}: {significant(worst.p_low, 2)} to {significant(worst.p_high, 2)}"
            spreads = number_cell(worst.nll_spread), number_cell(worst.logit_spread)
            last = "collapsed to 0" if worst.collapsed else last
            rows.append([subject.name, str(method), str(worst.starts), *spreads, last])
    header = ["Dataset", "Method", "Starts", "NLL spread", "Logit spread", "Last p"]
    note = (
        "A spread is the largest value less the smallest across starting rates: of the mean test "
        "NLL, and of the last logit (mean over seeds) of the layer that agrees least. Last p gives "
        "that layer's lowest and highest median."
    )
    return Grid("robustness", "Robustness to the starting rate", header, rows, 2, note)


def _median(rates: "pd.Series[float]") -> Cell:
    low, median, high = (significant(rates.quantile(share), 2) for share in (0.25, 0.5, 0.75))
    return Cell(median if low == high else f"{median} ({low} to {high})", rates.median())
