"""Arranges the findings, tables and figures as a short paper. templates/ holds its HTML."""

import base64
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from datamodules.core.names import counted
from study.analysis.labels import method_explanation
from study.analysis.leaderboard import Leaderboard, leaderboard
from study.analysis.problem import Problem
from study.config.keys import as_typed
from study.report import conclusions, glossary, latex
from study.report.conclusions import Conclusion
from study.report.contents import tables_by_section
from study.report.cost_conclusion import cost
from study.report.figures.files import Picture
from study.report.findings import findings
from study.report.formats import Table, file_name
from study.report.leaderboard import leaderboard_table
from study.report.numbers import listed
from study.report.protocol import introduction, protocol
from study.report.recommendation import Advice, advice, how_to_deploy
from study.report.start_conclusion import starting_rate
from study.report.verdicts import QUESTIONS, Statement, remarks, statements

_MOST_UNFOLDED = 4  # With more datasets than this, each is folded until the reader opens it.
_MEDIA_TYPES = {
    ".png": "image/png",
    ".pdf": "application/pdf",
    ".csv": "text/csv;charset=utf-8",
    ".md": "text/markdown;charset=utf-8",
    ".tex": "text/x-tex;charset=utf-8",
}


class Dataset(NamedTuple):
    """What the page says about one dataset and model."""

    name: str
    anchor: str
    board: Leaderboard
    table: Table
    introduction: str
    advice: Advice
    deploy: tuple[str, str] | None
    """What the model to deploy is, and Python that uses it."""
    pictures: list[Picture]
    """The figures that stand beside its leaderboard."""
    statements: list[Statement]
    remarks: list[str]


class Gallery(NamedTuple):
    """One kind of figure for several datasets. What all their captions say stands only once."""

    title: str
    caption: str
    pictures: list[tuple[Picture, str]]
    """The figures, each with the part of its caption that the others do not share."""


class Section(NamedTuple):
    """A part of the page that spans the datasets."""

    anchor: str
    title: str
    conclusion: Conclusion | None
    tables: list[Table]
    galleries: list[Gallery]


class Method(NamedTuple):
    """A line of the list of methods."""

    label: str
    name: str
    explanation: str
    recommended_on: list[Dataset]


class Page:
    """The content of index.html, with the files of its tables and its figures' LaTeX."""

    def __init__(
        self, problems: Sequence[Problem], pictures: Sequence[list[Picture]], overview: Picture
    ) -> None:
        """Work out all that the page says. `pictures` holds a list for each of the problems."""
        self._selection, self._problems = problems[0].selection, problems
        self._pictures, self._overview = pictures, overview
        self._tables = tables_by_section(problems)
        self._boards = [(problem, leaderboard(problem)) for problem in problems]
        self._datasets = [
            _dataset(problem, board, drawn)
            for (problem, board), drawn in zip(self._boards, pictures, strict=True)
        ]

    def files(self, folder: Path) -> dict[str, str]:
        """Return each text file by its path in the folder, which must hold the figures already."""
        texts = dict(self._sources())

        def embedded(path: str) -> str:
            """Return a file as a data URL, so that the page needs nothing beside it."""
            content = texts[path].encode() if path in texts else (folder / path).read_bytes()
            media_type = _MEDIA_TYPES[Path(path).suffix]
            return f"data:{media_type};base64,{base64.b64encode(content).decode()}"

        templates = Environment(
            loader=FileSystemLoader(Path(__file__).with_name("templates")),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.globals |= {"embedded": embedded}
        templates.filters |= {"as_typed": as_typed, "counted": counted, "file_name": file_name}
        return texts | {"index.html": templates.get_template("page.html").render(self._content())}

    def _sources(self) -> Iterator[tuple[str, str]]:
        tables = [dataset.table for dataset in self._datasets]
        tables += [table for section in self._tables.values() for table in section]
        for table in tables:
            stem = f"tables/{file_name(table.name)}"
            yield f"{stem}.md", table.markdown()
            yield f"{stem}.tex", latex.table_source(table)
            yield f"{stem}.csv", table.csv()
        for picture in chain([self._overview], *self._pictures):
            caption = f"{picture.title} {picture.caption}"
            source = latex.figure_source(picture.name, picture.pdf, caption, picture.wide)
            yield f"figures/{picture.name}.tex", source

    def _content(self) -> dict[str, object]:
        selection, boards = self._selection, self._boards
        agents_only = all(problem.info.task == "control" for problem in self._problems)
        metrics = [metric for _, board in boards for metric in board.shown_metrics]
        arms = [arm for problem in self._problems for arm in problem.base_arms]
        starts = {as_typed(arm.settings["init_p"]) for arm in arms if "init_p" in arm.settings}
        return {
            "name": selection.manifest.name,
            "status": self._status(),
            "datasets": self._datasets,
            "unfolded": len(self._datasets) <= _MOST_UNFOLDED,
            "methods": self._methods(),
            "shown_methods": len(selection.methods),
            "terms": glossary.terms(metrics, sorted(starts)),
            "inference_note": glossary.inference_note(self._problems),
            "measured": [
                self._section("accuracy", "Test scores", conclusions.accuracy(boards)),
                self._section("cost", "Cost", cost(boards)),
                self._section("calibration", "Calibration", conclusions.calibration(boards)),
                self._section(
                    "robustness", "Robustness to the starting rate", starting_rate(boards)
                ),
            ],
            "overview": self._overview,
            "questions": glossary.questions(QUESTIONS, agents_only),
            "evidence": self._section("questions", "The evidence"),
            "other": self._section("other", "Further results"),
            "findings": findings(selection),
            "protocol": protocol(selection),
            "sources": selection.sources,
            "devices": sorted({fit.device for run in selection.runs for fit in run.fits} - {""}),
            "versions": sorted({pair for run in selection.runs for pair in run.versions.items()}),
        }

    def _section(self, anchor: str, title: str, conclusion: Conclusion | None = None) -> Section:
        by_kind: dict[str, list[Picture]] = {}
        for picture in chain(*self._pictures):
            if picture.section == anchor:
                by_kind.setdefault(picture.kind, []).append(picture)
        galleries = list(map(_gallery, by_kind.values()))
        return Section(anchor, title, conclusion, self._tables[anchor], galleries)

    def _methods(self) -> list[Method]:
        """Return the methods, with any control that is hidden but named in the answers.

        An explanation quotes a setting, such as the trials, only if all datasets share it.
        """
        methods = []
        for name in self._selection.with_controls.methods:
            arms = (arm for each in self._problems for arm in each.base_arms if arm.method == name)
            lines = {method_explanation(name, arm.settings) for arm in arms}
            explanation = lines.pop() if len(lines) == 1 else method_explanation(name)
            chosen_on = [
                dataset
                for dataset in self._datasets
                if dataset.board.recommendation and dataset.board.recommendation.method == name
            ]
            methods.append(Method(self._selection.method_label(name), name, explanation, chosen_on))
        return methods

    def _status(self) -> list[str]:
        """Return what a reader must know before any number: that runs are missing or failed."""
        runs, planned = self._selection.all_runs, self._selection.planned_runs
        sentences = []
        if len(runs) < planned:
            sentences.append(
                f"This study is unfinished: {len(runs):,} of its {planned:,} runs have ended, so "
                "everything below may change."
            )
        statuses = Counter(run.status for run in runs)
        failures = [
            f"{counted(count, 'run')} {verb}"
            for count, verb in ((statuses["diverged"], "diverged"), (statuses["failed"], "crashed"))
            if count
        ]
        if failures:
            sentences.append(f"{listed(failures)}. Scores and costs leave out such runs.")
        return sentences


def _gallery(pictures: Sequence[Picture]) -> Gallery:
    captions = [re.split(r"(?<=\.) (?=[A-Z†])", picture.caption) for picture in pictures]
    shared = [sentence for sentence in captions[0] if all(sentence in each for each in captions)]
    rests = (" ".join(sentence for sentence in each if sentence not in shared) for each in captions)
    return Gallery(pictures[0].title, " ".join(shared), list(zip(pictures, rests, strict=True)))


def _dataset(problem: Problem, board: Leaderboard, pictures: Sequence[Picture]) -> Dataset:
    return Dataset(
        name=problem.name,
        anchor=f"dataset-{file_name(problem.stem)}",
        board=board,
        table=leaderboard_table(problem, board),
        introduction=introduction(problem),
        advice=advice(problem),
        deploy=how_to_deploy(problem),
        pictures=[picture for picture in pictures if picture.section == "summary"],
        statements=statements(problem),
        remarks=remarks(problem),
    )
