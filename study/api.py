"""Running a study from Python. The imports are late, to keep `import study` light."""

import gc
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def run_study(
    config: str | Path | Mapping[str, Any],
    overrides: Sequence[str] | Mapping[str, Any] = (),
    out: str | Path | None = None,
    *,
    data_dir: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    tracking_uri: str | None = None,
    artifact_root: str | Path | None = None,
    verbose: bool = False,
) -> "pd.DataFrame":
    """Train what is missing, write the study folder, and return the rows of results.csv.

    Args:
        config: The name of a shipped study, a YAML file, a study folder, or a map of settings.
            A map may hold DataFrames, pairs of arrays, paths, and the functions or classes of
            models and methods. The study folder keeps a copy of each.
        overrides: `KEY=VALUE` settings, as on the command line, or another such map.
        out: The study folder; by default `runs/<study>`.
        data_dir: Where datasets are kept; by default `STUDY_DATA_DIR`, or the user's cache.
        workers: Worker processes; by default one per GPU or core. 0 trains in this process.
        scheduler: The address of a Dask scheduler, instead of local workers.
        tracking_uri: An MLflow server; by default `MLFLOW_TRACKING_URI`, or the folder's store.
        artifact_root: A folder or URI for the artifacts of a new experiment at `tracking_uri`.
        verbose: Whether to print every method, the answers and the diagnostics too.

    Raises:
        ValueError: On bad input, before any training.
    """
    started = time.monotonic()
    from study.commands.view_writer import ViewWriter

    # First of all, so that its process starts up while this one imports and plans.
    with closing(ViewWriter(in_process=workers == 0)) as views:
        from study.commands import running
        from study.commands.objects import objects_stored
        from study.commands.preparation import prepare
        from study.tracking.server import Server

        place = running.choose_workers(workers, scheduler)
        server = Server.chosen(tracking_uri, artifact_root)
        try:
            with objects_stored(config, overrides, out) as (source, settings):
                prepared = prepare(source, settings, out, data_dir, started=started)
                return running.execute(prepared, place, server, views, verbose).results
        finally:
            # A job in this process exempts all objects from garbage collection, the caller's too.
            gc.unfreeze()


def load_results(folder: str | Path) -> "pd.DataFrame":
    """The rows of results.csv, read from the records, so an unfinished study has them too."""
    from study.store.folder import StudyFolder
    from study.store.tables import StudyTables

    return StudyTables.of(StudyFolder.existing(folder)).results


def load_verdicts(folder: str | Path) -> "pd.DataFrame":
    """The rows of verdicts.csv, from the records: three answers for each dataset and model."""
    from study.analysis.selection import Selection
    from study.analysis.verdicts import verdicts
    from study.store.folder import StudyFolder

    return verdicts(Selection([StudyFolder.existing(folder)]))


def figure(folder: str | Path, name: str, dataset: str | None = None) -> "Figure":
    """One of the report's figures, drawn anew from the records.

    Args:
        name: Such as `overview`, `cost` or `rates`. A wrong one lists those that the study has.
        dataset: Needed where the study has several. `DATASET/MODEL` chooses among models too.
    """
    from study.report.figures.lookup import find_figure
    from study.store.folder import StudyFolder

    return find_figure(StudyFolder.existing(folder), name, dataset)


def load_predictions(
    folder: str | Path, dataset: str | None = None, method: str | None = None
) -> "pd.DataFrame":
    """A row for each run, kind of inference and test example; of one dataset or method if named."""
    from datamodules.core.errors import unknown
    from study.store.folder import StudyFolder
    from study.store.predictions import predictions

    study = StudyFolder.existing(folder)
    runs = study.finished_runs()
    for kind, name in (("dataset", dataset), ("method", method)):
        present = dict.fromkeys(getattr(arm, kind) for arm in study.manifest.arms)
        if name is not None and name not in present:
            raise unknown(kind, name, present)
        runs = [run for run in runs if name in (None, getattr(run.arm, kind))]
    if lacking := dict.fromkeys(run.arm.method for run in runs if run.scores and not run.rows):
        warnings.warn(
            f"Some runs of {', '.join(lacking)} have no predictions, as their weights were not "
            "kept. --redo trains them again.",
            stacklevel=2,
        )
    return predictions(runs, study.manifest)
