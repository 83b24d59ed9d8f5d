"""The report's tables."""

from collections.abc import Sequence

import pandas as pd

from study.analysis.robustness import robustness
from study.analysis.selection import Selection
from study.metrics.registry import METRICS
from study.report import published
from study.report.columns import (
    COST_HEADER,
    SCORE_NOTE,
    cost_cells,
    cost_note,
    heading,
    main_metrics,
    number_cell,
    score_cells,
    seeds_cell,
)
from study.report.formats import Cell, Table
from study.report.numbers import MISSING, significant
from study.report.problem import problems, spaced
from study.report.sweeps import sweep_table
from study.store.tables import ARM

_MOST_LAYERS = 6


def headline_tables(selection: Selection) -> list[Table]:
    """Those that the terminal shows too."""
    results = _scores(selection, "results", "Results", None, main_metrics(selection), cost=True)
    return [table for table in (results, _rates(selection), _robustness(selection)) if table.rows]


def further_tables(selection: Selection) -> list[Table]:
    arms = selection.manifest.arms
    others = [name for name in METRICS if name not in main_metrics(selection)]
    overviews = [*(arm.metric for arm in arms), "nll", "rmse"]
    tables = [
        *(_overview(selection, metric) for metric in dict.fromkeys(overviews)),
        _published(selection),
        _scores(selection, "results-more", "Further metrics", None, others),
        _scores(
            selection, "results-mean", "Results with dropout off", "mean", main_metrics(selection)
        ),
    ]
    tables += [
        sweep_table(selection, key) for key in dict.fromkeys(a.swept_key for a in arms) if key
    ]
    return [table for table in tables if table.rows]


def _scores(
    selection: Selection,
    name: str,
    title: str,
    inference: str | None,
    metrics: Sequence[str],
    cost: bool = False,
) -> Table:
    """Without an `inference`, each run's is the one that its study goes by."""
    results = (
        selection.results[selection.results.inference == inference]
        if inference
        else selection.judged
    )
    metrics = [metric for metric in metrics if results[metric].notna().any()]
    by_arm = dict(iter(results.groupby(ARM)))
    rows: list[list[Cell | str]] = []
    for problem in problems(selection):
        own = problem.base_arms
        groups = [by_arm.get((*arm.series, arm.condition), results[:0]) for arm in own]
        columns = [score_cells(problem, groups, metric) for metric in metrics]
        for arm, runs, *scores in zip(own, groups, *columns, strict=True):
            labels = [problem.name, selection.label(arm.method)]
            costs = cost_cells(selection, runs) if cost else []
            rows.append([*labels, *scores, *costs, seeds_cell(runs, len(arm.runs))])
    header = ["Dataset", "Method", *map(heading, metrics)]
    header += [*COST_HEADER * cost, "Seeds"]
    note = f"{SCORE_NOTE} {cost_note(selection, results)}" if cost else SCORE_NOTE
    if not inference and (off := [s.name for s in problems(selection) if s.inference == "mean"]):
        note += f" With dropout off, as inference=mean asks: {', '.join(off)}."
    return Table(name, title, header, rows, 2, note)


def _overview(selection: Selection, metric: str) -> Table:
    """One metric, with a row per dataset and a column per method, and their mean ranks."""
    methods = list(dict.fromkeys(arm.method for arm in selection.manifest.arms))
    rows: list[list[Cell | str]] = []
    means = []
    for problem in problems(selection):
        results = problem.base(selection.results)
        if results[metric].notna().any():
            groups = [results[results.method == method] for method in methods]
            rows.append([problem.name, *score_cells(problem, groups, metric)])
            means.append([runs[metric].mean() for runs in groups])
    note = SCORE_NOTE + " The results table says where seeds are missing." * selection.incomplete
    if len(complete := pd.DataFrame(means).dropna()) > 1:
        rows.append(["Mean rank", *(number_cell(rank) for rank in complete.rank(axis=1).mean())])
        note += f" Ranks are over the {len(complete)} rows that have every method."
    header = ["Dataset", *map(selection.label, methods)]
    return Table(metric, f"Test {heading(metric)} and mean ranks", header, rows, 1, note)


def _published(selection: Selection) -> Table:
    rows: list[list[Cell | str]] = [
        [
            METRICS[metric].label,
            selection.label(name),
            *(Cell(f, float(f)) if f else MISSING for f in figures),
        ]
        for metric, by_dataset in published.UCI.items()
        for name, figures in by_dataset.items()
        if (info := selection.manifest.datasets.get(name)) and info.published_splits
    ]
    header = ["Metric", "Dataset", *published.UCI_HEADER]
    return Table("published", "Published figures", header, rows, 2, published.UCI_SOURCES)


def _rates(selection: Selection) -> Table:
    chosen = [(problem.name, problem.chosen_rates()) for problem in problems(selection)]
    methods = list(dict.fromkeys(method for _, rates in chosen for method in rates.method))
    rows: list[list[Cell | str]] = []
    note = "The kept checkpoint's rates: median over seeds (lower to upper quartile)."
    for name, rates in chosen:
        for layer in spaced(list(rates.layer.unique()), _MOST_LAYERS):
            own = rates[rates.layer == layer]
            rows.append([name, layer, *(_median(own[own.method == m].p) for m in methods)])
    if any(rates.layer.nunique() > _MOST_LAYERS for _, rates in chosen):
        note += f" Of a deep network, {_MOST_LAYERS} layers are shown; dropout.csv has all."
    return Table(
        "rates",
        "Learned and searched rates",
        ["Dataset", "Layer", *map(selection.label, methods)],
        rows,
        2,
        note,
    )


def _robustness(selection: Selection) -> Table:
    rows: list[list[Cell | str]] = []
    spread = robustness(selection)
    for problem in problems(selection):
        for method, layers in problem.rows(spread).groupby("method", sort=False):
            worst = layers.iloc[int(layers.logit_spread.argmax())]
            last = f"{worst.layer}: {significant(worst.p_low, 2)} to {significant(worst.p_high, 2)}"
            spreads = number_cell(worst.nll_spread), number_cell(worst.logit_spread)
            last = "collapsed to 0" if worst.collapsed else last
            rows.append(
                [problem.name, selection.label(str(method)), str(worst.starts), *spreads, last]
            )
    header = ["Dataset", "Method", "Starts", "NLL spread", "Logit spread", "Last p"]
    note = (
        "A spread is the largest value less the smallest across starting rates: of the mean test "
        "NLL, and of the last logit (mean over seeds) of the layer that agrees least. Last p gives "
        "that layer's lowest and highest median."
    )
    return Table("robustness", "Robustness to the starting rate", header, rows, 2, note)


def _median(rates: "pd.Series[float]") -> Cell:
    low, median, high = (
        significant(float(rates.quantile(share)), 2) for share in (0.25, 0.5, 0.75)
    )
    return Cell(median if low == high else f"{median} ({low} to {high})", rates.median())
