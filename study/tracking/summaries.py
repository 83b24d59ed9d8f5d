"""The MLflow runs of the overview: the study's own, and each dataset's followed by its methods'."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from study.analysis.leaderboard import CALIBRATION, Leaderboard, leaderboard
from study.analysis.problem import Problem, problems
from study.analysis.robustness import robustness
from study.analysis.selection import Selection
from study.core.keys import digest
from study.report.conclusions import calibration_tags
from study.report.start_conclusion import start_tags
from study.store.runs import Run
from study.tracking.descriptions import STUDY_LABEL, Descriptions, dataset_label
from study.tracking.entries import RECOMMENDED, Entry, score_prefix
from study.tracking.means import EXPLANATION, FINDINGS, RATES, mean_entries
from study.tracking.notes import LONGEST_TAG
from study.tracking.view import (
    DURATION,
    OVERVIEW,
    POSITION,
    SHOWN,
    View,
    metric_column,
    tag_column,
    with_tags,
)

_ROWS_PER_DATASET = 1_000
"""Positions are spaced out, so that a change to one dataset leaves the others' runs as they are."""


class Overview:
    """Makes the overview's entries. All but their files can be made while the report is drawn."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._boards = [(problem, leaderboard(problem)) for problem in problems(selection)]
        self._spread = robustness(selection)
        self.means: list[Entry] = []
        """One entry for each dataset, model and method."""
        self._datasets: list[Entry] = []
        if not selection.runs:
            return
        self._descriptions = Descriptions(self._boards)
        for number, dataset in enumerate(selection.manifest.datasets, 1):
            boards = [pair for pair in self._boards if pair[0].dataset == dataset]
            means = [
                entry for problem, board in boards for entry in self._mean_entries(problem, board)
            ]
            if runs := [run for run in selection.runs if run.arm.dataset == dataset]:
                first = number * _ROWS_PER_DATASET
                self._datasets.append(_placed(self._dataset_entry(runs), first))
                self.means += [_placed(entry, row) for row, entry in enumerate(means, first + 1)]

    def summaries(self, report: Path) -> list[Entry]:
        """Return an entry for each dataset and last the study's own, with the report's files."""
        if not self._datasets:
            return []
        page = report / "index.html"
        checksum = hashlib.sha256(page.read_bytes()).hexdigest()
        files = {page: None, report / "figures": "figures", report / "tables": "tables"}
        entries = [replace(entry, artifacts={page: None}) for entry in self._datasets]
        entries.append(replace(_placed(self._study_entry(), 0), artifacts=files))
        return [replace(entry, stamp=digest([entry.stamp, checksum])) for entry in entries]

    def _mean_entries(self, problem: Problem, board: Leaderboard) -> list[Entry]:
        caveats = self._descriptions.caveats(problem)
        return mean_entries(problem, board, _findings(problem, board, bool(caveats)), caveats)

    def _dataset_entry(self, runs: Sequence[Run]) -> Entry:
        """Return the run with a dataset's findings, and the robustness of p to its start."""
        dataset, metrics = runs[0].arm.dataset, {}
        for row in self._spread[self._spread.dataset == dataset].to_dict("records"):
            prefix = f"robustness/{row['model']}/{row['method']}"
            metrics[f"{prefix}/nll_spread"] = row["nll_spread"]
            metrics[f"{prefix}/collapsed"] = row["collapsed"]
            metrics[f"{prefix}/logit_spread/{row['layer']}"] = row["logit_spread"]
        return _summary_entry(
            runs,
            name=f"{self._selection.label(dataset)}: what to use, and why",
            params={"dataset": dataset},
            tags={"dataset": dataset, "kind": "summary", **SHOWN},
            metrics=[(key, float(value), 0) for key, value in metrics.items()],
            description=self._descriptions.of_dataset(dataset),
            label=dataset_label(dataset),
        )

    def _study_entry(self) -> Entry:
        names = (entry.name for entry in self.means if entry.tags[RECOMMENDED] == "true")
        labels = [STUDY_LABEL, *(entry.label for entry in (*self._datasets, *self.means))]
        return _summary_entry(
            self._selection.runs,
            name=f"Start here: the findings of {self._selection.manifest.name}",
            params={},
            tags={"kind": "study", RECOMMENDED: ", ".join(names)[:LONGEST_TAG], **SHOWN},
            metrics=[],
            description=self._descriptions.of_study(),
            views={OVERVIEW: self._view()},
            label=STUDY_LABEL,
            overview=frozenset(labels),
        )

    def _view(self) -> View:
        """Return the overview, with the columns that answer the study's questions on the left."""

        def scores(problem: Problem, *metrics: str | None) -> dict[str, int]:
            keys = (f"{score_prefix(problem.inference)}/{name}" for name in metrics if name)
            return {metric_column(key): max(90, 30 + 6 * len(key)) for key in keys}

        columns = {tag_column(FINDINGS): 250, metric_column("rank"): 60}
        for problem, board in self._boards:
            columns |= scores(problem, board.metric)
        columns |= {metric_column("compute"): 85, DURATION: 80}
        for problem, _ in self._boards:
            columns |= scores(problem, CALIBRATION)
        columns[tag_column(RATES)] = 110
        for problem, board in self._boards:
            columns |= scores(problem, board.headline_metric)
        columns[tag_column(EXPLANATION)] = 700
        created = self._datasets[0].start_time
        return View(with_tags(SHOWN), metric_column(POSITION), columns, "Overview", created)


def _findings(problem: Problem, board: Leaderboard, has_caveats: bool) -> dict[str, list[str]]:
    """Return, by method, a few words for each thing that the report found about it."""
    recommended = "recommended (caveats)" if has_caveats else "recommended"
    found = {row.method: [recommended] if row.recommended else [] for row in board.rows}
    for tags in (calibration_tags(problem, board), start_tags(problem, board)):
        for method, tag in tags.items():
            found[method].append(tag)
    return found


def _placed(entry: Entry, position: int) -> Entry:
    """Return the entry with its row in the overview, and with a stamp of all that it holds.

    The stamp leaves out the description, which is renewed in place.
    """
    metrics = [*entry.metrics, (POSITION, position, 0)]
    content = entry.name, entry.started, entry.params, entry.tags, metrics
    return replace(entry, metrics=metrics, stamp=digest(repr(content)))


def _summary_entry(runs: Sequence[Run], **content: Any) -> Entry:
    """Return the entry of a run that stands for no training, and so has no duration."""
    started = min(fit.started for run in runs for fit in run.fits)
    return Entry(started=started, seconds=0.0, status="FINISHED", **content)
