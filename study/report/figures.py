"""The figures that every dataset gets."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from scipy.stats import binom

from study.analysis.robustness import varies_start
from study.metrics.registry import METRICS
from study.report import style
from study.report.numbers import Estimate
from study.report.problem import Problem, spaced

_MOST_GUIDES = 6


def score_against_cost(problem: Problem) -> Figure | None:
    results = problem.base(problem.selection.results).query("status == 'ok'")
    if results.empty:
        return None
    methods = list(results.method.unique())
    groups = results.groupby("method", sort=False)
    points = groups[[problem.metric, "seconds", "steps"]].mean().reset_index()
    errors = [Estimate.of(runs[problem.metric]).error for _, runs in groups]
    palette = style.colours(methods)
    figure, axes = problem.figure(columns=2)
    seconds = "seconds (amortised)" if (results["stack"] > 1).any() else "seconds"
    for ax, cost, label in zip(axes, ("seconds", "steps"), (seconds, "steps"), strict=True):
        ends = points[problem.metric] - errors, points[problem.metric] + errors
        ax.vlines(points[cost], *ends, colors=list(palette.values()), linewidth=0.8)
        looks = {"hue": "method", "style": "method", "markers": style.markers(methods)}
        sns.scatterplot(
            points,
            x=cost,
            y=problem.metric,
            palette=palette,
            s=28,
            legend=False,
            zorder=3,
            ax=ax,
            **looks,
        )
        ax.set(xscale="log", xlim=(points[cost].min() / 2, points[cost].max() * 2))
        ax.set(xlabel=label, ylabel=METRICS[problem.metric].axis("test"))
        style.plain_log_ticks(ax.xaxis, most=4)
    problem.legend(figure, methods)
    return figure


def reliability(problem: Problem) -> Figure | None:
    bins = problem.base(problem.selection.reliability)
    if bins.empty:
        return None
    curves, info = pool_bins(bins), problem.info
    methods = list(bins.method.unique())
    figure, (ax,) = problem.figure(height=3.1)

    # Seeds that test the same examples add no evidence about those examples.
    distinct = info.rows / info.test_rows if info.resampled else 1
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
    if not info.classes:
        ax.set(xlabel="nominal coverage", ylabel="observed coverage")
    else:
        ax.set(xlabel="predicted probability", ylabel="observed frequency")
    problem.legend(figure, methods, [floor])
    return figure


def pool_bins(bins: pd.DataFrame) -> pd.DataFrame:
    """Each method's reliability curve over all seeds' points. Empty bins are left out."""
    shares = ["expected", "observed"]
    weighted = bins.assign(**{name: bins[name] * bins["count"] for name in shares})
    pooled = weighted.groupby(["method", "bin"], sort=False)[[*shares, "count"]].sum()
    pooled[shares] = pooled[shares].div(pooled["count"], axis=0)
    return pooled[pooled["count"] > 0].reset_index()


def rate_trajectories(problem: Problem) -> Figure | None:
    paths = problem.rows(problem.selection.trajectories)
    paths = paths[varies_start(paths.condition)]
    if paths.empty or problem.info.task == "control":
        return None
    methods, layers = list(paths.method.unique()), list(paths.layer.unique())
    shown = spaced(layers, 4)
    medians = paths.groupby(["layer", "method", "condition", "step"]).p.median()
    searched = problem.base(problem.selection.dropout).query("method == 'search'").p.dropna()
    figure, axes = problem.figure(columns=len(shown))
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
            colour, label = style.colours(["search"])["search"], problem.selection.label("search")
            extra = [ax.axhline(searched.median(), color=colour, linestyle=":", label=label)]
        last = int(paths.step.max())
        ax.set(yscale="log", title=style.short(layer), xlabel="step")
        ax.set_xticks([0, last], ["0", f"{last / 1e3:g}k" if last >= 1e3 else str(last)])
    style.rate_axis(axes[0])
    problem.legend(figure, methods, extra)
    return figure


def landscape(problem: Problem) -> Figure | None:
    trials = problem.base(problem.selection.trials).query("method == 'search'")
    trials = trials.dropna(subset="validation_score")
    if trials.empty:
        return None
    metric = METRICS[problem.metric]
    loss = metric.sign * trials.validation_score
    excess = loss - loss.groupby(trials.seed).transform("min")
    learned = problem.learned
    figure, (strip, ax) = problem.figure(rows=2, height=2.9)
    ax.get_gridspec().set_height_ratios([0.6 + 0.3 * len(learned), 4])  # type: ignore[union-attr]
    colour = style.colours(["search"])["search"]
    for status, alpha in (("pruned", 0.2), ("ok", 0.7)):
        own = trials.status == status
        looks = {"color": colour, "marker": "D", "s": 6, "alpha": alpha, "linewidth": 0}
        sns.scatterplot(x=trials.p[own], y=excess[own], ax=ax, **looks)
    medians = problem.chosen_rates().groupby(["method", "layer"]).p.median()
    for height, (method, own_colour) in enumerate(style.colours(learned).items()):
        rates = medians.get(method, pd.Series()).clip(lower=style.LOWEST_RATE)
        marker = style.markers(learned)[method]
        strip.plot(rates, [height] * len(rates), marker, color=own_colour, alpha=0.8)
        for rate in rates if len(rates) <= _MOST_GUIDES else ():
            ax.axvline(rate, color=own_colour, linewidth=0.6, linestyle=":", zorder=0)
    strip.set(ylim=(-0.7, len(learned) - 0.3 if learned else 1))
    strip.set_axis_off()
    ax.set(xscale="log", xlabel="dropout rate p", ylabel=metric.axis("gap to the best\nvalidation"))
    ax.set_yscale("symlog", linthresh=0.1)  # Poor rates would flatten the valley.
    ax.set_ylim(bottom=-0.005)
    top = ax.get_ylim()[1]
    ticks = [tick for tick in (0, 0.05, 0.1, 0.3, 1, 3, 10, 100) if tick <= top]
    if len(ticks) > 1:
        ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    else:
        ax.set_yscale("linear")
    style.plain_log_ticks(ax.xaxis, most=7)
    problem.legend(figure, ["search", *learned])
    return figure


def retention(problem: Problem) -> Figure | None:
    errors = problem.base(problem.selection.retention)
    if errors.empty:
        return None
    methods = list(errors.method.unique())
    figure, (ax,) = problem.figure()
    sns.lineplot(
        errors, x="retained", y="error", errorbar=None, ax=ax, **style.method_lines(methods)
    )
    units = {"regression": "RMSE (target units)", "control": "RMSE (standardised)"}
    ax.set(
        xlabel="share of predictions retained", ylabel=units.get(problem.info.task, "error rate")
    )
    problem.legend(figure, methods)
    return figure
