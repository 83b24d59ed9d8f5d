"""The type sizes and settings that all figures share, and how a figure is saved."""

import io
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import seaborn as sns
from matplotlib import rc_context
from matplotlib.figure import Figure

from study.report.figures.font import WHOLE_FONT, quick_families

SMALL, NORMAL = 7, 8
"""The two sizes of text, in points."""

PAPER: dict[Any, Any] = {
    **sns.axes_style("ticks"),
    **sns.plotting_context("paper", font_scale=0.8),
    **dict.fromkeys(("figure.labelsize", "figure.titlesize", "axes.labelsize"), NORMAL),
    **dict.fromkeys(("font.size", "axes.titlesize", "legend.fontsize"), SMALL),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize"), SMALL),
    "font.sans-serif": [WHOLE_FONT],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.titlepad": 3,
    "axes.titley": 1.0,  # Left to itself, matplotlib measures each panel again to place its title.
    "axes.formatter.useoffset": False,
    **{f"{axis}tick.major.{k}": v for axis in "xy" for k, v in (("size", 3), ("width", 0.6))},
    **{f"{axis}tick.major.pad": 2 for axis in "xy"},
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0.7,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "text.parse_math": False,  # A name with dollar signs stays text.
}


class PaperFigure(Figure):
    """A figure that keeps its fonts wherever it is saved, and shows in a notebook by itself."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with rc_context(PAPER):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=150)
        return buffer.getvalue()


def for_report() -> AbstractContextManager[None]:
    """Return the style for figures that are only saved, whose quicker font has no italics."""
    return rc_context(PAPER | {"font.family": quick_families()})


def save(figure: Figure, stem: Path) -> None:
    """Save a figure as PNG and PDF, without dates, so that a rebuild gives the same bytes."""
    # While a figure has a layout engine, each save lays it out anew and draws it twice.
    figure.set_dpi(300)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    with rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)
    figure.savefig(f"{stem}.png", dpi=300, metadata={"Software": None})
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
