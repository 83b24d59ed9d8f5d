"""Paired differences: their tables, and forest plots with the region of equivalence."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from study.analysis.problem import Problem, problems
from study.analysis.selection import Selection
from study.analysis.statistics import Comparison
from study.analysis.verdicts import decide
from study.methods import CHANCE
from study.metrics import METRICS
from study.report.figures import style

_TITLES = ("Learns?", "Dropout helps?", "Stop searching?")
_WORDS = {"stop-searching": "yes", "keep-searching": "no"}


def overview(selection: Selection) -> Figure:
    """All answers for all datasets. Metrics differ, so the unit is the region's half-width."""
    rows, width = problems(selection), selection.options.width
    figure = style.PaperFigure((width, 0.75 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots(1, len(_TITLES), sharey=True)
    by_question = zip(*map(decide, rows), strict=True)
    for ax, title, answers in zip(axes, _TITLES, by_question, strict=True):
        found = [answer.comparison for answer in answers]
        decided = [answer.value not in ("undecided", "void") for answer in answers]
        _forest(ax, found, decided, [each.rope or 1.0 if each else 1.0 for each in found], 1.0)
        for row, answer in enumerate(answers):
            word = _WORDS.get(answer.value, answer.value)
            weight = "bold" if decided[row] else "normal"
            place = {"transform": ax.get_yaxis_transform(), "ha": "center", "va": "bottom"}
            ax.text(0.5, row - 0.14, word, fontsize=6.5, weight=weight, **place)
        ax.set(xlim=(-150, 150), ylim=(len(rows) - 0.6, -0.7))
        ax.set_xticks([-10, 0, 10], ["\N{MINUS SIGN}10", "0", "10"])
        ax.set_title(title, fontsize=7)
    axes[0].set_yticks(range(len(rows)), [_wrapped(row.name, 11) for row in rows])
    figure.supxlabel("gain, in units of the least that counts (grey)", fontsize=7)
    return figure


def forest(problem: Problem) -> Figure | None:
    """The verdict's learned method, or failing that its search, against every other method."""
    methods = [m for m in problem.finished if m != CHANCE and not problem.is_echo(m)]
    ours = next(iter(problem.pair or problem.own), None)
    found = {
        m: c
        for m in methods
        if ours and m != ours and (c := problem.compare(ours, m, problem.metric))
    }
    if not (ours and found):
        return None
    chart = style.Chart(problem, height=0.85 + 0.16 * len(found))
    (ax,), label, comparisons = chart.axes, problem.selection.label, list(found.values())
    decided = [problem.verdict(ours, method) != "undecided" for method in found]
    linear = min(each.rope for each in comparisons) or max(abs(c.mean) for c in comparisons) or 1.0
    _forest(ax, comparisons, decided, [1.0] * len(found), linear)
    ends = [abs(each.gain) + (each.margin if each.seeds > 1 else 0) for each in comparisons]
    reach = 1.3 * max(1.5 * linear, *ends)
    top = math.floor(math.log10(reach / 1.2))
    ticks = [tick for tick in (10.0 ** (top - 1), 10.0**top) if tick >= 1.5 * linear]
    if not ticks or reach < 5 * linear:  # One tick alone would make the axis look linear.
        ticks.insert(0, float(f"{linear:.1g}"))
    ticks = [*(-tick for tick in ticks), 0, *ticks]
    ax.set_xticks(ticks, [f"{tick:g}".replace("-", "\N{MINUS SIGN}") for tick in ticks])
    ax.set(xlim=(-reach, reach), ylim=(len(found) - 0.5, -0.5))
    ax.set_yticks(range(len(found)), [_wrapped(label(method), 24, 1) for method in found])
    chart.figure.supxlabel(
        textwrap.fill(f"gain of {label(ours)} in {METRICS[problem.metric].axis('test')}", 50)
    )
    return chart.figure


def _forest(
    ax: Axes,
    comparisons: Sequence[Comparison | None],
    decided: Sequence[bool],
    units: Sequence[float],
    linear: float,
) -> None:
    """Gains with their intervals. The scale is linear within `linear`, and logarithmic beyond."""
    ax.set_xscale("symlog", linthresh=linear, linscale=0.5)
    ax.minorticks_off()
    for row, (found, full, unit) in enumerate(zip(comparisons, decided, units, strict=True)):
        if found:
            gain, margin, rope = (value / unit for value in (found.gain, found.margin, found.rope))
            ax.barh(row, 2 * rope, 1, -rope, color="0.88", linewidth=0)
            ax.hlines(row, gain - margin, gain + margin, "0.1", linewidth=0.9)
            ax.plot(
                gain,
                row,
                "o",
                color="0.1",
                markerfacecolor="0.1" if full else "white",
                markersize=3.5,
                markeredgewidth=0.8,
            )
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)


def _wrapped(name: str, letters: int, lines: int = 2) -> str:
    return textwrap.fill(name, letters, max_lines=lines, placeholder="…")
