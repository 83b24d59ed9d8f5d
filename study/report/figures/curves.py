"""The figures that every dataset gets."""

import textwrap
from itertools import product

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from scipy.stats import binom

from study.analysis.breakeven import break_even
from study.analysis.problem import Problem, spaced, without_posthoc
from study.analysis.robustness import varies_start
from study.methods import CHANCE, rank
from study.metrics import METRICS
from study.report.figures import style
from study.report.figures.palette import dashes
from study.report.figures.style import LOWEST_RATE, Chart
from study.report.numbers import Estimate

_MOST_GUIDES = 6


def score_against_cost(problem: Problem) -> Figure | None:
    results = problem.results.query("status == 'ok'")
    shown = [m for m in problem.finished if m != CHANCE and not problem.is_echo(m)]
    if (results := results[results.method.isin(shown or problem.finished)]).empty:
        return None
    counted = "passes" if results.passes.notna().all() else "steps"
    chart, groups = Chart(problem, columns=2), results.groupby("method", sort=False)
    seconds = "seconds (amortised)" if (results["stack"] > 1).any() else "seconds"
    for ax, cost, label in zip(chart.axes, ("seconds", counted), (seconds, counted), strict=True):
        costs = groups[cost].mean()
        costs = costs[costs > 0] if costs.any() else costs  # A reference has no passes to compare.
        for method, x in costs.items():
            color, marker = chart.looks[str(method)]
            score, error = Estimate.of(groups.get_group(method)[problem.metric])
            ax.vlines(x, score - error, score + error, color, linewidth=0.8)
            ax.scatter(x, score, 28, color=color, marker=marker, edgecolor="w", lw=0.4, zorder=3)
        ax.set(xlabel=label, ylabel=METRICS[problem.metric].axis("test"))
        style.cost_axis(ax, costs)
    return chart.with_legend(results.method)


def break_even_curves(problem: Problem) -> Figure | None:
    pairs = product(problem.learned, problem.searched)
    by_pair = {pair: found for pair in pairs if (found := break_even(problem, *pair))}
    if not by_pair:
        return None
    curves = {searched: found.curve for (_, searched), found in by_pair.items()}
    points = {learned: found for (learned, _), found in by_pair.items()}
    chart = Chart(problem)
    (ax,) = chart.axes
    paths = pd.concat(curves, names=["method"]).reset_index()
    chart.lines(ax, paths, "cost", "score", drawstyle="steps-post", estimator=None)
    for method, curve in curves.items():
        ends = curve.score - curve.error, curve.score + curve.error
        ax.fill_between(
            curve.cost, *ends, step="post", color=chart.looks[method].color, alpha=0.13, lw=0
        )
    for method, point in points.items():
        color, marker = chart.looks[method]
        ax.axhline(point.score, color=color, linewidth=0.5)
        ax.vlines(point.cost, point.score - point.error, point.score + point.error, color)
        ax.plot(point.cost, point.score, marker=marker, color=color, markersize=6)
    ax.set(xscale="log", xlabel=f"cumulative cost ({point.unit})")
    ax.set(ylabel=METRICS[problem.metric].axis("test"))
    style.plain_log_ticks(ax.xaxis)
    return chart.with_legend([*curves, *points])


def reliability(problem: Problem) -> Figure | None:
    bins = problem.drawn(problem.base(problem.selection.reliability))
    if bins.empty:
        return None
    curves, info, chart = pool_bins(bins), problem.info, Chart(problem, height=3.1)
    (ax,) = chart.axes

    # Seeds that test the same examples add no evidence about those examples.
    distinct = info.rows / info.test_rows if info.resampled else 1
    band = curves.groupby("bin")[["expected", "count"]].median()
    count = np.ceil(band["count"] * min(1, distinct / bins.seed.nunique()))
    low, high = (binom.ppf(tail, count, band.expected) / count for tail in (0.025, 0.975))
    floor = ax.fill_between(band.expected, low, high, color="0.88", lw=0, label="noise floor")
    ax.plot([0, 1], [0, 1], color="0.3", linewidth=0.5)
    chart.lines(ax, curves, "expected", "observed", estimator=None)
    errors = bins[bins["count"] > 0].groupby(["method", "bin"])["observed"].sem().rename("error")
    for method, curve in curves.join(errors, ["method", "bin"]).groupby("method"):
        ends = curve.observed - curve.error, curve.observed + curve.error
        ax.fill_between(
            curve.expected, *ends, color=chart.looks[str(method)].color, alpha=0.13, lw=0
        )
    if not info.classes:
        ax.set(xlabel="nominal coverage", ylabel="observed coverage")
    else:
        ax.set(xlabel="predicted probability", ylabel="observed frequency")
    return chart.with_legend(bins.method, [floor])


def pool_bins(bins: pd.DataFrame) -> pd.DataFrame:
    """Each method's reliability curve over all seeds' points. Empty bins are left out."""
    shares = ["expected", "observed"]
    weighted = bins.assign(**{name: bins[name] * bins["count"] for name in shares})
    pooled = weighted.groupby(["method", "bin"], sort=False)[[*shares, "count"]].sum()
    pooled[shares] = pooled[shares].div(pooled["count"], axis=0)
    return pooled[pooled["count"] > 0].reset_index()


def rate_trajectories(problem: Problem) -> Figure | None:
    paths = without_posthoc(problem.rows(problem.selection.trajectories))
    paths = paths[varies_start(paths.condition)]
    if paths.empty or problem.info.task == "control":
        return None
    shown, last = spaced(list(paths.layer.unique()), 4), int(paths.step.max())
    by_step = (
        paths.assign(p=paths.p.clip(lower=LOWEST_RATE))
        .groupby(["layer", "method", "condition", "step"])
        .p
    )
    quartiles = (
        by_step.quantile(np.array([0.25, 0.5, 0.75]))
        .unstack()
        .set_axis(["low", "p", "high"], axis=1)
    )
    rates, searched = problem.chosen_rates(), _single_rate_trials(problem)[0]
    found = rates[rates.method == searched].p.clip(lower=LOWEST_RATE)
    chart, extra = Chart(problem, columns=len(shown)), []
    titles = style.short_names(shown)
    for ax, layer in zip(chart.axes, shown, strict=True):
        for (method, _), path in quartiles.xs(layer).reset_index().groupby(["method", "condition"]):
            color, marker = chart.looks[str(method)]
            ax.plot(
                path.step,
                path.p,
                color=color,
                marker=marker,
                markevery=[len(path) // 2],
                markersize=3,
                linewidth=0.9,
            )
            ax.fill_between(path.step, path.low, path.high, color=color, alpha=0.1, linewidth=0)
        if searched and len(found):
            color, label = chart.looks[searched].color, problem.selection.label(searched)
            extra = [
                ax.axhline(found.median(), color=color, dashes=dashes("searched"), label=label)
            ]
        ax.set(yscale="log", title=textwrap.fill(titles[layer], 10), xlabel="step")
        ax.set_xticks([0, last], ["0", style.plain_number(last)])
    style.rate_axis(chart.axes[0])
    return chart.with_legend(paths.method, extra)


def _single_rate_trials(problem: Problem) -> tuple[str | None, pd.DataFrame]:
    """The first searched method that tries one rate for all layers, and its validated trials."""
    trials = without_posthoc(problem.base(problem.selection.trials))
    for method in problem.searched:
        tried = trials[trials.method == method].dropna(subset="validation_score")
        if len(tried) and tried.p.notna().all():
            return method, tried
    return None, trials[:0]


def landscape(problem: Problem) -> Figure | None:
    searched, trials = _single_rate_trials(problem)
    if not searched:
        return None
    metric = METRICS[problem.metric]
    loss = metric.sign * trials.validation_score
    excess = loss - loss.groupby(trials.seed).transform("min")
    learned = [method for method in problem.learned if not rank(method)[0]]
    chart = Chart(problem, rows=2, height=2.9)
    strip, ax = chart.axes
    ax.get_gridspec().set_height_ratios([0.6 + 0.3 * len(learned), 4])  # type: ignore[union-attr]
    dots = {**chart.looks[searched]._asdict(), "s": 6, "linewidth": 0}
    for status, alpha in (("pruned", 0.2), ("ok", 0.7)):
        tried = trials.p[trials.status == status].clip(lower=LOWEST_RATE)
        sns.scatterplot(x=tried, y=excess[tried.index], alpha=alpha, ax=ax, **dots)
    medians = problem.chosen_rates().groupby(["method", "layer"]).p.median()
    for height, method in enumerate(learned):
        rates = medians.get(method, pd.Series()).clip(lower=LOWEST_RATE)
        color, marker = chart.looks[method]
        strip.plot(rates, [height] * len(rates), ls="", marker=marker, color=color, alpha=0.8)
        for rate in rates if len(rates) <= _MOST_GUIDES else ():
            ax.axvline(rate, color=color, linewidth=0.6, linestyle=":", zorder=0)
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
    return chart.with_legend([searched, *learned])


def retention(problem: Problem) -> Figure | None:
    errors = problem.drawn(problem.base(problem.selection.retention))
    if errors.empty:
        return None
    chart = Chart(problem)
    (ax,) = chart.axes
    chart.lines(ax, errors, "retained", "error", errorbar="se")
    units = {"regression": "RMSE (target units)", "control": "RMSE (standardised)"}
    unit = units.get(problem.info.task, "error rate")
    ax.set(xlabel="share of predictions retained", ylabel=unit)
    return chart.with_legend(errors.method)
