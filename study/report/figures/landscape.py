"""How the validation score depends on the rate in a search, and where the learned rates lie."""

import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from datamodules.core.names import counted
from study.analysis.problem import Problem, without_posthoc
from study.metrics import METRICS
from study.report.figures import captions
from study.report.figures.chart import Chart
from study.report.figures.drawing import Drawing
from study.report.figures.palette import FAINT
from study.report.figures.scales import LOWEST_RATE, RATE_LIMITS, rate_ticks
from study.report.figures.summaries import without_steps
from study.report.figures.text import LINE, wrapped
from study.report.numbers import rate

_LINEAR_UP_TO = 0.1


def single_rate_search(problem: Problem) -> str | None:
    """Return the first searched method that tries one rate for all layers."""
    for method in problem.searched:
        tried = _trials(problem, method)
        if len(tried) and tried.p.notna().all():
            return method
    return None


def landscape(problem: Problem) -> Drawing | None:
    """Draw each trial of a search, under a strip with each layer's learned rate."""
    if not (searched := single_rate_search(problem)):
        return None
    trials = _trials(problem, searched)
    loss = METRICS[problem.metric].sign * trials.validation_score
    trials = trials.assign(behind_best=loss - loss.groupby(trials.seed).transform("min"))
    rates = problem.chosen_rates()
    rates = rates[rates.method.isin(problem.learned)]
    learned = rates.groupby(["method", "layer"], sort=False).p.median().reset_index()

    chart = Chart(problem, height=2.2)
    ax, keys = _panels(chart, learned)
    look = chart.looks[searched]
    for status, colour, label in (
        ("ok", look.color, f"trial of {chart.label(searched)}"),
        ("pruned", FAINT, "trial that was stopped early"),
    ):
        if len(tried := trials[trials.status == status]):
            marker = look.marker if status == "ok" else "."
            x, y = tried.p.clip(lower=LOWEST_RATE), tried.behind_best
            sns.scatterplot(x=x, y=y, color=colour, marker=marker, s=12, alpha=0.7, lw=0, ax=ax)
            keys.append(Line2D([], [], color=colour, marker=marker, ls="none", label=label))
    score = captions.score_name(problem.metric).replace("test", "validation", 1)
    ax.set(xscale="log", xlim=RATE_LIMITS, xlabel="dropout rate")
    ax.set_ylabel(f"{score}\nbehind the best trial")
    rate_ticks(ax.xaxis)
    is_compressed = _compress(ax, trials.behind_best.max())
    chart.legend(extra=keys)

    shown = [searched, *learned.method]
    compared = without_steps(problem.planned("searched") + problem.planned("learned"))
    caption = captions.sentences(
        "Each dot is one trial of one seed, and the best rates are where the dots reach 0.",
        f"The axis is logarithmic above {_LINEAR_UP_TO}." if is_compressed else "",
        "The strip has the saved models' rates, as medians over seeds." if len(learned) else "",
        captions.left_out(problem, shown, "only one search of a single rate is drawn", compared),
    )
    columns = ["method", "seed", "trial", "status", "p", "behind_best"]
    data = pd.concat([trials[columns], learned], ignore_index=True)
    return Drawing(chart.figure, data, caption, _alt(problem, searched, trials, learned))


def _trials(problem: Problem, method: str) -> pd.DataFrame:
    trials = without_posthoc(problem.base(problem.selection.trials))
    has_score = trials.validation_score.abs() < float("inf")
    return trials[(trials.method == method) & trials.status.isin(["ok", "pruned"]) & has_score]


def _panels(chart: Chart, learned: pd.DataFrame) -> tuple[Axes, list[Artist]]:
    """Draw the strip of learned rates, if any. Return the panel below it and the legend's keys."""
    if learned.empty:
        return chart.panels()[0], []
    count = learned.method.nunique()
    height = LINE * count + 0.05
    strip, ax = chart.figure.subplots(2, sharex=True, height_ratios=[height, 1.7])
    chart.grow(height + 0.2)
    keys: list[Artist] = []
    for row, (method, rates) in enumerate(learned.groupby("method", sort=False)):
        look = chart.looks[str(method)]
        strip.plot(rates.p.clip(lower=LOWEST_RATE), [row] * len(rates), alpha=0.8, **look.point)
        keys.append(Line2D([], [], label=chart.label(str(method)), **look.point))
    strip.set(ylim=(count - 0.3, -0.7), yticks=[], facecolor="0.95")
    strip.set_title(wrapped("learned rates, one for each layer", chart.panel_width()))
    strip.tick_params(bottom=False)
    strip.spines[:].set_visible(False)
    return ax, keys


def _compress(ax: Axes, worst: float) -> bool:
    """Keep poor rates from flattening the valley, and return whether that was needed."""
    if not 3 * _LINEAR_UP_TO < worst < 1000:
        ax.locator_params("y", nbins=5)
        return False
    ax.set_yscale("symlog", linthresh=_LINEAR_UP_TO)
    ax.set_ylim(-0.01, 1.3 * worst)
    ticks = [tick for tick in (0, 0.05, 0.1, 0.3, 1, 3, 10, 100) if tick <= 1.3 * worst]
    ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()
    return True


def _alt(problem: Problem, searched: str, trials: pd.DataFrame, learned: pd.DataFrame) -> str:
    label = problem.selection.method_label
    best = trials.p[trials.behind_best == 0]
    ranges = (
        f"{label(str(method))} learned rates {_span(rates.p)}."
        for method, rates in learned.groupby("method", sort=False)
    )
    return captions.sentences(
        f"The validation scores of {counted(len(trials), 'trial')} of {label(searched)} "
        f"against their dropout rates on {problem.name}. The best trials have rates {_span(best)}.",
        *ranges,
    )


def _span(rates: "pd.Series[float]") -> str:
    low, high = rate(rates.min()), rate(rates.max())
    return f"of {low}" if low == high else f"from {low} to {high}"
