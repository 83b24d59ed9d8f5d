"""The figure of a sweep: score, rates and uncertainty by the swept key's value."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from study.analysis.problem import Problem, spaced, without_posthoc
from study.config.keys import as_typed
from study.methods import CHANCE, rank
from study.metrics import METRICS
from study.report.figures import style
from study.report.sweep_table import swept_arms
from study.store.tables import CELL

_DASHES: tuple[Any, ...] = ("", (4, 1.5), (1, 1), (4, 1, 1, 1))


def sweep_figure(problem: Problem, key: str) -> Figure | None:
    arms = swept_arms(problem, key)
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
