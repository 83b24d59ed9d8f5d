"""One run of a study from end to end: config, plan, jobs, records, and then the views."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from datamodules.download import data_directory
from datamodules.errors import InputError, unknown
from study import console
from study.config.keys import flatten
from study.config.loading import Source, load_study, study_folder
from study.config.schema import Study
from study.report.build import build_report
from study.report.evidence import Evidence
from study.running.conditions import variants
from study.running.folder import StudyFolder
from study.running.plan import plan
from study.running.records import Manifest
from study.running.robustness import robustness
from study.running.scheduler import Scheduler
from study.running.tidy import Tidy
from study.running.workers import default_count, local_workers
from study.running.workload import Workload, workloads
from study.tracking.entries import run_entry, summary_entry
from study.tracking.mirror import Mirror


@dataclass(frozen=True)
class Prepared:
    """A study that has passed every check. Nothing has been written to its folder yet."""

    folder: StudyFolder
    manifest: Manifest
    loads: list[Workload]
    gpus: int

    def worker_count(self, chosen: int | None) -> int:
        return default_count(self.gpus) if chosen is None else chosen


def prepare(
    source: Source,
    overrides: Sequence[str] = (),
    out: str | Path | None = None,
    data_dir: str | Path | None = None,
    redo: Sequence[str] = (),
) -> Prepared:
    study = load_study(source, overrides)
    wanted = list(variants(study))
    folder = _open_folder(study, source, out)
    previous = folder.previous

    redone = dict(previous.redone) if previous else {}
    methods = dict.fromkeys(variant.method for variant in wanted)
    for method in redo:
        if method not in methods:
            raise unknown("method of this study", method, methods)
        arms = [arm for arm in previous.arms if arm.method == method] if previous else []
        # After an interruption, the same command goes on with its redo and starts no other.
        if method not in redone or all(folder.run(arm, seed) for arm in arms for seed in arm.runs):
            redone[method] = redone.get(method, 0) + 1

    if not data_dir and previous and previous.data_dir and Path(previous.data_dir).is_dir():
        data_dir = previous.data_dir
    planned = plan(wanted, data_directory(data_dir), redone)
    manifest = Manifest(
        name=study.name,
        config=flatten(study),
        datasets={own.arm.dataset: own.setup.dataset.facts for own in planned},
        arms=[own.arm for own in planned],
        redone=redone,
        data_dir=str(data_directory(data_dir).resolve()) if data_dir else None,
    )
    loads = workloads(planned, folder)
    prepared = Prepared(folder, manifest, loads, _gpus(loads))
    console.announce(manifest, folder, loads)
    return prepared


def preview(prepared: Prepared, workers: int | None = None) -> None:
    """Show the plan and a rough time for it. Nothing is written to the folder."""
    console.show_plan(prepared.loads)
    if any(load.to_train for load in prepared.loads):
        from study.running.forecast import forecast

        count = max(1, prepared.worker_count(workers))
        with console.waiting("Timing a few steps"):
            seconds = forecast(prepared.loads, count)
        console.show_forecast(seconds, count)


def execute(prepared: Prepared, workers: int | None = None) -> Tidy:
    """Train what is missing, and bring every view up to date."""
    folder = prepared.folder
    features = _prepare_data(prepared)
    with folder.locked():
        folder.adopt(prepared.manifest.model_copy(update={"feature_seconds": features}))
        try:
            with mirroring(folder) as mirror:
                _train(prepared, workers, mirror)
                evidence = Evidence([folder])
                _report(evidence, folder.path / "report", mirror)
        finally:  # Last, when MLflow's run ids are known; and after an interruption too.
            tidy = Tidy.of(folder)
            tidy.write(folder.path)
    console.conclude(evidence, folder.path)
    return tidy


@contextmanager
def mirroring(folder: StudyFolder) -> Iterator[Mirror]:
    """A mirror that begins with the runs that the folder already holds."""
    mirror = Mirror(folder.path, folder.manifest.name)
    try:
        for run in folder.finished_runs():
            mirror.add(run_entry(run))
        yield mirror
        with console.waiting("Writing to MLflow"):
            mirror.close()
    finally:
        mirror.close(wait=False)
    if mirror.error:
        console.say(f"MLflow is not up to date, and the next run will catch up: {mirror.error}")


def _open_folder(study: Study, source: Source, out: str | Path | None) -> StudyFolder:
    default = Path("runs", re.sub(r"[^\w.-]+", "-", study.name).strip(".-") or "study")
    folder = StudyFolder(out or study_folder(source) or default)
    if folder.previous and folder.previous.name != study.name:
        raise InputError(
            f"{folder.path} holds the study '{folder.previous.name}', not '{study.name}'. Choose "
            f"another --out, or go on with that study: {console.command('run', folder.path)}"
        )
    return folder


def _gpus(loads: Sequence[Workload]) -> int:
    devices = {load.planned.setup.settings.train.device for load in loads if load.to_train}
    if devices <= {"cpu"}:
        return 0
    import torch  # Only when there is something to train.

    if "cuda" in devices and not torch.cuda.is_available():
        raise InputError("train.device=cuda, but torch finds no CUDA GPU. Use train.device=auto.")
    return torch.cuda.device_count()


def _prepare_data(prepared: Prepared) -> dict[str, float]:
    """Read every frame, which may still show bad input, and compute the backbone's features."""
    previous = prepared.folder.previous
    features = dict(previous.feature_seconds) if previous else {}
    setups = [(load.planned.arm, load.planned.setup) for load in prepared.loads if load.to_train]
    views = {(arm.dataset, setup.loading().view): setup for arm, setup in setups}
    for (dataset, _), setup in views.items():
        if seconds := setup.dataset.prepare(setup.loading()):
            features[dataset] = seconds
            console.say(
                f"The backbone's features of {dataset} took {seconds:,.0f} s, once for all."
            )
    return features


def _train(prepared: Prepared, workers: int | None, mirror: Mirror) -> None:
    steps = sum(load.steps for load in prepared.loads)
    with (
        closing(local_workers(prepared.worker_count(workers), prepared.gpus)) as pool,
        console.tracking_progress(steps) as tracker,
    ):
        scheduler = Scheduler(prepared.loads, prepared.folder)
        scheduler.run(pool, tracker.update, lambda run: mirror.add(run_entry(run)))


def _report(evidence: Evidence, out: Path, mirror: Mirror) -> None:
    with console.waiting("Drawing the report"):
        page = build_report(evidence, out)
    spread = robustness(evidence)
    for dataset in evidence.manifest.datasets:
        runs = [run for run in evidence.runs if run.arm.dataset == dataset]
        mirror.add(summary_entry(runs, spread, page))
