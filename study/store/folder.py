"""The study folder, from whose records everything else is rebuilt.

Only the driver writes to it, and each file appears by a rename, so a kill never leaves half of one.
"""

import copy
import platform
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

import yaml
from filelock import FileLock, Timeout

from datamodules.core.errors import InputError
from study.config.file_names import FOLDER_CONFIG, MANIFEST
from study.config.user_files import FROM_PYTHON
from study.core.atomic import PARTIAL, write_atomically
from study.core.keys import digest
from study.core.records import FORMAT, Evaluation, Fit, Record
from study.core.requests import EvaluationRequest, Request
from study.metrics import METRICS
from study.store.migrations import upgrade_manifest, upgrade_records
from study.store.reading import read_stored
from study.store.runs import Arm, FirstFormat, Manifest, RecordFile, Run, RunRecord
from study.store.salvage import salvaged_manifest
from study.store.snapshot import take_snapshot
from study.store.weights import Weights

_LOCK = ".lock"
_IGNORED = {_LOCK, MANIFEST + PARTIAL, FROM_PYTHON, ".DS_Store", "Thumbs.db", "desktop.ini"}


class FolderInUseError(InputError):
    """Another process holds the folder's lock."""


class StudyFolder:
    """A study folder's plan and records. Opening one changes nothing, and it need not exist yet.

    Attributes:
        fits: The record of each training, by key.
        evaluations: The record of each evaluation, by key.
        runs: The record of each finished run, by key. It names the run's fits and evaluations.
        weights: The folder's checkpoints, saved models and stored predictions.
        began_in: The format in which the folder was first written.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.fits: dict[str, Fit] = {}
        self.evaluations: dict[str, Evaluation] = {}
        self.runs: dict[str, RunRecord] = {}
        self.new_runs: set[str] = set()
        """The keys of the runs that were added since the folder was opened."""
        self.damaged: list[Path] = []
        """Records that cannot be read. They stay in place, and count as missing."""
        self._last_file_number = 0
        self._new_crashes: set[str] = set()
        self.weights = Weights(self.path, self.fits)
        self.previous = self._read_manifest()
        """The plan that the folder held when it was opened, if any."""
        self._manifest = self.previous
        self.began_in = self.previous.began_in if self.previous else FirstFormat()
        self._read_new_records()

    @classmethod
    def existing(cls, path: str | Path) -> Self:
        """Open a folder, and raise an InputError unless it holds a study whose plan can be read."""
        if not (Path(path).expanduser() / MANIFEST).is_file():
            raise InputError(f"{path} is not a study folder: it has no {MANIFEST}.")
        folder = cls(path)
        if folder.path / MANIFEST in folder.damaged:
            raise InputError(f"{folder.path / MANIFEST} is damaged. `run {path}` rebuilds it.")
        return folder

    @property
    def manifest(self) -> Manifest:
        """The folder's present plan."""
        assert self._manifest is not None
        return self._manifest

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the lock that makes this the only writer. It ends with the process at the latest."""
        lock = FileLock(self.path / _LOCK, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise FolderInUseError(
                f"Another run is using {self.path}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            self._read_new_records()  # Another run may have ended since the folder was opened.
            yield
        finally:
            lock.release()

    @property
    def is_in_use(self) -> bool:
        """Whether another run holds the folder's lock."""
        with suppress(FolderInUseError), self.locked():
            return False
        return True

    def adopt(self, manifest: Manifest) -> None:
        """Make this the folder's plan. The records of earlier plans stay."""
        self.path.mkdir(parents=True, exist_ok=True)
        if self.superseded_by(manifest):
            take_snapshot(self.path, self.snapshot)
        places = [
            digest([platform.node(), str(self.path.resolve())]),
            digest(self.path.stat().st_ino),
        ]
        known = self.previous.places if self.previous else []
        # A copy gets an id of its own, or its runs would mix with the original's on a server.
        is_copy = known and not set(known) & set(places)
        study_id = uuid.uuid4().hex if is_copy else manifest.id
        changes = {"format": FORMAT, "places": places, "id": study_id, "began_in": self.began_in}
        self._manifest = manifest = manifest.model_copy(update=changes)
        write_atomically(self.path / MANIFEST, manifest.model_dump_json(indent=1))
        config = yaml.safe_dump(manifest.config, sort_keys=False, default_flow_style=None)
        write_atomically(self.path / FOLDER_CONFIG, config)

    def replan(self, arms: Sequence[Arm], cut_short: bool = False) -> None:
        """Give the adopted plan these arms, which have more seeds than its own or fewer.

        Args:
            cut_short: Whether a budget ends the training here, though further seeds were due.
        """
        manifest = self.manifest.with_arms(arms).model_copy(update={"cut_short": cut_short})
        if manifest != self.manifest:
            self._manifest = manifest
            write_atomically(self.path / MANIFEST, manifest.model_dump_json(indent=1))

    def seen_through(self, manifest: Manifest) -> Self:
        """Return the folder as it would read under another plan. It shares these records."""
        view = copy.copy(self)
        view._manifest = manifest
        return view

    def superseded_by(self, manifest: Manifest) -> list[Run]:
        """Return the runs of an earlier release that this plan no longer holds.

        Undoing a change of settings brings its results back. But no setting brings back the way in
        which an earlier release read the data, so these results get a `snapshot`.
        """
        if not self._manifest or self._manifest.format == FORMAT:
            return []
        arms = (*manifest.arms, *manifest.gap_arms)
        planned = {key for arm in arms for key in arm.runs.values()}
        stored = (*self.finished_runs(), *self.finished_runs(gaps=True))
        return [run for run in stored if run.scores and run.arm.runs[run.seed] not in planned]

    @property
    def snapshot(self) -> Path:
        """Where the folder is kept as an earlier release left it, if results are superseded."""
        return self.path / f"results-of-format-{self.manifest.format}"

    def add(self, records: Sequence[Record] = (), runs: Mapping[str, RunRecord] = {}) -> None:
        """Store records and runs. Files go first, so a recorded fit always has its weights."""
        checksums: dict[str, str] = {}
        for record in records:
            checksums |= self.weights.write(record.files)
            record.files.clear()
        self._new_crashes |= {record.key for record in records if record.status == "failed"}
        fits = [record for record in records if isinstance(record, Fit)]
        evaluations = [self._with_old_scores(r) for r in records if isinstance(r, Evaluation)]
        file = RecordFile(fits=fits, evaluations=evaluations, runs=dict(runs), checksums=checksums)
        self._last_file_number += 1
        name = f"{self._last_file_number:06}.json"
        write_atomically(self.path / "records" / name, file.model_dump_json())
        self._index(file)
        self.new_runs.update(runs)

    def cached_record(self, request: Request) -> Record | None:
        """Return the stored record that answers this request, or None if the work must be done.

        A crash answers it only until the folder is opened again, as the machine may have been at
        fault.
        """
        if isinstance(request, EvaluationRequest):
            return self._cached_evaluation(request)
        fit = self.fits.get(request.key)
        if fit is None or fit.diverged_in_bfloat16:
            return None
        if fit.status == "failed":
            return fit if fit.key in self._new_crashes else None
        if fit.status == "ok" and request.needs_weights and not self.weights.has(fit.key):
            return None
        return fit

    def is_outdated(self, evaluation: Evaluation | None, with_rows: bool) -> bool:
        """Return whether an evaluation lacks a metric or its rows, and needs no training for it."""
        if evaluation is None:
            return False
        lacks_metric = not METRICS.keys() <= set(evaluation.known_metrics)
        lacks_rows = with_rows and not self.weights.rows(evaluation.key)
        return (lacks_metric or lacks_rows) and all(map(self.weights.has, evaluation.fits))

    def unfinished(self, key: str) -> Path:
        """Return the folder for the progress and saved state of the job with this key."""
        return self.path / "unfinished" / key

    def has_begun(self, fit: str) -> bool:
        """Return whether the fit with this key has a record, or a state to resume from."""
        return fit in self.fits or self.unfinished(fit).exists()

    def drop_spare_checkpoints(self) -> None:
        """Delete the checkpoints of finished runs, except those that some run keeps."""
        runs = self.runs.values()
        kept = {key for run in runs for key in (run.fits if run.crashed else run.checkpoints)}
        self.weights.drop({key for run in runs for key in run.fits} - kept)

    def run(self, arm: Arm, seed: int) -> Run | None:
        """Return an arm's finished run on a seed, or None while a part of it is missing."""
        fits, evaluations = self.fits, self.evaluations
        try:
            record = self.runs[arm.runs[seed]]
            run = Run(
                arm,
                seed,
                fits=[fits[key] for key in record.fits],
                chosen=fits[record.chosen[0]],
                final=[fits[key] for key in record.final],
                evaluation=evaluations[record.evaluation] if record.evaluation else None,
                trials=[fits[key] for key in record.trials],
                trial_evaluations={n: evaluations[k] for n, k in record.trial_evaluations.items()},
                versions=record.versions,
                changes=record.changes,
                model=self.weights.model(record.evaluation),
                rows=self.weights.rows(record.evaluation),
                shifted={name: evaluations[key] for name, key in record.shifted.items()},
                shared=[fits[key] for key in record.shared],
            )
        except KeyError:
            return None
        # A second try may have replaced the crashed record, and been stopped before the run's end.
        return None if record.crashed and not run.crashed else run

    def finished_runs(self, gaps: bool = False) -> list[Run]:
        """Return the plan's finished runs, or with `gaps` those on gap splits."""
        arms = self.manifest.gap_arms if gaps else self.manifest.arms
        return [run for arm in arms for seed in arm.runs if (run := self.run(arm, seed))]

    def _cached_evaluation(self, request: EvaluationRequest) -> Evaluation | None:
        evaluation = self.evaluations.get(request.key)
        # If adding to an evaluation has just crashed, what it held before has to do.
        if evaluation is None or evaluation.key in self._new_crashes:
            return evaluation
        lacks_model = request.keep_model and not self.weights.model(request.key)
        is_incomplete = lacks_model or self.is_outdated(evaluation, request.keep_rows)
        if evaluation.status == "failed" or (evaluation.status == "ok" and is_incomplete):
            return None
        return evaluation

    def _with_old_scores(self, new: Evaluation) -> Evaluation:
        """Return the evaluation with any scores that are already on record, to their last digit."""
        old = self.evaluations.get(new.key)
        if not old or old.status != "ok":
            return new
        if new.status != "ok":
            return old
        scores = {
            kind: each.model_copy(update={"metrics": new.scores[kind].metrics | each.metrics})
            for kind, each in old.scores.items()
        }
        shifted = [
            {kind: after[kind] | metrics for kind, metrics in before.items()}
            for before, after in zip(old.shifted, new.shifted, strict=True)
        ]
        changes = {"scores": scores, "shifted": shifted, "known_metrics": new.known_metrics}
        return old.model_copy(update=changes)

    def _read_manifest(self) -> Manifest | None:
        path = self.path / MANIFEST
        if path.is_file():
            if manifest := read_stored(path, Manifest, upgrade_manifest):
                return manifest
            if (self.path / FOLDER_CONFIG).is_file() and (self.path / "records").is_dir():
                self.damaged.append(path)
                return salvaged_manifest(self.path)
            raise InputError(f"{path} is damaged or is not a study's. Choose another --out.")
        if self.path.is_file():
            raise InputError(f"{self.path} is a file, not a folder. Choose another --out.")
        others = sorted({child.name for child in self.path.glob("*")} - _IGNORED)
        if others:
            raise InputError(
                f"{self.path} holds something other than a study, such as {others[0]}. "
                "Choose a new or empty folder with --out."
            )
        return None

    def _read_new_records(self) -> None:
        """Read the unread records in the order of writing, so a second try replaces a failure."""
        self.weights.scan()
        upgrade = partial(upgrade_records, known=self.fits, scored=self.evaluations)
        paths = (self.path / "records").glob("*.json")
        for number, path in sorted((int(p.stem), p) for p in paths if p.stem.isdecimal()):
            if number > self._last_file_number:
                self._last_file_number = number
                if record := read_stored(path, RecordFile, upgrade):
                    self._index(record)
                else:
                    self.damaged.append(path)

    def _index(self, file: RecordFile) -> None:
        self.fits |= {fit.key: fit for fit in file.fits}
        self.evaluations |= {evaluation.key: evaluation for evaluation in file.evaluations}
        self.runs |= file.runs
        self.weights.checksums |= file.checksums
        for evaluation in file.evaluations:
            self.weights.note_model(evaluation.key, evaluation.fits)
        for run in file.runs.values():  # In case the evaluation's own record is damaged.
            self.weights.note_model(run.evaluation, run.final)
