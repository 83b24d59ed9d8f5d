"""Saves the figures, and describes each file for the page."""

import hashlib
from importlib.metadata import version
from pathlib import Path

from study.analysis.problem import Problem
from study.analysis.selection import Selection
from study.core.records import FrozenModel
from study.report.figures import style
from study.report.figures.catalog import Section, plots
from study.report.figures.drawing import Drawing
from study.report.figures.overview import overview
from study.report.figures.palette import looks
from study.report.formats import file_name
from study.store.spreadsheets import write_table
from study.store.versions import versions


class Picture(FrozenModel):
    """A saved figure, with all that the page says about it."""

    name: str
    """The stem of its files."""
    caption: str
    wide: bool
    """Whether it spans two columns."""
    kind: str = ""
    section: Section = "other"
    title: str = ""
    """The question that it answers."""
    alt: str = ""
    """What it shows, with the key numbers, for a reader who cannot see it."""

    @property
    def png(self) -> str:
        return f"figures/{self.name}.png"

    @property
    def pdf(self) -> str:
        return f"figures/{self.name}.pdf"

    @property
    def csv(self) -> str:
        return f"figures/{self.name}.csv"

    @property
    def files(self) -> list[str]:
        """The paths of its files, from the report's folder."""
        return [self.png, self.pdf, self.csv]


def figures_digest(problem: Problem) -> str:
    """Return a digest of all that the problem's figures are drawn from."""
    pair = problem.dataset, problem.model
    runs = [(r.label, r.stamp) for r in problem.selection.all_runs if r.arm.series[:2] == pair]
    code = versions()["code"], version("matplotlib"), version("seaborn")
    choices = problem.selection.options, looks(problem.selection.methods)
    inputs = problem.stem, problem.arms, runs, choices, code
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def save_figures(problem: Problem, folder: Path) -> list[Picture]:
    """Draw and save each figure that the problem has the data for."""
    pictures = []
    with style.for_report():
        for kind, plot in plots(problem).items():
            if drawing := plot.draw(problem):
                name = file_name(f"{kind}-{problem.stem}")
                _save(drawing, folder / name)
                picture = Picture(
                    name=name,
                    kind=kind,
                    section=plot.section,
                    title=plot.title,
                    caption=drawing.caption,
                    alt=drawing.alt,
                    wide=drawing.figure.get_figwidth() > problem.selection.options.width,
                )
                pictures.append(picture)
    return pictures


def save_overview(selection: Selection, folder: Path) -> Picture:
    """Draw and save the figure that spans all datasets."""
    with style.for_report():
        drawing = overview(selection)
        _save(drawing, folder / "overview")
    return Picture(
        name="overview",
        kind="overview",
        section="summary",
        title="What does each way of choosing the dropout rate gain, and what does it cost?",
        caption=drawing.caption,
        alt=drawing.alt,
        wide=True,
    )


def _save(drawing: Drawing, stem: Path) -> None:
    style.save(drawing.figure, stem)
    write_table(drawing.data, Path(f"{stem}.csv"))
