"""Finds text in a figure that is cut off, too small, or on top of other text."""

from itertools import combinations
from unittest.mock import patch

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from study.analysis.problem import problems
from study.report.figures import style
from study.report.figures.catalog import plots
from study.report.figures.overview import overview


def drawings(selection):
    """Every figure of a study, by kind and dataset."""
    with style.for_report():
        yield "overview", overview(selection)
        for problem in problems(selection):
            for kind, plot in plots(problem).items():
                if drawing := plot.draw(problem):
                    yield f"{kind}-{problem.stem}", drawing


def layout_faults(figure):
    """It goes by what is really drawn, since an axis also holds labels for ticks out of view."""
    boxes, draw = {}, Text.draw

    def note(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            box = Text.get_window_extent(text, renderer).frozen()
            words = text.get_text()
            box.y0 += (
                box.height
                * (words.count("\n") - words.rstrip().count("\n"))
                / (words.count("\n") + 1)
            )  # Empty lines at its end hide nothing.
            boxes[text] = box.padded(-1)

    figure.set_dpi(200)
    with patch.object(Text, "draw", note):
        FigureCanvasAgg(figure).draw()
    assert boxes
    faults = [f"too small: {text.get_text()!r}" for text in boxes if text.get_fontsize() < 7]
    for text, box in boxes.items():
        if not (figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)):
            faults.append(f"cut off: {text.get_text()!r}")
    for one, other in combinations(boxes, 2):
        if boxes[one].overlaps(boxes[other]):
            faults.append(f"overlap: {one.get_text()!r} and {other.get_text()!r}")
    return faults
