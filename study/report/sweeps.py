"""The table and the figure of a sweep: score, rates and uncertainty by the swept key's value."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from study.analysis.problem import Problem, problems, spaced, without_posthoc
from study.analysis.selection import Selection
from study.config.keys import as_typed
from study.methods import CHANCE, rank
from study.metrics import METRICS
from study.report import columns, style
from study.report.formats import Cell, Table
from study.store.runs import Arm
from study.store.tables import CELL

_DASHES: tuple[Any, ...] = ("", (4, 1.5), (1, 1), (4, 1, 1, 1))


def swept_keys(arms: list[Arm]) -> list[str]:
    return list(dict.fromkeys(arm.swept_key for arm in arms if arm.swept_key))


def sweep_table(selection: Selection, key: str) -> Table:
    results = selection.judged
    wanted = *columns.main_metrics(selection), "aleatoric", "epistemic"
    metrics = [metric for metric in wanted if results[metric].notna().any()]
    rows: list[list[Cell | str]] = []
    for problem in problems(selection):
        finished = problem.rows(results)
        for arm in _arms(problem, key):
            runs = finished[(finished.method == arm.method) & (finished.condition == arm.condition)]
            labels = problem.name, selection.label(arm.method), as_typed(arm.settings[key])
            scores = (columns.estimate_cell(runs[metric]) for metric in metrics)
            rows.append([*labels, *scores, *columns.effort_cells(selection, arm, runs)])
    header = ["Dataset", "Method", key, *columns.header(metrics)]
    note = f"{columns.SPREAD_NOTE} {columns.cost_note(selection, results)}"
    return Table(f"sweep-{key}", f"Sweep of {key}", header, rows, 3, note)


def sweep_figure(problem: Problem, key: str) -> Figure | None:
    arms = _arms(problem, key)
    varied, values = {arm.method for arm in arms}, {a.condition: a.settings[key] for a in arms}
    order = list(values)
    results = problem.rows(problem.selection.judged).query("status == 'ok'")
    varied = {m for m in varied if m != CHANCE and not problem.is_echo(m)} or varied
    results = results[results.method.isin(varied) & results.condition.isin(order)]
    if results.empty:
        return None
    results = results.assign(place=results.condition.map(order.index))
    regression = problem.info.task == "regression"
    chart = style.Chart(problem, rows=3 if regression else 2, height=4.8 if regression else 3.7)
    axes = chart.axes

    chart.lines(axes[0], results, "place", problem.metric, errorbar="se")
    axes[0].set(ylabel=METRICS[problem.metric].axis("test"))
    rates = without_posthoc(problem.selection.dropout).merge(results[[*CELL, "place"]], on=CELL)
    layers = spaced(list(rates.layer.unique()), len(_DASHES))
    rates = rates[rates.layer.isin(layers) & (rates.p > 0)]
    _dashed(chart, axes[1], rates.assign(value=rates.p.clip(lower=style.LOWEST_RATE)), "layer")
    style.rate_axis(axes[1])
    if regression:
        parts = results.melt(["method", "place"], ["aleatoric", "epistemic"], "part")
        _dashed(chart, axes[2], parts.assign(value=parts.value**0.5).query("value > 0"), "part")
        axes[2].set(yscale="log", ylabel="std (target units)")
        style.plain_log_ticks(axes[2].yaxis)

    labels = [as_typed(values[condition]) for condition in order]
    crowded = len(labels) * max(map(len, labels)) > 10 * chart.figure.get_figwidth()
    axes[-1].set_xticks(range(len(order)), labels, rotation=35 * crowded)
    axes[-1].set(xlabel=key)
    return chart.with_legend(results.method)


def _dashed(chart: style.Chart, ax: Axes, table: pd.DataFrame, by: str) -> None:
    """The median `value`, with colour for the method and dashes for `by`."""
    if table.empty:
        return
    dashes = dict(zip(table[by].unique(), _DASHES, strict=False))
    medians: dict[str, Any] = {
        "estimator": "median",
        "style": by,
        "dashes": dashes,
        "markers": False,
    }
    medians["errorbar"] = "pi", 50
    for method, rows in table.groupby("method", sort=False):
        # A post-hoc step has its base's colour, so only a marker sets it apart.
        marker = chart.looks[str(method)].marker if rank(str(method))[0] else ""
        chart.lines(ax, rows, "place", "value", marker=marker, **medians)
    labels = style.short_names(dashes)
    handles = [
        Line2D([], [], color="0.3", linestyle=(0, dash) if dash else "-", label=labels[name])
        for name, dash in dashes.items()
    ]
    style.legend_above(ax, handles)


def _arms(problem: Problem, key: str) -> list[Arm]:
    """Those that vary the key, with their base, by method and then by value."""
    methods = list(dict.fromkeys(arm.method for arm in problem.arms if arm.swept_key == key))
    arms = [arm for arm in problem.arms if arm.method in methods and arm.swept_key in (None, key)]
    return sorted(arms, key=lambda a: (methods.index(a.method), _value_order(a.settings[key])))


def _value_order(value: object) -> tuple[int, object]:
    """Numbers and lists of widths in their order, and then words."""
    if isinstance(value, int | float | list):
        return 0, value if isinstance(value, list) else [value]
    return 1, str(value)
