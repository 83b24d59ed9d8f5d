"""One run of a study from end to end: config, plan, jobs, records, and then the views."""

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from datamodules.code import short_name
from datamodules.download import data_directory
from datamodules.errors import Halted, InputError, unknown
from study import console
from study.config.keys import flatten
from study.config.loading import Override, Source, load_study, study_folder
from study.config.schema import Study
from study.report.build import build_report
from study.report.evidence import Evidence
from study.running.cluster import Cluster
from study.running.conditions import Variant, check, variants
from study.running.folder import StudyFolder
from study.running.plan import load_datasets, plan
from study.running.records import Manifest
from study.running.robustness import robustness
from study.running.scheduler import Scheduler
from study.running.tidy import Tidy
from study.running.workers import Workers, default_count, local_workers
from study.running.workload import Workload, workloads
from study.tracking.entries import run_entry, summary_entry
from study.tracking.mirror import Mirror
from study.tracking.server import Server


@dataclass(frozen=True)
class Prepared:
    """A study that has passed every check. Nothing has been written to its folder yet."""

    folder: StudyFolder
    manifest: Manifest
    loads: list[Workload]

    @property
    def to_train(self) -> list[Workload]:
        return [load for load in self.loads if load.to_train]


def prepare(
    source: Source,
    overrides: Sequence[Override] = (),
    out: str | Path | None = None,
    data_dir: str | Path | None = None,
    redo: Sequence[str] = (),
) -> Prepared:
    study = load_study(source, overrides)
    check(study)
    folder = _open_folder(study, source, out)
    previous = folder.previous
    if not data_dir and previous and previous.data_dir and Path(previous.data_dir).is_dir():
        data_dir = previous.data_dir
    datasets = load_datasets(study, data_directory(data_dir))
    facts = {name: dataset.facts for name, dataset in datasets.items()}
    wanted = variants(study, facts)
    redone = _redone(folder, wanted, redo)
    planned = plan(wanted, datasets, redone)
    loads = workloads(planned, folder)
    notes = {name: list(dataset.notes) for name, dataset in datasets.items() if dataset.notes}
    manifest = Manifest(
        id=(previous and previous.id) or uuid.uuid4().hex,
        name=study.name,
        config=flatten(study),
        datasets={own.arm.dataset: facts[own.arm.dataset] for own in planned},
        arms=[own.arm for own in planned],
        redone=redone,
        data_dir=str(data_directory(data_dir).resolve()) if data_dir else None,
        notes=notes,
    )
    console.announce(manifest, folder, loads, notes | _inspect_own_code(loads))
    return Prepared(folder, manifest, loads)


def choose_workers(count: int | None, scheduler: str | None) -> int | str | None:
    if count is not None and scheduler:
        raise InputError("Give either workers or a scheduler. A cluster brings its own workers.")
    if count is not None and count < 0:
        raise InputError(f"workers must be 0 or more, not {count}.")
    return scheduler or count


def preview(prepared: Prepared, workers: int | None = None) -> None:
    """Show the plan and a rough time for it. Nothing is written to the folder."""
    console.show_plan(prepared.loads)
    if prepared.to_train:
        from study.running.forecast import forecast

        count = max(1, default_count(_gpus(prepared)) if workers is None else workers)
        with console.waiting("Timing a few steps"):
            seconds = forecast(prepared.loads, count)
        console.show_forecast(seconds, count)


def execute(
    prepared: Prepared, workers: int | str | None = None, server: Server | None = None
) -> Tidy:
    """Train what is missing, and bring every view up to date.

    `workers` is a number of local processes, or a Dask scheduler's address.
    """
    folder = prepared.folder
    with closing(_open_workers(prepared, workers)) as pool:
        features = _prepare_data(prepared, elsewhere=isinstance(pool, Cluster))
        with folder.locked(), _halting(folder.path):
            folder.adopt(prepared.manifest.model_copy(update={"feature_seconds": features}))
            try:
                with mirroring(folder, server) as mirror:
                    _train(prepared, pool, mirror)
                    evidence = Evidence([folder])
                    _report(evidence, folder.path / "report", mirror)
            finally:  # Last, when MLflow's run ids are known; and after an interruption too.
                tidy = Tidy.of(folder)
                tidy.write(folder.path)
    console.conclude(evidence, folder.path, mirror.link)
    return tidy


@contextmanager
def mirroring(folder: StudyFolder, server: Server | None = None) -> Iterator[Mirror]:
    """A mirror that begins with the runs that the folder already holds."""
    mirror = Mirror(folder.path, folder.manifest, server)
    try:
        for run in folder.finished_runs():
            mirror.add(run_entry(run))
        yield mirror
        with console.waiting("Writing to MLflow"):
            mirror.close()
    finally:
        mirror.close(wait=False)
    if mirror.artifact_error:
        console.say(f"MLflow did not take some artifacts: {mirror.artifact_error}")
    if mirror.error:
        place = f"MLflow at {server.address}" if server else "MLflow"
        console.say(f"{place} is not up to date, and the next run will catch up: {mirror.error}")


def refresh_mlflow(folder: StudyFolder) -> None:
    """Bring the folder's own store up to date, the summaries and their page included."""
    with folder.locked(), _halting(folder.path), mirroring(folder) as mirror:
        _report(Evidence([folder]), folder.path / "report", mirror, keep_page=True)


def _open_folder(study: Study, source: Source, out: str | Path | None) -> StudyFolder:
    default = Path("runs", re.sub(r"[^\w.-]+", "-", study.name).strip(".-") or "study")
    folder = StudyFolder(out or study_folder(source) or default)
    if folder.previous and folder.previous.name != study.name:
        raise InputError(
            f"{folder.path} holds the study '{folder.previous.name}', not '{study.name}'. Choose "
            f"another --out, or go on with that study: {console.command('run', folder.path)}"
        )
    return folder


def _redone(folder: StudyFolder, wanted: Sequence[Variant], redo: Sequence[str]) -> dict[str, int]:
    previous = folder.previous
    redone = dict(previous.redone) if previous else {}
    methods = dict.fromkeys(short_name(variant.method) for variant in wanted)
    for method in map(short_name, redo):
        if method not in methods:
            raise unknown("method of this study", method, methods)
        arms = [arm for arm in previous.arms if arm.method == method] if previous else []
        # After an interruption, the same command goes on with its redo and starts no other.
        if method not in redone or all(folder.run(arm, seed) for arm in arms for seed in arm.runs):
            redone[method] = redone.get(method, 0) + 1
    return redone


def _inspect_own_code(loads: Sequence[Workload]) -> dict[str, list[str]]:
    notes: dict[str, list[str]] = {}
    seen = set()
    for arm, setup in ((own.planned.arm, own.planned.setup) for own in loads if own.to_train):
        own, settings = setup.own, setup.settings
        shape = (
            arm.dataset,
            arm.model,
            own,
            repr((settings.model, settings.convert, settings.images)),
        )
        if (own.model or own.method) and shape not in seen:
            from study.training.inspection import inspect

            seen.add(shape)
            if found := inspect(setup):
                notes.setdefault(f"{arm.model} on {arm.dataset}", found)
    return notes


def _open_workers(prepared: Prepared, workers: int | str | None) -> Workers:
    if not prepared.to_train:
        return local_workers(0, gpus=0)
    if not isinstance(workers, str):
        gpus = _gpus(prepared)
        return local_workers(default_count(gpus) if workers is None else workers, gpus)
    cluster = Cluster(workers)
    try:
        cluster.verify([load.planned.setup for load in prepared.to_train])
        console.say(f"Workers at {workers}: {len(cluster.addresses()) or 'none yet; waiting'}.")
    except BaseException:
        cluster.close()
        raise
    return cluster


def _gpus(prepared: Prepared) -> int:
    devices = {load.planned.setup.settings.train.device for load in prepared.to_train}
    if devices <= {"cpu"}:
        return 0
    import torch  # Only when there is something to train.

    if "cuda" in devices and not torch.cuda.is_available():
        raise InputError("train.device=cuda, but torch finds no CUDA GPU. Use train.device=auto.")
    return torch.cuda.device_count()


def _prepare_data(prepared: Prepared, elsewhere: bool) -> dict[str, float]:
    """Read every frame, which may still show bad input, and compute the backbone's features."""
    previous = prepared.folder.previous
    features = dict(previous.feature_seconds) if previous else {}
    plans = [load.planned for load in prepared.to_train]
    views = {(own.arm.dataset, own.setup.loading().view): own.setup for own in plans}
    for (dataset, view), setup in views.items():
        if not (elsewhere and view.backbone) and (
            seconds := setup.dataset.prepare(setup.loading())
        ):
            features[dataset] = seconds
            console.say(
                f"The backbone's features of {dataset} took {seconds:,.0f} s, once for all."
            )
    return features


@contextmanager
def _halting(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Halted(f"Cannot write to {folder}: {error.strerror or error}.") from error


def _train(prepared: Prepared, pool: Workers, mirror: Mirror) -> None:
    with console.tracking_progress(sum(load.steps for load in prepared.loads)) as tracker:
        scheduler = Scheduler(prepared.loads, prepared.folder)
        try:
            scheduler.run(pool, tracker.update, lambda run: mirror.add(run_entry(run)))
        finally:
            pool.close()  # Now, so that no worker holds memory or trains on during what follows.
    prepared.folder.drop_unchosen_models()


def _report(evidence: Evidence, out: Path, mirror: Mirror, keep_page: bool = False) -> None:
    page = out / "index.html"
    if not (keep_page and page.exists()):
        with console.waiting("Drawing the report"):
            build_report(evidence, out)
    spread = robustness(evidence)
    for dataset in evidence.manifest.datasets:
        if runs := [run for run in evidence.runs if run.arm.dataset == dataset]:
            mirror.add(summary_entry(runs, spread, page))
