"""Runs a prepared study: trains what is missing, and then updates every view of its records."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from datamodules.core.errors import Halted
from study.analysis.selection import Selection
from study.analysis.verdicts import verdicts
from study.commands.deploying import deploy
from study.commands.hardware import open_workers
from study.commands.preparation import Prepared
from study.commands.training import Training
from study.commands.view_writer import ViewWriter
from study.console import output
from study.console.summary import show_findings, show_next_steps
from study.scheduling.cluster import Cluster
from study.store.folder import FolderInUseError, StudyFolder
from study.store.spreadsheets import write_table
from study.store.tables import StudyTables
from study.tracking.deployed import deployed_entry
from study.tracking.entries import run_entry
from study.tracking.mirror import Mirror
from study.tracking.server import Server
from study.tracking.summaries import Overview


def execute(
    prepared: Prepared,
    workers: int | str | None = None,
    server: Server | None = None,
    views: ViewWriter | None = None,
    verbose: bool = False,
) -> StudyTables:
    """Train what is missing, bring every view up to date, and print the findings.

    Args:
        workers: A number of local processes, a Dask scheduler's address, or None for the default.
        server: Where the MLflow runs go, if not to the folder's own database.
        views: Draws the report and writes optuna.db. By default this process does.
        verbose: Whether to print all findings, and not only one screen of them.

    Returns:
        The study's results, as they were written to its CSV files.

    Raises:
        Halted: If the folder cannot be written to, or the budget ran out within the first seed.
    """
    folder, views = prepared.folder, views or ViewWriter(in_process=True)
    with closing(open_workers(prepared, workers)) as opened:
        training = Training(prepared, opened)
        features = _prepare_data(prepared, on_cluster=isinstance(opened, Cluster))
        # The views' processes write to the folder, so they stop before its lock is released.
        with folder.locked(), closing(views), _halting_on_write_errors(folder.path):
            folder.adopt(prepared.manifest.model_copy(update={"feature_seconds": features}))
            try:
                with mirroring(folder, server, training.seconds_to_wait) as mirror:
                    training.run(mirror, views)
                    selection = Selection([folder])
                    _report(selection, folder.path, mirror, views)
            finally:
                # The CSV files come last, since they hold MLflow's run ids. An interrupted study
                # gets them too.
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
    """Yield a mirror that copies runs to MLflow, beginning with the folder's finished ones.

    On leaving, this waits for the mirror, and prints what MLflow did not take.

    Args:
        seconds_to_wait: Returns how long that wait may take, or None for no limit.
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
    """Bring the folder's own MLflow database up to date, with the summaries and their page.

    This does nothing while a study runs in the folder, since that run updates MLflow itself.
    """
    with (
        suppress(FolderInUseError),
        folder.locked(),
        _halting_on_write_errors(folder.path),
        mirroring(folder) as mirror,
    ):
        views = ViewWriter(in_process=True)
        _report(Selection([folder]), folder.path, mirror, views, keep_page=True)


def _prepare_data(prepared: Prepared, on_cluster: bool) -> dict[str, float]:
    """Read every image, which may still reveal bad input, and compute any backbone's features.

    Returns:
        By dataset, the seconds that the features took.
    """
    previous = prepared.folder.previous
    features = dict(previous.feature_seconds) if previous else {}
    plans = [load.planned for load in prepared.unfinished]
    setups = {(p.arm.dataset, p.setup.network.loading().transforms): p.setup for p in plans}
    for (dataset, transforms), setup in setups.items():
        if on_cluster and transforms.backbone:
            continue
        with output.waiting(f"Preparing the data of {dataset}", spinner=False):
            took = setup.dataset.prepare(setup.network.loading())
        if took:
            features[dataset] = took
            output.say(f"The backbone's features of {dataset} took {took:,.0f} s, once for all.")
    return features


@contextmanager
def _halting_on_write_errors(folder: Path) -> Iterator[None]:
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
    """Update the report, optuna.db, the models to deploy and MLflow's summaries.

    Args:
        keep_page: Whether a report that already exists stays as it is.
    """
    out = folder / "report"
    has_page = keep_page and (out / "index.html").exists()
    with output.waiting("Drawing the report"):
        wait_for_report = None if has_page else views.draw_report(folder)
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
