"""The figures that every dataset gets."""

import textwrap

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from scipy.stats import binom

from study.report import style
from study.report.numbers import Estimate
from study.report.subject import Subject, spaced
from study.running.robustness import varies_start


def score_against_cost(subject: Subject) -> Figure | None:
    results = subject.base(subject.tidy.results).query("status == 'ok'")
    if results.empty:
        return None
    methods = list(results.method.unique())
    groups = results.groupby("method", sort=False)
    points = groups[["nll", "seconds", "steps"]].mean().reset_index()
    errors = [Estimate.of(runs.nll).error for _, runs in groups]
    palette = style.colours(methods)
    figure, axes = style.new_figure(subject.name, columns=2)
    seconds = "seconds (amortised)" if (results["stack"] > 1).any() else "seconds"
    for ax, cost, label in zip(axes, ("seconds", "steps"), (seconds, "steps"), strict=True):
        ends = points.nll - errors, points.nll + errors
        ax.vlines(points[cost], *ends, colors=list(palette.values()), linewidth=0.8)
        looks = {"hue": "method", "style": "method", "markers": style.markers(methods)}
        sns.scatterplot(
            points, x=cost, y="nll", palette=palette, s=28, legend=False, zorder=3, ax=ax, **looks
        )
        ax.set(xscale="log", xlim=(points[cost].min() / 2, points[cost].max() * 2))
        ax.set(xlabel=label, ylabel="test NLL (nats)")
        style.plain_log_ticks(ax.xaxis, most=4)
    style.method_legend(figure, methods)
    return figure


def reliability(subject: Subject) -> Figure | None:
    bins = subject.base(subject.tidy.reliability)
    if bins.empty:
        return None
    curves, facts = pool_bins(bins), subject.facts
    methods = list(bins.method.unique())
    figure, (ax,) = style.new_figure(subject.name, height=3.1)

    # Seeds that test the same examples add no evidence about those examples.
    distinct = 1 if facts.fixed_split else facts.rows / facts.test_rows
    band = curves.groupby("bin")[["expected", "count"]].median()
    count = np.ceil(band["count"] * min(1, distinct / bins.seed.nunique()))
    low, high = (binom.ppf(tail, count, band.expected) / count for tail in (0.025, 0.975))
    floor = ax.fill_between(
        band.expected, low, high, color="0.88", linewidth=0, label="noise floor"
    )
    ax.plot([0, 1], [0, 1], color="0.3", linewidth=0.5)
    sns.lineplot(
        curves,
        x="expected",
        y="observed",
        estimator=None,
        ax=ax,
        **style.method_lines(methods),
    )
    if facts.task == "regression":
        ax.set(xlabel="nominal coverage", ylabel="observed coverage")
    else:
        ax.set(xlabel="predicted probability", ylabel="observed frequency")
    style.method_legend(figure, methods, [floor])
    return figure


def pool_bins(bins: pd.DataFrame) -> pd.DataFrame:
    """Each method's reliability curve over all seeds' points. Empty bins are left out."""
    shares = ["expected", "observed"]
    weighted = bins.assign(**{name: bins[name] * bins["count"] for name in shares})
    pooled = weighted.groupby(["method", "bin"], sort=False)[[*shares, "count"]].sum()
    pooled[shares] = pooled[shares].div(pooled["count"], axis=0)
    return pooled[pooled["count"] > 0].reset_index()


def rate_trajectories(subject: Subject) -> Figure | None:
    paths = subject.own(subject.tidy.trajectories)
    paths = paths[varies_start(paths.condition)]
    if paths.empty:
        return None
    methods, layers = list(paths.method.unique()), list(paths.layer.unique())
    shown = spaced(layers, 4)
    medians = paths.groupby(["layer", "method", "condition", "step"]).p.median()
    searched = subject.base(subject.tidy.dropout).query("method == 'search'").p.dropna()
    figure, axes = style.new_figure(subject.name, columns=len(shown))
    for ax, layer in zip(axes, shown, strict=True):
        sns.lineplot(
            medians.clip(lower=style.LOWEST_RATE).xs(layer).reset_index(),
            x="step",
            y="p",
            hue="method",
            units="condition",
            palette=style.colours(methods),
            estimator=None,
            linewidth=0.9,
            legend=False,
            ax=ax,
        )
        extra = []
        if len(searched):
            colour = style.colours(["search"])["search"]
            extra = [ax.axhline(searched.median(), color=colour, linestyle=":", label="search")]
        last = int(paths.step.max())
        ax.set(yscale="log", title=_short(layer), xlabel="step")
        ax.set_xticks([0, last], ["0", f"{last / 1e3:g}k" if last >= 1e3 else str(last)])
    style.rate_axis(axes[0])
    style.method_legend(figure, methods, extra)
    return figure


def _short(layer: str) -> str:
    """A module's path, cut to the start that fits above a narrow panel."""
    return textwrap.shorten(layer.replace(".", " "), 10, placeholder="") or layer[:10]
