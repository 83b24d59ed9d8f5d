"""The figure of a sweep: score, rates and uncertainty against the swept key's values."""

from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from study.config.keys import as_typed
from study.report import style
from study.report.subject import Subject, spaced
from study.running.tidy import CELL

_DASHES: tuple[Any, ...] = ("", (4, 1.5), (1, 1), (4, 1, 1, 1))


def swept_keys(subject: Subject) -> list[str]:
    return list(dict.fromkeys(arm.swept_key for arm in subject.arms if arm.swept_key))


def sweep_figure(subject: Subject, key: str) -> Figure | None:
    varied = {arm.method for arm in subject.arms if arm.swept_key == key}
    arms = [a for a in subject.arms if a.method in varied and a.swept_key in (None, key)]
    values = {arm.condition: arm.settings[key] for arm in arms}
    order = sorted(values, key=lambda condition: _rank(values[condition]))
    results = subject.own(subject.evidence.results).query("inference == 'mc' and status == 'ok'")
    results = results[results.method.isin(varied) & results.condition.isin(order)]
    if results.empty:
        return None
    results = results.assign(place=results.condition.map(order.index))
    methods = list(results.method.unique())
    regression = subject.facts.task == "regression"
    figure, axes = subject.figure(rows=3 if regression else 2, height=4.8 if regression else 3.7)

    lines = {**style.method_lines(methods), "errorbar": "se", "err_kws": {"linewidth": 0}}
    sns.lineplot(results, x="place", y="nll", ax=axes[0], **lines)
    axes[0].set(ylabel="test NLL (nats)")
    rates = subject.evidence.dropout.merge(results[[*CELL, "place"]], on=CELL)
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
    subject.legend(figure, methods)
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


def _rank(value: object) -> tuple[int, object]:
    """Numbers and lists of widths in their order, and then words."""
    if isinstance(value, int | float | list):
        return 0, value if isinstance(value, list) else [value]
    return 1, str(value)
