"""A study's records as tidy tables: the CSV files, and the report's only input."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

from study.core.records import INFERENCES, RETAINED_SHARES, Fit
from study.metrics import METRICS
from study.store.diagnostics import diagnose
from study.store.folder import StudyFolder
from study.store.predictions import write_predictions
from study.store.runs import Cell, Manifest, Run
from study.store.spreadsheets import write_table

RUN_IDS = "mlflow-runs.json"
"""MLflow's run id for each run's label, kept so that reading results needs no MLflow."""

CELL = list(Cell._fields)
ARM = CELL[:-1]
_COST = ("seconds", "trainings", "steps", "stack")
_PASSES = ("passes", "shared_seconds", "shared_passes")
_COLUMNS_BEFORE_METRICS = ("task", "status", *_COST, "device", "run_id")
_COLUMNS_AFTER_METRICS = ("diagnostics", "kept_model", "engine", "settings", *_PASSES)
_PROBED = ("probe_epistemic", "probe_aleatoric", "probe_error")
_TRIAL_FLOATS = ("validation_nll", "test_nll", "validation_score", "test_score", "seconds")

Rows = Iterator[Sequence[Any]]
RowsOfRun = Callable[["StudyTables", Run], Rows]


def _table(
    *columns: str | Iterable[str], floats: Iterable[str] = (), gaps: bool = False
) -> Callable[[RowsOfRun], cached_property[pd.DataFrame]]:
    """Return a decorator that turns a generator of one run's rows into a cached DataFrame.

    The DataFrame has the rows of all runs, each preceded by the columns that identify its run.

    Args:
        *columns: The names of the values in a row, singly or in groups.
        floats: The columns that are floats even if all their values are missing.
        gaps: Whether the runs on gap splits are included.
    """

    def build(tables: "StudyTables", rows: RowsOfRun) -> pd.DataFrame:
        runs = tables.all_runs if gaps else tables.runs
        data = [(*run.cell, *row) for run in runs for row in rows(tables, run)]
        names = [name for part in columns for name in ([part] if isinstance(part, str) else part)]
        return pd.DataFrame(data, columns=CELL + names).astype(dict.fromkeys(floats, float))

    return lambda rows: cached_property(partial(build, rows=rows))


def _changed(run: Run, fit: Fit) -> str | None:
    return " ".join(f"{key}={value}" for key, value in run.changed(fit).items()) or None


class StudyTables:
    """A study's finished runs as tables. Each is a DataFrame that is built on first use.

    Args:
        manifest: The study's plan.
        runs: Its finished runs, except those on gap splits.
        gap_runs: Its finished runs on gap splits.
        run_ids: MLflow's id for each run's label.
    """

    def __init__(
        self,
        manifest: Manifest,
        runs: list[Run],
        gap_runs: Sequence[Run] = (),
        run_ids: Mapping[str, str] | None = None,
    ) -> None:
        self.manifest, self.runs, self._run_ids = manifest, runs, run_ids or {}
        self.all_runs = [*runs, *gap_runs]

    @staticmethod
    def of(folder: StudyFolder) -> "StudyTables":
        """Return the tables of a folder's present plan."""
        run_ids = {}
        with suppress(OSError, ValueError):
            run_ids = json.loads((folder.path / RUN_IDS).read_bytes())
        return StudyTables(
            folder.manifest, folder.finished_runs(), folder.finished_runs(gaps=True), run_ids
        )

    @property
    def planned_runs(self) -> int:
        return sum(len(arm.runs) for arm in (*self.manifest.arms, *self.manifest.gap_arms))

    @property
    def incomplete(self) -> bool:
        """Whether any planned run is unfinished, or has diverged or failed."""
        return sum(run.status == "ok" for run in self.all_runs) < self.planned_runs

    def write(self, folder: Path) -> None:
        """Write the CSV files and the predictions to a study folder."""
        for name in ("results", "dropout", "trials", "shift"):
            write_table(getattr(self, name), folder / f"{name}.csv")
        write_predictions(self.runs, self.manifest, folder / "predictions")

    @_table("inference", _COLUMNS_BEFORE_METRICS, METRICS, _COLUMNS_AFTER_METRICS, floats=METRICS)
    def results(self, run: Run) -> Rows:
        """One row per run and inference."""
        task, final = self.manifest.datasets[run.arm.dataset].task, run.final[0]
        cost, run_id = run.cost, self._run_ids.get(run.label)
        before = task, run.status, *map(cost.get, _COST), final.device, run_id
        model = "/".join(run.model.parts[-2:]) if run.model else None
        after = ";".join(diagnose(run)), model, final.engine or None, _changed(run, final)
        for inference in INFERENCES:
            metrics = run.scores[inference].metrics if run.scores else {}
            yield inference, *before, *map(metrics.get, METRICS), *after, *map(cost.get, _PASSES)

    @_table("inference", "shift", "severity", METRICS, floats=METRICS, gaps=True)
    def shift(self, run: Run) -> Rows:
        """One row per run, inference, shift and severity. A gap split has one severity."""
        for inference in INFERENCES:
            if run.arm.shift:
                metrics = run.scores[inference].metrics if run.scores else {}
                yield inference, run.arm.shift, 1, *map(metrics.get, METRICS)
            for name, evaluation in run.shifted.items():
                for severity, found in enumerate(evaluation.shifted, 1):
                    yield inference, name, severity, *map(found[inference].get, METRICS)

    @_table("layer", "p_start", "p", "p_last")
    def dropout(self, run: Run) -> Rows:
        """One row per run and layer."""
        if (fit := run.chosen).checks:
            (_, first), *_, (_, last) = fit.rate_path
            kept = fit.best.rates if fit.status == "ok" else [float("nan")] * len(last)
            yield from zip(fit.layers, first, kept, last, strict=True)

    @_table(
        "trial",
        "status",
        "p",
        "rates",
        *_TRIAL_FLOATS,
        "steps",
        "settings",
        "passes",
        floats=("p", "passes", *_TRIAL_FLOATS),
    )
    def trials(self, run: Run) -> Rows:
        """One row per trial. Only a trial that beat all before it has a test score."""
        for number, trial in enumerate(run.trials):
            rates, loss = trial.start_rates, trial.validation_loss
            evaluation = run.trial_evaluations.get(number)
            tested = evaluation.scores.get(run.arm.inference) if evaluation else None
            yield (
                number,
                trial.status,
                rates[0] if len(set(rates)) == 1 else None,
                " ".join(f"{rate:.6g}" for rate in rates),
                trial.validation_nll,
                tested and tested.metrics["nll"],
                loss and loss * METRICS[run.arm.metric].sign,
                tested and tested.metrics.get(run.arm.metric),
                trial.seconds,
                trial.steps,
                _changed(run, trial),
                trial.passes,
            )

    @_table("layer", "step", "p")
    def trajectories(self, run: Run) -> Rows:
        """Learned and scheduled rates by layer and step."""
        fit = run.chosen
        if fit.status == "ok" and (run.arm.role == "learned" or fit.scheduled_start):
            for step, rates in fit.rate_path:
                yield from ((layer, step, p) for layer, p in zip(fit.layers, rates, strict=True))

    @_table("inference", "bin", "expected", "observed", "count")
    def reliability(self, run: Run) -> Rows:
        """The bins of each reliability curve."""
        for inference, scores in run.scores.items():
            curve = scores.reliability
            bins = zip(curve.expected, curve.observed, curve.counts, strict=True)
            yield from ((inference, number, *values) for number, values in enumerate(bins))

    @_table("inference", "retained", "error")
    def retention(self, run: Run) -> Rows:
        """The error among the most certain predictions, by retained share."""
        for inference, scores in run.scores.items():
            for share, error in zip(RETAINED_SHARES, scores.retention, strict=True):
                yield inference, share, error

    @_table("inference", "class", "iou")
    def class_iou(self, run: Run) -> Rows:
        """A segmentation's intersection over union for each class."""
        classes = self.manifest.datasets[run.arm.dataset].classes
        for inference, scores in run.scores.items():
            for name, iou in zip(classes, scores.class_iou, strict=False):
                yield inference, name, iou

    @_table("episode", "return", "random_return", "epistemic", _PROBED, floats=_PROBED)
    def episodes(self, run: Run) -> Rows:
        """An agent's return and uncertainty in each episode."""
        for number, episode in enumerate(run.chosen.episodes, 1):
            yield number, *dict(episode).values()

    @_table("episode", "layer", "p")
    def episode_rates(self, run: Run) -> Rows:
        """An agent's rates after each episode."""
        fit = run.chosen
        for number, check in enumerate(fit.checks if fit.episodes else (), 1):
            yield from ((number, *pair) for pair in zip(fit.layers, check.rates, strict=True))
