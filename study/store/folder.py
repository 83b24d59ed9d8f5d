"""The study folder, the one source of truth. Only the driver writes, and only by renaming."""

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


def latest_folder(parent: Path) -> Path:
    manifests = list(parent.glob(f"*/{MANIFEST}"))
    if not manifests:
        raise InputError(f"There is no study in {parent}/. Name a study folder, or run a study.")
    return max(manifests, key=lambda path: path.stat().st_mtime).parent


class StudyFolder:
    """A folder's content, read without changing it. It need not exist yet."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.fits: dict[str, Fit] = {}
        self.evaluations: dict[str, Evaluation] = {}
        self.runs: dict[str, RunRecord] = {}
        self.new_runs: set[str] = set()
        """The keys of the runs that were added since the folder was opened."""
        self.damaged: list[Path] = []
        """Records that cannot be read. They stay in place, and count as missing."""
        self._files = 0
        self._crashed: set[str] = set()
        self.weights = Weights(self.path, self.fits)
        self.previous = self._read_manifest()
        """The plan that the folder held when it was opened, if any."""
        self._manifest = self.previous
        self.began_in = self.previous.began_in if self.previous else FirstFormat()
        self._read_new_records()

    @classmethod
    def existing(cls, path: str | Path) -> Self:
        if not (Path(path).expanduser() / MANIFEST).is_file():
            raise InputError(f"{path} is not a study folder: it has no {MANIFEST}.")
        if (folder := cls(path)).path / MANIFEST in folder.damaged:
            raise InputError(f"{folder.path / MANIFEST} is damaged. `run {path}` rebuilds it.")
        return folder

    @property
    def manifest(self) -> Manifest:
        assert self._manifest is not None
        return self._manifest

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's one writer. The lock ends with the process, however that ends."""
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
        is_copy = known and not set(known) & set(places)
        study_id = uuid.uuid4().hex if is_copy else manifest.id
        changes = {"format": FORMAT, "places": places, "id": study_id, "began_in": self.began_in}
        self._manifest = manifest = manifest.model_copy(update=changes)
        write_atomically(self.path / MANIFEST, manifest.model_dump_json(indent=1))
        config = yaml.safe_dump(manifest.config, sort_keys=False, default_flow_style=None)
        write_atomically(self.path / FOLDER_CONFIG, config)

    def extended_by(self, manifest: Manifest) -> list[str]:
        """Return the datasets on which this plan, or an earlier one, adds seeds unplanned.

        Their answers get a further look, which needs wider intervals. One seed gives no answer.
        """
        if not (before := self._manifest):
            return []
        earlier_keys = {key for arm in before.arms for key in arm.runs.values()}
        extended = set()
        for arm in manifest.arms:
            keys = set(arm.runs.values())
            seen = keys & earlier_keys & self.runs.keys()
            was_auto, is_auto = (arm.dataset in plan.auto_seeds for plan in (before, manifest))
            # A run that was killed under a budget leaves a plan with only its first seeds.
            has_same_seeds = before.seeds_setting(arm.dataset) == manifest.seeds_setting(
                arm.dataset
            )
            resumes = has_same_seeds and not before.cut_short
            grows_by_hand = not (is_auto or resumes or keys <= earlier_keys)
            looks_again = len(seen) > 1 and (grows_by_hand or was_auto != is_auto)
            if looks_again or (seen and arm.dataset in before.extended):
                extended.add(arm.dataset)
        return sorted(extended)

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
        """The results of an earlier release that this plan no longer holds.

        Undoing a change of settings brings its results back. But no setting brings back the way
        in which an earlier release read the data, so these results get a `snapshot`.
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
        """Files go first, so that a recorded fit always has its weights."""
        checksums: dict[str, str] = {}
        for record in records:
            checksums |= self.weights.write(record.files)
            record.files.clear()
        self._crashed |= {record.key for record in records if record.status == "failed"}
        fits = [record for record in records if isinstance(record, Fit)]
        evaluations = [self._with_old_scores(r) for r in records if isinstance(r, Evaluation)]
        file = RecordFile(fits=fits, evaluations=evaluations, runs=dict(runs), checksums=checksums)
        self._files += 1
        write_atomically(self.path / "records" / f"{self._files:06}.json", file.model_dump_json())
        self._index(file)
        self.new_runs.update(runs)

    def cached_record(self, request: Request) -> Record | None:
        """Return the stored record that makes this work needless, or None.

        A crash does so only until the folder is opened again: it may have been the machine's fault.
        """
        found: Record | None
        if isinstance(request, EvaluationRequest):
            found = evaluation = self.evaluations.get(request.key)
            lacks = request.keep_model and not self.weights.model(request.key)
            lacks = lacks or self.is_outdated(evaluation, request.keep_rows)
        else:
            found = self.fits.get(request.key)
            lacks = request.needs_weights and not self.weights.has(request.key)
        if isinstance(found, Fit) and found.diverged_in_bfloat16:
            return None
        if found and found.status == "failed":
            return found if found.key in self._crashed else None
        lacks = lacks and not (isinstance(found, Evaluation) and found.key in self._crashed)
        return None if found and found.status == "ok" and lacks else found

    def is_outdated(self, evaluation: Evaluation | None, with_rows: bool) -> bool:
        """Whether it lacks a newer metric, or its rows, and they can be had without training."""
        if evaluation is None:
            return False
        lacks = not METRICS.keys() <= set(evaluation.known_metrics)
        lacks |= with_rows and not self.weights.rows(evaluation.key)
        return lacks and all(map(self.weights.has, evaluation.fits))

    def unfinished(self, key: str) -> Path:
        return self.path / "unfinished" / key

    def has_begun(self, fit: str) -> bool:
        return fit in self.fits or self.unfinished(fit).exists()

    def drop_spare_checkpoints(self) -> None:
        """Those that only finished runs have used, and none of them keeps."""
        runs = self.runs.values()
        kept = {key for run in runs for key in (run.fits if run.crashed else run.checkpoints)}
        self.weights.drop({key for run in runs for key in run.fits} - kept)

    def run(self, arm: Arm, seed: int) -> Run | None:
        """The finished run, or None while a part of it is missing."""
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
        # A second try may have mended the crash, and not have got to the end.
        return None if record.crashed and not run.crashed else run

    def finished_runs(self, gaps: bool = False) -> list[Run]:
        arms = self.manifest.gap_arms if gaps else self.manifest.arms
        return [run for arm in arms for seed in arm.runs if (run := self.run(arm, seed))]

    def _with_old_scores(self, new: Evaluation) -> Evaluation:
        """A result that is on record stays to the last digit, when more is added to it."""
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
        """In the order of writing, so that a second try replaces a failure."""
        self.weights.scan()
        upgrade = partial(upgrade_records, known=self.fits, scored=self.evaluations)
        paths = (self.path / "records").glob("*.json")
        for number, path in sorted((int(p.stem), p) for p in paths if p.stem.isdecimal()):
            if number > self._files:
                self._files = number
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
