"""Carries a prepared study out: jobs, records, and then the views."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from datamodules.core.errors import Halted, InputError
from study.analysis.selection import Selection
from study.analysis.verdicts import verdicts
from study.commands.deploying import deploy
from study.commands.preparation import Prepared
from study.commands.training import Training, show_estimates
from study.commands.view_writer import ViewWriter
from study.console import output
from study.console.plan import show_plan
from study.console.summary import show_findings, show_next_steps
from study.scheduling.cluster import Cluster
from study.scheduling.workers import CpuBesideGpu, Workers, default_count, local_workers
from study.store.folder import FolderInUseError, StudyFolder
from study.store.spreadsheets import write_table
from study.store.tables import StudyTables
from study.tracking.deployed import deployed_entry
from study.tracking.entries import run_entry
from study.tracking.mirror import Mirror
from study.tracking.server import Server
from study.tracking.summaries import Overview


def choose_workers(count: int | None, scheduler: str | None) -> int | str | None:
    """Check the two options, and return a count, a Dask address, or None for the default."""
    if count is not None and scheduler:
        raise InputError("Give either workers or a scheduler. A cluster brings its own workers.")
    if count is not None and count < 0:
        raise InputError(f"workers must be 0 or more, not {count}.")
    return scheduler or count


def preview(prepared: Prepared, workers: int | None = None) -> None:
    """Show the plan and a rough time for it. Nothing is written to the folder."""
    show_plan(prepared.loads)
    if prepared.unfinished:
        with closing(_open_workers(prepared, workers)) as pool:  # None starts without a job.
            count, gpu_workers = pool.size, pool.gpu_workers
        show_estimates(prepared, count, gpu_workers)


def execute(
    prepared: Prepared,
    workers: int | str | None = None,
    server: Server | None = None,
    views: ViewWriter | None = None,
    verbose: bool = False,
) -> StudyTables:
    """Train what is missing, and bring every view up to date.

    Args:
        workers: A number of local processes, or a Dask scheduler's address.
        server: Where the MLflow runs go, if not to the folder's own store.
        views: What draws the report and writes optuna.db. By default, this process.
        verbose: Whether to print all findings, and not only a screen of them.
    """
    folder, views = prepared.folder, views or ViewWriter(in_process=True)
    with closing(_open_workers(prepared, workers)) as pool:
        training = Training(prepared, pool)
        features = _prepare_data(prepared, elsewhere=isinstance(pool, Cluster))
        # The views' processes write to the folder, so they stop before its lock is released.
        with folder.locked(), closing(views), _halting(folder.path):
            folder.adopt(prepared.manifest.model_copy(update={"feature_seconds": features}))
            try:
                with mirroring(folder, server, training.seconds_to_wait) as mirror:
                    training.run(mirror, views)
                    selection = Selection([folder])
                    _report(selection, folder.path, mirror, views)
            finally:  # Last, when MLflow's run ids are known; and after an interruption too.
                tables = StudyTables.of(folder)
                write_table(verdicts(Selection([folder])), folder.path / "verdicts.csv")
                tables.write(folder.path)
            _finish_searches(views, training.seconds_to_wait)
    show_findings(selection, verbose)
    page = folder.path / "report" / "index.html"
    show_next_steps(selection, page, folder.path, verbose, mirror.link)
    training.halt_without_comparison()
    return tables


@contextmanager
def mirroring(
    folder: StudyFolder,
    server: Server | None = None,
    seconds_to_wait: Callable[[], float | None] = lambda: None,
) -> Iterator[Mirror]:
    """Give an MLflow mirror that begins with the runs that the folder already holds.

    Args:
        seconds_to_wait: Gives the time that MLflow may still take at the end, if that is limited.
    """
    mirror = Mirror(folder.path, folder.manifest, server, on_refusal=output.say)
    try:
        for run in (*folder.finished_runs(), *folder.finished_runs(gaps=True)):
            mirror.add(run_entry(run))
        yield mirror
        with output.waiting("Writing to MLflow"):
            mirror.close(seconds=seconds_to_wait())
    finally:
        mirror.close(wait=False)
    if mirror.artifact_error:
        output.say(
            f"MLflow did not take some artifacts; the next run tries again: {mirror.artifact_error}"
        )
    if mirror.model_error:
        output.say(
            f"Some saved models lack MLflow's files; the next run adds them: {mirror.model_error}"
        )
    if mirror.error or mirror.is_behind:
        place = f"MLflow at {server.address}" if server else "MLflow"
        cause = mirror.error or "the budget ended first."
        output.say(f"{place} is not up to date, and the next run will catch up: {cause}")


def refresh_mlflow(folder: StudyFolder) -> None:
    """Bring the folder's own store up to date, the summaries and their page included.

    A run that is under way does so itself.
    """
    with (
        suppress(FolderInUseError),
        folder.locked(),
        _halting(folder.path),
        mirroring(folder) as mirror,
    ):
        views = ViewWriter(in_process=True)
        _report(Selection([folder]), folder.path, mirror, views, keep_page=True)


def _open_workers(prepared: Prepared, workers: int | str | None) -> Workers:
    if not prepared.unfinished:
        return local_workers(0, gpus=0)
    if not isinstance(workers, str):
        gpus = _gpus(prepared)
        if workers is None and gpus and "cpu" in _devices(prepared):
            return CpuBesideGpu(gpus)
        return local_workers(default_count(gpus) if workers is None else workers, gpus)
    cluster = Cluster(workers)
    try:
        cluster.verify([load.planned.setup for load in prepared.unfinished])
        output.say(f"Workers at {workers}: {len(cluster.addresses()) or 'none yet; waiting'}.")
    except BaseException:
        cluster.close()
        raise
    return cluster


def _devices(prepared: Prepared) -> set[str]:
    return {load.planned.setup.network.device for load in prepared.unfinished}


def _gpus(prepared: Prepared) -> int:
    """Return the number of GPUs that the unfinished work can use."""
    devices = _devices(prepared)
    if devices <= {"cpu"} or ("cuda" not in devices and version("torch").endswith("+cpu")):
        return 0
    import torch  # It takes seconds, for which the workers wait.

    from datamodules.core.devices import cuda_fault

    if not (fault := cuda_fault()):
        return torch.cuda.device_count()
    if "cuda" in devices:
        raise InputError(f"train.device=cuda, but {fault}. Use train.device=auto.")
    if torch.cuda.is_available():
        output.say(f"Training on the CPU, since {fault}.")
    return 0


def _prepare_data(prepared: Prepared, elsewhere: bool) -> dict[str, float]:
    """Read every frame, which may still show bad input, and compute the backbone's features."""
    previous = prepared.folder.previous
    features = dict(previous.feature_seconds) if previous else {}
    plans = [load.planned for load in prepared.unfinished]
    setups = {(p.arm.dataset, p.setup.network.loading().transforms): p.setup for p in plans}
    for (dataset, transforms), setup in setups.items():
        if elsewhere and transforms.backbone:
            continue
        if took := setup.dataset.prepare(setup.network.loading()):
            features[dataset] = took
            output.say(f"The backbone's features of {dataset} took {took:,.0f} s, once for all.")
    return features


@contextmanager
def _halting(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Halted(f"Cannot write to {folder}: {error.strerror or error}.") from error


def _finish_searches(views: ViewWriter, seconds_to_wait: Callable[[], float | None]) -> None:
    try:
        with output.waiting("Writing optuna.db"):
            views.wait_for_searches(seconds_to_wait)
    except TimeoutError:
        output.say("optuna.db is not up to date, since the budget ended. The next run catches up.")
    except Exception as error:  # Locked, on a full disk, or of another Optuna version.
        output.say(f"optuna.db is not up to date. If it is deleted, a run rebuilds it: {error}")


def _report(
    selection: Selection, folder: Path, mirror: Mirror, views: ViewWriter, keep_page: bool = False
) -> None:
    """Have the report drawn, and meanwhile give MLflow the summaries that do not need it."""
    out = folder / "report"
    is_kept = keep_page and (out / "index.html").exists()
    with output.waiting("Drawing the report"):
        wait_for_report = None if is_kept else views.draw_report(folder)
        views.write_searches(folder)
        overview = Overview(selection)
        for entry in overview.means:
            mirror.add(entry, first=True)
        for path, deployment in deploy(selection, folder).items():
            mirror.add(deployed_entry(deployment, path), first=True)
        if wait_for_report:
            wait_for_report()
    for entry in overview.summaries(out):
        mirror.add(entry, first=True)
