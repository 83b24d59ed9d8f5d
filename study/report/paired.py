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
from study.report import style
from study.report.columns import heading, main_metrics, number_cell
from study.report.formats import Cell, Table
from study.report.numbers import MISSING
from study.report.verdicts import interval_text

_NOTE = (
    "Differences are paired by seed, and judged by an interval of the Bayesian correlated "
    "t-test (Benavoli et al. 2017). In simulations its level kept wrong verdicts under 5%, also "
    "with skewed errors and added seeds. "
    "On resampled splits it is wider than the customary standard "
    "error suggests, since the seeds' training sets overlap. On a fixed split, a verdict holds for "
    "that test set. Nothing is equivalent on two seeds, or with a worse RMSE, accuracy or mIoU."
)
_TITLES = ("Learns?", "Dropout helps?", "Stop searching?")
_WORDS = {"stop-searching": "yes", "keep-searching": "no"}


def comparison_tables(selection: Selection) -> list[Table]:
    metrics = [metric for metric in main_metrics(selection) if METRICS[metric].rope is not None]
    return [_comparison_table(selection, metric) for metric in metrics]


def _comparison_table(selection: Selection, metric: str) -> Table:
    """Every learned method, and each of the user's own, against every other."""
    rows = [
        [problem.name, *map(selection.label, pair), *_cells(problem, comparison, *pair, metric)]
        for problem in problems(selection)
        for pair in _pairs(problem)
        if (comparison := problem.compare(*pair, metric))
    ]
    header = ["Dataset", "Method", "Against", "Difference", "Interval", "Level"]
    header += ["P(better)", "P(equal)", "P(worse)", "Verdict", "Region"]
    note = f"Region: differences within ± this do not count (rope.{metric}). {_NOTE}"
    title = f"Paired differences in {heading(metric)}"
    return Table(f"paired-{metric}", title, header, rows, 3, note)


def _pairs(problem: Problem) -> list[tuple[str, str]]:
    """Each pair appears once, and a user's own method stands first in its pairs."""
    learned, others = _learned(problem), _others(problem)
    own = [method for method in learned + others if method in problem.own]
    learned, others = ([m for m in methods if m not in own] for methods in (learned, others))
    pairs = [(method, against) for method in learned for against in others]
    for place, method in enumerate(own):
        pairs += [(method, against) for against in (*learned, *others, *own[place + 1 :])]
    return pairs


def _learned(problem: Problem) -> list[str]:
    """Less those with a conformal step, whose scores are their base's."""
    return [m for m in problem.learned if m == problem.learned[0] or not problem.is_echo(m)]


def _others(problem: Problem) -> list[str]:
    others = problem.searched + problem.methods("control") + problem.methods("reference")
    return [method for method in others if not problem.is_echo(method)]


def _cells(
    problem: Problem, found: Comparison, method: str, against: str, metric: str
) -> list[Cell | str]:
    verdict = problem.verdict(method, against, metric)
    unclear = found.verdict == "undecided" and found.no_worse
    return [
        number_cell(found.mean),
        Cell(interval_text(found) if found.seeds > 1 else MISSING, span=found.interval),
        Cell(f"{100 * found.level:g}%", found.level),
        *(Cell(f"{p:.2f}" if p >= 0 else MISSING, p) for p in found.chances.values()),
        verdict + " (no worse)" * (unclear and not problem.worse_headline(method, against)),
        number_cell(found.rope),
    ]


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
    methods = [m for m in (*_learned(problem), *_others(problem)) if m != CHANCE]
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
