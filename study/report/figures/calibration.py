"""Whether a method's probabilities can be trusted, and whether its uncertainty finds its errors."""

import math

import numpy as np
import pandas as pd
from scipy.stats import binom

from study.analysis.problem import Problem
from study.methods import CHANCE
from study.report.figures import captions
from study.report.figures.chart import Chart
from study.report.figures.drawing import Drawing
from study.report.figures.palette import FAINT, SHADE
from study.report.figures.summaries import board_of, for_one_panel, means, on_shared_seeds
from study.report.figures.text import height_of, wrapped
from study.report.numbers import significant

_PANEL_WIDTH, _PANEL_HEIGHT = 1.1, 0.75
_FEW_PREDICTIONS = 100  # The metric gives one seed's bin with fewer under half its weight.
_ERRORS = {"regression": "RMSE (target units)", "control": "RMSE (standardised)"}


def reliability(problem: Problem) -> Drawing | None:
    """Draw a panel for each method, of how far its reliability curve is from the diagonal."""
    bins = problem.base(problem.selection.reliability)
    bins = bins[bins["count"] > 0]
    if bins.empty:
        return None
    errors = {row.method: row.calibration.mean for row in board_of(problem).rows}
    present = list(bins.method.unique())
    shown = [m for m in present if m != CHANCE and not problem.is_echo(m)] or present
    shown.sort(key=lambda method: np.nan_to_num(errors[method], nan=math.inf))
    data = _distances_from_diagonal(problem, bins[bins.method.isin(shown)])

    chart = Chart(problem, height=0.25)
    rows = math.ceil(len(shown) / max(2, int(chart.width / _PANEL_WIDTH)))
    columns = math.ceil(len(shown) / rows)
    panels = chart.panels(rows, columns)
    titles = [
        f"{wrapped(chart.label(m), chart.panel_width(columns))}\nerror {significant(errors[m], 2)}"
        for m in shown
    ]
    for first in range(0, len(shown), columns):
        tallest = max(map(height_of, titles[first : first + columns]))
        chart.grow(tallest + (_PANEL_HEIGHT if rows > 1 else 2 * _PANEL_HEIGHT))
    reach = 1.15 * data.gap.abs().max() or 0.1
    for place, (ax, method) in enumerate(zip(panels, shown, strict=False)):
        curve, look = data[data.method == method], chart.looks[method]
        ax.fill_between(curve.expected, curve.chance_low, curve.chance_high, color=SHADE, lw=0)
        ax.plot([0, 1], [0, 0], color=FAINT, linewidth=0.5)
        line = look._replace(dashes=()).line
        ax.plot(curve.expected, curve.gap, markersize=2.5, alpha=0.35, **line)
        ax.plot(curve.expected, curve.gap.mask(curve.few), markersize=2.5, **line)
        ax.set(title=titles[place], xlim=(-0.08, 1.08), ylim=(-reach, reach))
        ax.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        ax.locator_params("y", nbins=3, symmetric=True)
        ax.tick_params(labelbottom=place + columns >= len(shown), left=place % columns == 0)
    for ax in panels[len(shown) :]:
        ax.remove()
    if problem.info.classes:
        chart.x_label("predicted probability")
        chart.figure.supylabel("observed frequency\nminus probability", ma="center")
        reading = (
            "A curve that falls below 0 on the right is overconfident. Pale points stand for "
            f"under {_FEW_PREDICTIONS} predictions a seed: they swing by chance, and count for "
            "little in the error."
        )
    else:
        chart.x_label("stated coverage of the interval")
        chart.figure.supylabel("observed minus\nstated coverage", ma="center")
        reading = "Below 0 its intervals are too narrow, and above 0 too wide."

    caption = captions.sentences(
        "A calibrated method lies on the line at 0.",
        reading,
        "Chance alone keeps 95% of a calibrated method's points in the grey band, if the test "
        "points are independent. The panels go from the lowest error to the highest. The error is "
        "the calibration RMSE of each seed, less what chance explains, as a mean over seeds. A "
        "curve pools the seeds, whose errors can cancel, so a flatter one may have a larger error.",
        captions.left_out(problem, shown, "the same curve as without its last step"),
    )
    ranked = (f"{chart.label(method)} {significant(errors[method], 2)}" for method in shown)
    alt = (
        f"Each method's distance from perfect calibration on {problem.name}. The calibration "
        f"errors, from the lowest: {'; '.join(ranked)}."
    )
    return Drawing(chart.figure, data, caption, alt)


def pool_bins(bins: pd.DataFrame) -> pd.DataFrame:
    """Return each method's reliability curve over all seeds' points, without empty bins."""
    shares = ["expected", "observed"]
    weighted = bins.assign(**{name: bins[name] * bins["count"] for name in shares})
    pooled = weighted.groupby(["method", "bin"])[[*shares, "count"]].sum()
    pooled[shares] = pooled[shares].div(pooled["count"], axis=0)
    return pooled[pooled["count"] > 0].reset_index()


def _distances_from_diagonal(problem: Problem, bins: pd.DataFrame) -> pd.DataFrame:
    """Return the pooled curves' distances, and the band in which chance keeps 95% of them."""
    curves, info = pool_bins(bins), problem.info
    # Seeds that test the same examples add no evidence about those examples.
    distinct = info.rows / info.test_rows if info.resampled else 1
    seeds = curves.method.map(bins.groupby("method").seed.nunique())
    count = np.ceil(curves["count"] * (distinct / seeds).clip(upper=1))
    expected = curves.expected.clip(0, 1)
    low, high = (binom.ppf(tail, count, expected) / count - expected for tail in (0.025, 0.975))
    few = (curves["count"] / seeds < _FEW_PREDICTIONS) & bool(info.classes)
    gap = curves.observed - curves.expected
    return curves.assign(gap=gap, chance_low=low, chance_high=high, few=few)


def retention(problem: Problem) -> Drawing | None:
    """Draw the error that is left as the least certain predictions are set aside."""
    errors = on_shared_seeds(for_one_panel(problem, problem.base(problem.selection.retention)))
    if errors.empty or (data := means(errors, ["method", "retained"], "error")).empty:
        return None
    chart = Chart(problem, height=2.1)
    (ax,) = chart.panels()
    chart.curves(ax, data.assign(percent=100 * data.retained), "percent")
    error = _ERRORS.get(problem.info.task, "error rate")
    ax.set(xlabel="most certain predictions kept (%)", ylabel=f"{error}\nof those kept")
    ax.locator_params(nbins=5)
    chart.legend(data.method)

    caption = captions.sentences(
        "If a method knows when it is wrong, its error falls towards the left, where only its "
        "most certain predictions are kept. A flat line means that its uncertainty says nothing.",
        captions.means_note(data),
        captions.left_out(problem, data.method, captions.TOO_MANY),
    )
    by_share = data.pivot(index="method", columns="retained", values="value")
    falls = (
        f"{chart.label(str(method))} {captions.number(row[1.0])} and {captions.number(row[0.5])}"
        for method, row in by_share.reindex(columns=[0.5, 1.0]).iterrows()
    )
    alt = (
        f"The {error} on {problem.name}, of all predictions and of the more certain half: "
        f"{'; '.join(falls)}."
    )
    return Drawing(chart.figure, data, caption, alt)
