"""What happens to the scores and the uncertainty when the test data is unlike the training data."""

import pandas as pd
from matplotlib.axes import Axes

from datamodules.core.descriptions import SEVERITIES
from study.analysis.problem import Problem
from study.metrics import METRICS
from study.report.figures import captions
from study.report.figures.chart import Chart
from study.report.figures.drawing import Drawing
from study.report.figures.palette import FAINT
from study.report.figures.summaries import for_one_panel, means, medians, on_shared_seeds
from study.report.figures.text import wrapped

_LABELS = {
    "nll": "test NLL\n(nats)",
    "calibration_rmse": "calibration\nRMSE",
    "coverage_95": "coverage\n(aim: 0.95)",
    "epistemic": "epistemic\nuncertainty",
}
_READING = (
    "A method that notices the shift keeps its coverage, and its epistemic uncertainty rises."
)


def corruption_figure(problem: Problem) -> Drawing | None:
    """Draw each metric against the severity, in a column for each corruption of the images."""
    present = problem.base(problem.selection.shift)["shift"].unique()
    shifts = [shift for shift in present if shift != "gap"]
    tables = {shift: runs for shift in shifts if len(runs := _with_clean_runs(problem, shift))}
    if not tables:
        return None
    summaries = {
        (metric, shift): means(runs, ["method", "severity"], metric)
        for metric in _LABELS
        for shift, runs in tables.items()
    }
    chart = Chart(problem, height=4.3)
    panels = chart.panels(len(_LABELS), len(tables))
    for ax, ((metric, shift), summary) in zip(panels, summaries.items(), strict=True):
        _draw(chart, ax, summary, metric)
        ax.set(xticks=[0, *SEVERITIES], xlabel="severity", ylabel=_LABELS[metric])
        if metric == "nll":
            ax.set_title(wrapped(shift, chart.panel_width(len(tables))))
        ax.label_outer()
    data = pd.concat(summaries, names=["metric", "shift"]).reset_index(level=[0, 1])
    chart.legend(data.method)
    caption = captions.sentences(
        "The test images are corrupted more and more, from severity 0 for not at all.",
        _READING,
        captions.means_note(data),
        captions.left_out(problem, data.method, captions.TOO_MANY),
    )
    return Drawing(chart.figure, data, caption, _alt(problem, data))


def gap_figure(problem: Problem) -> Drawing | None:
    """Draw random splits beside gap splits, by medians: one gap can cost hundreds of nats."""
    runs, labels = _with_clean_runs(problem, "gap"), dict(_LABELS)
    if runs.empty:
        return None
    if not problem.info.classes:
        runs = runs.assign(epistemic=runs.epistemic**0.5)
        labels["epistemic"] = "epistemic std.\n(target units)"
    summaries = {(m, "gap"): medians(runs, ["method", "severity"], m) for m in labels}
    chart = Chart(problem, height=2.7)
    panels = chart.panels(2, 2, share_y=False)
    for ax, ((metric, _), summary) in zip(panels, summaries.items(), strict=True):
        _draw(chart, ax, summary, metric)
        ax.set(ylabel=labels[metric], xlim=(-0.4, 1.4))
        ax.set_xticks([0, 1], ["usual\nsplit", "gap\nsplit"])
    data = pd.concat(summaries, names=["metric", "shift"]).reset_index(level=[0, 1])
    chart.legend(data.method)
    caption = captions.sentences(
        "A gap split tests on the middle third of one feature, which no training row covers.",
        _READING,
        captions.medians_note(data),
        captions.left_out(problem, data.method, captions.TOO_MANY),
    )
    return Drawing(chart.figure, data, caption, _alt(problem, data))


def _with_clean_runs(problem: Problem, shift: str) -> pd.DataFrame:
    """Return the results under a shift, and the same methods' without it as severity 0."""
    shifted = problem.base(problem.selection.shift)
    shifted = shifted[shifted["shift"] == shift].dropna(subset="nll")
    if shifted.empty:
        return shifted
    shifted = on_shared_seeds(for_one_panel(problem, shifted))
    clean = on_shared_seeds(problem.results[problem.results.method.isin(shifted.method)])
    clean = clean[["method", "seed", *METRICS]].assign(severity=0)
    return pd.concat([clean, shifted], ignore_index=True)


def _draw(chart: Chart, ax: Axes, summary: pd.DataFrame, metric: str) -> None:
    chart.curves(ax, summary, "severity")
    ax.locator_params("y", nbins=4)
    if metric == "coverage_95":
        ax.axhline(0.95, color=FAINT, linewidth=0.6, zorder=0)


def _alt(problem: Problem, data: pd.DataFrame) -> str:
    parts = []
    for (shift, method), rows in data[data.metric == "nll"].groupby(["shift", "method"]):
        values = rows.sort_values("severity").value
        change = f"{captions.number(values.iloc[0])} to {captions.number(values.iloc[-1])}"
        parts.append(f"{problem.selection.method_label(str(method))} under {shift}: {change}")
    return (
        f"NLL, calibration, coverage and epistemic uncertainty under shift on {problem.name}. The "
        f"test NLL, from no shift to the strongest. {'; '.join(parts)}."
    )
