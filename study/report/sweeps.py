"""The table and the figure of a sweep: score, rates and uncertainty by the swept key's value."""

from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from study.analysis.selection import Selection
from study.config.keys import as_typed
from study.metrics.registry import METRICS
from study.report import style
from study.report.columns import (
    COST_HEADER,
    SPREAD_NOTE,
    cost_cells,
    cost_note,
    estimate_cell,
    heading,
    main_metrics,
    seeds_cell,
)
from study.report.formats import Cell, Table
from study.report.problem import Problem, problems, spaced
from study.store.runs import Arm
from study.store.tables import CELL

_DASHES: tuple[Any, ...] = ("", (4, 1.5), (1, 1), (4, 1, 1, 1))


def swept_keys(problem: Problem) -> list[str]:
    return list(dict.fromkeys(arm.swept_key for arm in problem.arms if arm.swept_key))


def sweep_table(selection: Selection, key: str) -> Table:
    results = selection.judged
    metrics = [
        m for m in (*main_metrics(selection), "aleatoric", "epistemic") if results[m].notna().any()
    ]
    rows: list[list[Cell | str]] = []
    for problem in problems(selection):
        own = problem.rows(results)
        for arm in _arms(problem, key):
            runs = own[(own.method == arm.method) & (own.condition == arm.condition)]
            labels = problem.name, selection.label(arm.method), as_typed(arm.settings[key])
            scores = (estimate_cell(runs[metric]) for metric in metrics)
            rows.append(
                [*labels, *scores, *cost_cells(selection, runs), seeds_cell(runs, len(arm.runs))]
            )
    header = ["Dataset", "Method", key, *map(heading, metrics), *COST_HEADER, "Seeds"]
    note = f"{SPREAD_NOTE} {cost_note(selection, results)}"
    return Table(f"sweep-{key}", f"Sweep of {key}", header, rows, 3, note)


def sweep_figure(problem: Problem, key: str) -> Figure | None:
    arms = _arms(problem, key)
    varied, values = {arm.method for arm in arms}, {a.condition: a.settings[key] for a in arms}
    order = list(values)
    results = problem.rows(problem.selection.judged).query("status == 'ok'")
    results = results[results.method.isin(varied) & results.condition.isin(order)]
    if results.empty:
        return None
    results = results.assign(place=results.condition.map(order.index))
    methods = list(results.method.unique())
    regression = problem.info.task == "regression"
    figure, axes = problem.figure(rows=3 if regression else 2, height=4.8 if regression else 3.7)

    lines = style.method_lines(methods) | style.ERROR_BAND
    sns.lineplot(results, x="place", y=problem.metric, ax=axes[0], **lines)
    axes[0].set(ylabel=METRICS[problem.metric].axis("test"))
    rates = problem.selection.dropout.merge(results[[*CELL, "place"]], on=CELL)
    rates = rates[
        rates.layer.isin(spaced(list(rates.layer.unique()), len(_DASHES))) & (rates.p > 0)
    ]
    _dashed(axes[1], rates.assign(value=rates.p.clip(lower=style.LOWEST_RATE)), "layer", methods)
    style.rate_axis(axes[1])
    if regression:
        parts = results.melt(["method", "place"], ["aleatoric", "epistemic"], "part")
        _dashed(axes[2], parts[parts.value > 0].assign(value=parts.value**0.5), "part", methods)
        axes[2].set(yscale="log", ylabel="std (target units)")
        style.plain_log_ticks(axes[2].yaxis)

    labels = [as_typed(values[condition]) for condition in order]
    crowded = len(labels) * max(map(len, labels)) > 10 * figure.get_figwidth()
    axes[-1].set_xticks(range(len(order)), labels, rotation=35 * crowded)
    axes[-1].set(xlabel=key)
    problem.legend(figure, methods)
    return figure


def _dashed(ax: Axes, table: pd.DataFrame, by: str, methods: list[str]) -> None:
    """The median `value`, with colour for the method and dashes for `by`."""
    if table.empty:
        return
    dashes = dict(zip(table[by].unique(), _DASHES, strict=False))
    looks = {**style.method_lines(methods), "style": by, "dashes": dashes, "markers": False}
    sns.lineplot(table, x="place", y="value", estimator="median", errorbar=None, ax=ax, **looks)
    handles = [
        Line2D([], [], color="0.3", linestyle=(0, dash) if dash else "-", label=style.short(name))
        for name, dash in dashes.items()
    ]
    style.legend_above(ax, handles)


def _arms(problem: Problem, key: str) -> list[Arm]:
    """Those that vary the key, with their base, by method and then by value."""
    methods = list(dict.fromkeys(arm.method for arm in problem.arms if arm.swept_key == key))
    arms = [arm for arm in problem.arms if arm.method in methods and arm.swept_key in (None, key)]
    return sorted(arms, key=lambda arm: (methods.index(arm.method), _rank(arm.settings[key])))


def _rank(value: object) -> tuple[int, object]:
    """Numbers and lists of widths in their order, and then words."""
    if isinstance(value, int | float | list):
        return 0, value if isinstance(value, list) else [value]
    return 1, str(value)
