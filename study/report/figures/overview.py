"""What the study found: for each dataset, what the main methods gain and what they cost."""

import math
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from study.analysis.leaderboard import compute_note
from study.analysis.problem import Problem, problems
from study.analysis.selection import Selection
from study.analysis.verdicts import decide
from study.methods import CHANCE, NO_DROPOUT
from study.metrics import METRICS
from study.report.figures import captions
from study.report.figures.bars import BAR, labelled_bars, with_room, write_beside
from study.report.figures.drawing import Drawing
from study.report.figures.palette import INK, Look, looks
from study.report.figures.style import NORMAL, PaperFigure
from study.report.figures.summaries import board_of, scored_rows, without_steps
from study.report.figures.text import height_of, row_places, wrapped
from study.report.numbers import significant

# Shares of the figure's width. Text is fitted to them, so the figure needs no layout engine.
_HEADING_WIDTH, _NAMES_WIDTH = 0.22, 0.225
_GAINS_LEFT, _GAINS_WIDTH = 0.465, 0.33
_COMPUTE_LEFT, _COMPUTE_WIDTH = 0.82, 0.175
_GAP = 0.14  # The inches between two datasets.
_COLUMNS = ["method", "baseline", "metric", "gain", "standard_error", "compute", "recommended"]


class _Block(NamedTuple):
    """One dataset's part of the figure."""

    problem: Problem
    data: pd.DataFrame
    heading: str
    advice: str
    names: list[str]
    title: str
    """The title above its gains. It is empty where the title above holds for it too."""

    @property
    def height(self) -> float:
        return max(row_places(self.names)[1], height_of(self.heading) + height_of(self.advice))


def overview(selection: Selection) -> Drawing:
    """Draw a block of bars for each dataset, beside its name and its recommendation."""
    width = 2 * selection.options.width
    blocks = _blocks(selection, width)
    data = pd.concat(block.data for block in blocks)
    height = _GAP / 2 + sum(
        b.height + _GAP + (height_of(b.title) if b.title else 0) for b in blocks
    )
    figure = PaperFigure(figsize=(width, height))
    figure.set_layout_engine("none")  # Whatever the user's settings of matplotlib say.
    palette, top = looks(selection.methods), height - _GAP
    for block in blocks:
        if block.title:
            top -= height_of(block.title)
            titles = {_GAINS_LEFT: block.title, _COMPUTE_LEFT: "compute,\nin trainings"}
            for left, title in titles.items():
                figure.text(left, (top + 0.04) / height, title, va="bottom", size=NORMAL)
        else:
            rule = [(top + _GAP / 2) / height] * 2
            figure.add_artist(Line2D([0.005, 0.995], rule, color="0.85", linewidth=0.5))
        figure.text(0.005, top / height, block.heading, va="top", size=NORMAL, weight="bold")
        figure.text(0.005, (top - height_of(block.heading) - 0.03) / height, block.advice, va="top")
        if block.names:
            rows = row_places(block.names)[1]
            gains, compute = (
                figure.add_axes((left, (top - rows) / height, share, rows / height))
                for left, share in ((_GAINS_LEFT, _GAINS_WIDTH), (_COMPUTE_LEFT, _COMPUTE_WIDTH))
            )
            _draw_gains(gains, block, _on_one_scale(block, data), palette, width)
            _draw_compute(compute, block, data, palette, width)
        top -= block.height + _GAP
    alt = captions.sentences("Bars of gain and compute by dataset.", *map(_alt, blocks))
    return Drawing(figure, data, _caption(data, [block.problem for block in blocks]), alt)


def _blocks(selection: Selection, width: float) -> list[_Block]:
    blocks, last_metric = [], None
    for problem in problems(selection):
        data, metric = _gains(problem), board_of(problem).metric
        title = f"gain in {captions.score_name(metric)}\nover the baseline; right is better"
        names = [
            wrapped(_name(problem, method), _NAMES_WIDTH * width, bold=recommended)
            for method, recommended in zip(data.method, data.recommended, strict=True)
        ]
        block = _Block(
            problem,
            data,
            wrapped(problem.name, _HEADING_WIDTH * width, NORMAL, bold=True),
            wrapped(_advice(problem), _HEADING_WIDTH * width),
            names,
            wrapped(title, _GAINS_WIDTH * width, NORMAL) if metric != last_metric else "",
        )
        blocks.append(block)
        last_metric = metric
    return blocks


def _name(problem: Problem, method: str) -> str:
    """Return a method's label, with a warning if its bar leaves out seeds that failed."""
    label = problem.selection.method_label(method)
    if lost := problem.lost_seeds(method):
        return f"{label} (failed on {lost} of {problem.finished_seeds(method)} seeds)"
    return label


def _gains(problem: Problem) -> pd.DataFrame:
    """Return a row for the baseline, the search, the learned methods and the recommended one."""
    board, rows = board_of(problem), []
    scored = [row.method for row in scored_rows(problem)]
    # The first is the control of the answer to whether dropout helps.
    controls = decide(problem).dropout_helps.against, NO_DROPOUT, "none", "fixed", CHANCE
    baseline = next((m for m in (*controls, *reversed(scored)) if m in scored), None)
    if baseline:
        learned = without_steps(problem.learned) or problem.learned
        recommended = [row.method for row in board.rows if row.recommended]
        main = [baseline, *problem.searched[:1], *learned, *problem.own, *recommended]
        for method in dict.fromkeys(m for m in main if m in scored):
            if found := problem.compare(method, baseline, board.metric):
                row = board.row(method)
                gain = found.gain + 0.0  # The baseline's own gain would be written as -0.0.
                rows.append(
                    (
                        method,
                        baseline,
                        board.metric,
                        gain,
                        found.scale,
                        row.compute,
                        row.recommended,
                    )
                )
    data = pd.DataFrame(rows, columns=_COLUMNS)
    data.insert(0, "dataset", problem.dataset)
    data.insert(1, "model", problem.model)
    return data


def _advice(problem: Problem) -> str:
    found = board_of(problem).recommendation
    if not found:
        return "No result yet"
    if not found.learned:
        return "Nothing was learned"
    return f"Recommended:\n{problem.selection.method_label(found.method)}"


def _on_one_scale(block: _Block, data: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that share the block's scale. Targets and rewards have units of their own."""
    metric = board_of(block.problem).metric
    has_own_unit = METRICS[metric].relative or metric == "return"
    return block.data if has_own_unit else data[data.metric == metric]


def _draw_gains(
    ax: Axes, block: _Block, peers: pd.DataFrame, palette: dict[str, Look], width: float
) -> None:
    data, (places, height) = block.data, row_places(block.names)
    errors = data.standard_error.fillna(0)
    ax.barh(places, data.gain, BAR, color=[palette[m].color for m in data.method], linewidth=0)
    ax.hlines(places, data.gain - errors, data.gain + errors, INK, linewidth=0.7)
    ax.axvline(0, color=INK, linewidth=0.6)
    texts = ["baseline", *map(_signed, data.gain[1:])]
    for place, end, text in zip(places, data.gain + errors, texts, strict=True):
        write_beside(ax, max(end, 0), place, text)
    spread = peers.standard_error.fillna(0)
    least, most = min((peers.gain - spread).min(), 0), max((peers.gain + spread).max(), 0)
    length = with_room(most - least, ["baseline", *map(_signed, peers.gain)], _GAINS_WIDTH * width)
    ax.set(xlim=(least - 0.01 * length, least + length), ylim=(height, 0))
    ax.set_axis_off()
    for place, name, recommended in zip(places, block.names, data.recommended, strict=True):
        weight = "bold" if recommended else "normal"
        beside = ax.get_yaxis_transform()
        ax.text(-0.02, place, name, transform=beside, ha="right", va="center", weight=weight)


def _draw_compute(
    ax: Axes, block: _Block, every: pd.DataFrame, palette: dict[str, Look], width: float
) -> None:
    data, (places, height) = block.data, row_places(block.names)
    texts = [significant(value, 2) if value else "no network" for value in data.compute]
    labelled_bars(ax, places, list(data.compute), texts, [palette[m].color for m in data.method])
    most = every.compute.max()
    length = with_room(most, [significant(most, 2)], _COMPUTE_WIDTH * width)
    ax.set(xlim=(0, length), ylim=(height, 0), yticks=[])


def _signed(gain: float) -> str:
    if math.isclose(gain, 0, abs_tol=5e-5):
        return "0"
    return ("+" if gain > 0 else "\N{MINUS SIGN}") + significant(abs(gain), 2)


def _caption(data: pd.DataFrame, shown: list[Problem]) -> str:
    if data.empty:
        return "No run has ended with a score yet."
    own = ", your own methods" if any(problem.own for problem in shown) else ""
    return captions.sentences(
        "Each method's mean gain over the baseline in the dataset's first row, paired by seed.",
        "Lines reach one standard error; the intervals that decide the verdicts are wider."
        if data.standard_error.notna().any()
        else "",
        compute_note(*shown),
        f"It shows the search, the learned rates{own} and, in bold, the recommended "
        "method. Each dataset's leaderboard has the others.",
    )


def _alt(block: _Block) -> str:
    data, label = block.data, block.problem.selection.method_label
    opening = f"{block.problem.name}. {' '.join(_advice(block.problem).splitlines())}."
    if len(data) < 2:
        return opening
    bars = (
        f"{_name(block.problem, method)} {_signed(gain)} for {significant(compute, 2)} trainings"
        for method, gain, compute in data[["method", "gain", "compute"]].to_numpy()[1:]
    )
    score, baseline = captions.score_name(data.metric[0]), label(data.baseline[0])
    return f"{opening} Gain in {score} over {baseline}: {'; '.join(bars)}."
