"""The report's tables."""

from collections.abc import Sequence

import pandas as pd

from study.analysis.problem import comparable_means, problems, spaced
from study.analysis.robustness import robustness
from study.analysis.selection import Selection
from study.metrics import METRICS
from study.report import columns, published
from study.report.formats import Cell, Table
from study.report.numbers import MISSING, significant
from study.report.sweep_table import sweep_table, swept_keys
from study.store.tables import ARM

_MOST_LAYERS = 6


def headline_tables(selection: Selection) -> list[Table]:
    """Those that the terminal shows too."""
    results = _scores(selection, "results", "Results", columns.main_metrics(selection), cost=True)
    return [table for table in (results, _rates(selection), _robustness(selection)) if table.rows]


def further_tables(selection: Selection) -> list[Table]:
    arms, main = selection.manifest.arms, columns.main_metrics(selection)
    others = [name for name in METRICS if name not in main]
    overviews = dict.fromkeys([*(arm.metric for arm in arms), "nll", "rmse"])
    return [
        *(_overview(selection, metric) for metric in overviews),
        _published(selection),
        _scores(selection, "results-more", "Further metrics", others),
        _scores(selection, "results-mean", "Results with dropout off", main, dropout_off=True),
        *(sweep_table(selection, key) for key in swept_keys(arms)),
    ]


def _scores(
    selection: Selection,
    name: str,
    title: str,
    metrics: Sequence[str],
    dropout_off: bool = False,
    cost: bool = False,
) -> Table:
    results = selection.results.query("inference == 'mean'") if dropout_off else selection.judged
    metrics = [metric for metric in metrics if results[metric].notna().any()]
    by_arm = dict(iter(results.groupby(ARM)))
    rows: list[list[Cell | str]] = []
    for problem in problems(selection):
        arms = problem.base_arms
        groups = [by_arm.get((*arm.series, arm.condition), results[:0]) for arm in arms]
        scored = [columns.score_cells(problem, groups, metric) for metric in metrics]
        for arm, runs, *scores in zip(arms, groups, *scored, strict=True):
            labels = [problem.name, selection.label(arm.method)]
            rows.append([*labels, *scores, *columns.effort_cells(selection, arm, runs, cost)])
    header = ["Dataset", "Method", *columns.header(metrics, cost)]
    note = columns.SCORE_NOTE + f" {columns.cost_note(selection, results)}" * cost
    note += _unequal_seeds_note(selection)
    if not dropout_off and (off := [p.name for p in problems(selection) if p.inference == "mean"]):
        note += f" With dropout off, as inference=mean asks: {', '.join(off)}."
    return Table(name, title, header, rows, 2, note)


def _unequal_seeds_note(selection: Selection) -> str:
    if all(len({len(arm.runs) for arm in each.base_arms}) == 1 for each in problems(selection)):
        return ""
    return (
        " Methods that were no longer in question have fewer seeds, so the best is found from "
        "differences on shared seeds, and need not have the best mean."
    )


def _overview(selection: Selection, metric: str) -> Table:
    """One metric, with a row per dataset and a column per method, and their mean ranks."""
    rows: list[list[Cell | str]] = []
    means = []
    for problem in problems(selection):
        results = problem.results
        if results[metric].notna().any():
            groups = [results[results.method == method] for method in selection.methods]
            rows.append([problem.name, *columns.score_cells(problem, groups, metric)])
            means.append(METRICS[metric].sign * comparable_means(groups, metric))
    note = columns.SCORE_NOTE + _unequal_seeds_note(selection)
    if selection.incomplete:
        note += " The results table says where seeds are missing."
    if len(complete := pd.DataFrame(means).dropna()) > 1:
        rows.append(["Mean rank", *map(columns.number_cell, complete.rank(axis=1).mean())])
        note += f" Ranks are over the {len(complete)} rows that have every method."
    header = ["Dataset", *map(selection.label, selection.methods)]
    return Table(metric, f"Test {columns.heading(metric)} and mean ranks", header, rows, 1, note)


def _published(selection: Selection) -> Table:
    rows: list[list[Cell | str]] = []
    for metric, by_dataset in published.UCI.items():
        for name, figures in by_dataset.items():
            if (info := selection.manifest.datasets.get(name)) and info.published_splits:
                cells = (Cell(figure, float(figure)) if figure else MISSING for figure in figures)
                rows.append([METRICS[metric].label, selection.label(name), *cells])
    header = ["Metric", "Dataset", *published.UCI_HEADER]
    return Table("published", "Published figures", header, rows, 2, published.UCI_SOURCES)


def _rates(selection: Selection) -> Table:
    chosen = [(problem.name, problem.chosen_rates()) for problem in problems(selection)]
    methods = list(dict.fromkeys(method for _, rates in chosen for method in rates.method))
    rows: list[list[Cell | str]] = []
    note = "The kept checkpoint's rates: median over seeds (lower to upper quartile)."
    for name, rates in chosen:
        for layer in spaced(list(rates.layer.unique()), _MOST_LAYERS):
            kept = rates[rates.layer == layer]
            rows.append([name, layer, *(_median(kept[kept.method == m].p) for m in methods)])
    if any(rates.layer.nunique() > _MOST_LAYERS for _, rates in chosen):
        note += f" Of a deep network, {_MOST_LAYERS} layers are shown; dropout.csv has all."
    header = ["Dataset", "Layer", *map(selection.label, methods)]
    return Table("rates", "Learned and searched rates", header, rows, 2, note)


def _robustness(selection: Selection) -> Table:
    rows: list[list[Cell | str]] = []
    spread = robustness(selection)
    for problem in problems(selection):
        for method, layers in problem.rows(spread).groupby("method", sort=False):
            worst = layers.iloc[int(layers.logit_spread.argmax())]
            last = f"{worst.layer}: {significant(worst.p_low, 2)} to {significant(worst.p_high, 2)}"
            spreads = columns.number_cell(worst.nll_spread), columns.number_cell(worst.logit_spread)
            last = "collapsed to 0" if worst.collapsed else last
            labels = problem.name, selection.label(str(method))
            rows.append([*labels, str(worst.starts), *spreads, last])
    header = ["Dataset", "Method", "Starts", "NLL spread", "Logit spread", "Last p"]
    note = (
        "A spread is the largest value less the smallest across starting rates: of the mean test "
        "NLL, and of the last logit (mean over seeds) of the layer that agrees least. Last p gives "
        "that layer's lowest and highest median."
    )
    return Table("robustness", "Robustness to the starting rate", header, rows, 2, note)


def _median(rates: "pd.Series[float]") -> Cell:
    low, median, high = (significant(rate, 2) for rate in rates.quantile([0.25, 0.5, 0.75]))
    return Cell(median if low == high else f"{median} ({low} to {high})", rates.median())
