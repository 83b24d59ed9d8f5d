"""The table and the figure of shifted test sets."""

import pandas as pd
from matplotlib.figure import Figure

from datamodules.core.descriptions import SEVERITIES
from study.analysis.problem import Problem
from study.metrics import METRICS
from study.report.figures import style

_DRAWN = {
    "nll": "NLL (nats)",
    "calibration_rmse": "calibration RMSE",
    "coverage_95": "95% coverage",
    "epistemic": "epistemic",
}


def corruption_figure(problem: Problem) -> Figure | None:
    shifted, clean = _shown(problem)
    shifts = [shift for shift in shifted["shift"].unique() if shift != "gap"]
    if not shifts:
        return None
    chart = style.Chart(problem, len(_DRAWN), len(shifts), height=4.9)
    panels = iter(chart.axes)
    for row, (metric, label) in enumerate(_DRAWN.items()):
        for shift, ax in zip(shifts, panels, strict=False):
            table = pd.concat([clean, shifted[shifted["shift"] == shift]], ignore_index=True)
            chart.lines(ax, table, "severity", metric, errorbar="se")
            ax.set(ylabel=label, title="" if row else shift, xticks=[0, *SEVERITIES])
            if metric == "coverage_95":
                ax.axhline(0.95, color="0.3", linewidth=0.5, zorder=0)
    return chart.with_legend(shifted.method)


def gap_figure(problem: Problem) -> Figure | None:
    """By medians, since one gap can cost a confident network hundreds of nats."""
    shifted, clean = _shown(problem)
    if (shifted := shifted[shifted["shift"] == "gap"]).empty:
        return None
    table = pd.concat([clean, shifted], ignore_index=True)
    chart = style.Chart(problem, 2, 2, height=3.3, share_y=False)
    for ax, (metric, label) in zip(chart.axes, _DRAWN.items(), strict=True):
        if metric == "epistemic" and not problem.info.classes:
            table, label = table.assign(epistemic=table.epistemic**0.5), "epistemic std"
        chart.lines(ax, table, "severity", metric, estimator="median", errorbar=("pi", 50))
        ax.set(ylabel=label, xlabel="", xlim=(-0.25, 1.25))
        ax.set_xticks([0, 1], ["no shift", "gap"])
    chart.axes[2].axhline(0.95, color="0.3", linewidth=0.5, zorder=0)
    return chart.with_legend(shifted.method)


def _shown(problem: Problem) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The shifted results, and the same methods' without a shift as severity 0."""
    shifted = problem.drawn(problem.base(problem.selection.shift)).dropna(subset="nll")
    clean = problem.results[problem.results.method.isin(shifted.method)]
    return shifted, clean[["method", *METRICS]].assign(severity=0)
