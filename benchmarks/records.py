"""Keeps a long study as a study folder without weights or pictures, in docs/results/."""

from pathlib import Path

from study.analysis.selection import Selection
from study.config.file_names import MANIFEST
from study.core.records import Evaluation
from study.store.folder import StudyFolder
from study.store.runs import RecordFile

_JOINED = "arms", "gap_arms", "datasets", "feature_seconds", "notes"


def keep_records(folder: StudyFolder, out: Path) -> None:
    """Add a folder's records to those that `out` holds, so that a study can be run in parts."""
    parts = [StudyFolder(out), folder] if out.exists() else [folder]
    joined = Selection(parts).manifest  # It refuses parts whose settings differ.
    of_all = {name: getattr(joined, name) for name in _JOINED}
    of_all["earlier_digests"] = {
        digest: earlier
        for part in parts
        for digest, earlier in part.manifest.earlier_digests.items()
    }
    manifest = folder.manifest.model_copy(
        update=of_all | {"id": "", "places": [], "data_dir": None}
    )
    fits = {key: fit for part in parts for key, fit in part.fits.items()}
    evaluations = {key: each for part in parts for key, each in part.evaluations.items()}
    records = RecordFile(  # A crash's traceback names paths, and a later run tries it again anyway.
        fits=[fit for fit in fits.values() if fit.status != "failed"],
        evaluations=[_without_pictures(e) for e in evaluations.values() if e.status != "failed"],
        runs={key: run for part in parts for key, run in part.runs.items() if not run.crashed},
    )
    (out / "records").mkdir(parents=True, exist_ok=True)
    (out / "records" / "000001.json").write_text(records.model_dump_json())
    (out / MANIFEST).write_text(manifest.model_dump_json())


def _without_pictures(evaluation: Evaluation) -> Evaluation:
    scores = {kind: s.model_copy(update={"examples": []}) for kind, s in evaluation.scores.items()}
    return evaluation.model_copy(update={"scores": scores})
