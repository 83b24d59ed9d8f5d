"""The tables that span the datasets: scores, rates and robustness."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from study.analysis.problem import Problem
from study.analysis.robustness import robustness
from study.metrics import METRICS
from study.report import columns, published
from study.report.formats import Cell, Table
from study.report.layers import spaced
from study.report.numbers import MISSING, listed, rate, rate_range, significant
from study.store.runs import BASE

_MOST_LAYERS = 6
_RATE_NOTE = "A rate under 0.001 is written as 0, which means no dropout."


def scores_table(
    problems: Sequence[Problem],
    name: str,
    title: str,
    metrics: Sequence[str],
    dropout_off: bool = False,
    cost: bool = False,
) -> Table:
    """Return a table with a row for each dataset and method, and a column for each metric."""
    selection = problems[0].selection
    results = selection.results.query("inference == 'mean'") if dropout_off else selection.judged
    results = results[results.condition == BASE]
    metrics = [metric for metric in metrics if results[metric].notna().any()]
    by_series = dict(iter(results.groupby(["dataset", "model", "method"])))
    rows: list[list[Cell | str]] = []
    for problem in problems:
        arms = problem.base_arms
        groups = [by_series.get(arm.series, results[:0]) for arm in arms]
        scored = [columns.score_cells(groups, metric) for metric in metrics]
        for arm, runs, *scores in zip(arms, groups, *scored, strict=True):
            labels = problem.name, columns.method_cell(selection, arm.method)
            rows.append([*labels, *scores, *columns.effort_cells(selection, arm, runs, cost)])
    header = ["Dataset", "Method", *columns.header(metrics, cost)]
    note = columns.SCORE_NOTE + columns.adjusted_note(rows) + columns.uncertainty_note(metrics)
    if cost:
        note += f" {columns.cost_note(selection, results)}"
    if not dropout_off and (off := [each.name for each in problems if each.inference == "mean"]):
        note += f" With dropout off, as inference=mean asks: {', '.join(off)}."
    return Table(name, title, header, rows, 2, note)


def metric_table(problems: Sequence[Problem], metric: str) -> Table:
    """Return one metric, with a row for each dataset, a column for each method, and mean ranks."""
    selection = problems[0].selection
    rows: list[list[Cell | str]] = []
    means = []
    for problem in problems:
        results = problem.results[["method", "seed", metric]]
        if results[metric].notna().any():
            groups = [results[results.method == method] for method in selection.methods]
            cells = columns.score_cells(groups, metric)
            rows.append([problem.name, *cells])
            means.append([cell.mean for cell in cells])
    labels = [selection.method_label(method) for method in selection.methods]
    note = columns.SCORE_NOTE + columns.adjusted_note(rows)
    if selection.incomplete:
        note += " The leaderboards say where seeds are missing."
    if len(rows) > 1:
        losses = METRICS[metric].sign * pd.DataFrame(means)
        ranks = losses.dropna(axis=1).rank(axis=1).mean()
        unranked = [label for place, label in enumerate(labels) if place not in ranks]
        note += _ranks_note(len(rows), unranked)
        rows.append(["Mean rank", *_rank_cells(ranks.reindex(losses.columns))])
    title = f"{columns.heading(metric)} of each method on each dataset"
    names = ["Dataset", *map(selection.label, selection.methods)]
    return Table(metric, title, ["Dataset", *labels], rows, 1, note, csv_header=names)


def _rank_cells(ranks: "pd.Series[float]") -> list[Cell]:
    best = significant(ranks.min(), 2) if ranks.count() > 1 else None
    return [Cell(significant(rank, 2), rank, significant(rank, 2) == best) for rank in ranks]


def _ranks_note(datasets: int, unranked: Sequence[str]) -> str:
    """Explain the mean ranks, which leave out any method that lacks a dataset."""
    note = f" Ranks are averaged over all {datasets} rows."
    if unranked:
        names = listed([f'"{label}"' for label in unranked])
        note += f" Not ranked, for lack of a score in some row: {names}."
    return note


def published_table(problems: Sequence[Problem]) -> Table:
    """Return the literature's figures for those datasets that use the published splits."""
    selection = problems[0].selection
    rows: list[list[Cell | str]] = []
    for metric, by_dataset in published.UCI.items():
        for name, figures in by_dataset.items():
            if (info := selection.manifest.datasets.get(name)) and info.published_splits:
                cells = (Cell(figure, float(figure)) if figure else MISSING for figure in figures)
                rows.append([METRICS[metric].label, selection.label(name), *cells])
    header = ["Metric", "Dataset", *published.UCI_HEADER]
    return Table("published", "Published figures", header, rows, 2, published.UCI_SOURCES)


def rates_table(problems: Sequence[Problem]) -> Table:
    """Return the saved models' rates, with a row for each layer and a column for each method."""
    selection = problems[0].selection
    chosen = [(problem.name, problem.chosen_rates()) for problem in problems]
    methods = list(dict.fromkeys(method for _, rates in chosen for method in rates.method))
    rows: list[list[Cell | str]] = []
    for name, rates in chosen:
        for layer in spaced(list(rates.layer.unique()), _MOST_LAYERS):
            saved = rates[rates.layer == layer]
            rows.append([name, layer, *(_median(saved.p[saved.method == m]) for m in methods)])
    note = f"The saved models' rates: median over seeds (lower to upper quartile). {_RATE_NOTE}"
    if any(rates.layer.nunique() > _MOST_LAYERS for _, rates in chosen):
        note += f" Of a deep network, {_MOST_LAYERS} layers are shown; dropout.csv has all."
    header = ["Dataset", "Layer", *map(selection.method_label, methods)]
    names = ["Dataset", "Layer", *map(selection.label, methods)]
    return Table("rates", "Learned and searched rates", header, rows, 2, note, csv_header=names)


def _median(rates: "pd.Series[float]") -> Cell:
    low, median, high = map(rate, rates.quantile([0.25, 0.5, 0.75]))
    return Cell(median if low == high else f"{median} ({low} to {high})", rates.median())


def robustness_table(problems: Sequence[Problem]) -> Table:
    """Return how far each learned method's score and rates move with its starting rate."""
    selection = problems[0].selection
    rows: list[list[Cell | str]] = []
    spread = robustness(selection)
    for problem in problems:
        for method, layers in problem.rows(spread).groupby("method", sort=False):
            saved = least_agreeing(layers)
            last = layers.iloc[int(layers.logit_spread.argmax())]
            last_rates = f"{last.layer}: {rate_range([last.p_low, last.p_high])}"
            row: list[Cell | str] = [
                problem.name,
                columns.method_cell(selection, str(method)),
                str(last.starts),
                Cell(f"{last.nll_spread:.3f}", last.nll_spread),
                f"{saved.layer}: {rate_range([saved.saved_low, saved.saved_high])}",
                "collapsed to 0" if last.collapsed else last_rates,
                Cell(f"{last.logit_spread:.2f}", last.logit_spread),
            ]
            rows.append(row)
    header = ["Dataset", "Method", "Starts", "NLL spread", "Saved p", "Last p", "Logit spread"]
    note = (
        "A spread is the largest value less the smallest across the starting rates. Saved p is the "
        "saved model's dropout rate and Last p the last step's, each as the range of the starts' "
        "medians in the layer that agrees least. Logit spread is that of log(p / (1 - p)) at the "
        "last step, as a mean over seeds: 0.7 is a factor of two between small rates. "
        f"{_RATE_NOTE}"
    )
    return Table("robustness", "Robustness to the starting rate", header, rows, 2, note)


def least_agreeing(layers: pd.DataFrame) -> "pd.Series[Any]":
    """Return the row of `robustness` for the layer whose saved rate depends most on the start."""
    return layers.iloc[int((layers.saved_high - layers.saved_low).argmax())]
