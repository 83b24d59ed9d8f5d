"""Runs a study from Python, and reads its results.

Each function imports what it needs when it is called, so that `import study` stays fast.
"""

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
    """Run a study, and return its results as a DataFrame.

    This does what the command `run` does. It trains whatever the study folder still lacks, writes
    the report, the CSV files, the MLflow runs and the model to deploy, and prints the leaderboard
    and the recommendation. After an interruption, the same call goes on from the finished work.

    Args:
        config: What to run: the name of a shipped study such as `"quick"`, the path of a YAML file
            or of a study folder, or a dict of settings. Where a study file names files, a dict may
            hold Python objects: a DataFrame, a pair of arrays `(X, y)`, or the function or class of
            a model or a method. The study folder keeps a copy of each.
        overrides: Settings that replace those of `config`, as `KEY=VALUE` strings or as a dict.
        out: The study folder. The default is `runs/NAME`, after the study's name, or `config`
            itself if that is a study folder.
        data_dir: The folder for downloaded datasets. The default is the environment variable
            `STUDY_DATA_DIR`, or else the user's cache.
        workers: The number of processes that train. The default is one per GPU, or else one per
            core, up to eight. With 0, training runs in this process, where a debugger can see it.
        scheduler: The address of a Dask scheduler, to train on its cluster instead of locally.
        tracking_uri: The MLflow server or database for the runs. The default is the environment
            variable `MLFLOW_TRACKING_URI`, or else a database in the study folder.
        artifact_root: A folder or URI for the artifacts of a new experiment at `tracking_uri`.
        verbose: Whether to also print every method, the three answers and the diagnostics.

    Returns:
        The rows of `results.csv`, which `load_results` describes. There are two for each dataset,
        model, method, condition and seed. A training that diverges or crashes raises no error, but
        shows in the column `status`.

    Raises:
        ValueError: If the settings or the data are invalid. Nothing has been trained then.

    Example:
        Compare the methods on a table of your own, within ten minutes::

            import pandas as pd

            from study import run_study

            houses = pd.read_csv("houses.csv")
            config = {"table": houses, "target": "price", "budget": "10m"}
            results = run_study(config, out="runs/houses")
            print(results.query("inference == 'mc'").groupby("method").nll.mean())

        Run the default study on one of its datasets, with more seeds::

            run_study("quick", ["datasets=diabetes", "seeds=10"], out="runs/ten")
    """
    started = time.monotonic()
    from study.commands.view_writer import ViewWriter

    # This comes first, so that the report's process starts up while this one imports and plans.
    with closing(ViewWriter(in_process=workers == 0)) as views:
        from study.commands import running
        from study.commands.hardware import choose_workers
        from study.commands.objects import objects_stored
        from study.commands.preparation import prepare
        from study.tracking.server import Server

        workers_or_address = choose_workers(workers, scheduler)
        server = Server.chosen(tracking_uri, artifact_root)
        try:
            with objects_stored(config, overrides, out) as (source, settings):
                prepared = prepare(source, settings, out, data_dir, started=started)
                return running.execute(prepared, workers_or_address, server, views, verbose).results
        finally:
            # Training in this process freezes all objects, the caller's too, which would keep
            # the garbage collector from ever freeing them.
            gc.unfreeze()


def load_results(folder: str | Path) -> "pd.DataFrame":
    """Return the test scores and the cost of every finished run of a study.

    They are read from the study's records, so this works on an unfinished study too.

    Args:
        folder: The study folder.

    Returns:
        The rows of `results.csv`. Each run has two, one where `inference` is `mc`, for Monte Carlo
        dropout, and one where it is `mean`, with dropout off at test time. The main columns are:

        - `dataset`, `model`, `method`, `condition` and `seed`, which name the run. The condition is
          `base`, or the swept setting.
        - `status`, which is `ok`, `diverged` or `failed`.
        - One for each test metric, such as `nll`, `rmse` and `accuracy`. It is NaN where the metric
          does not apply.
        - `seconds`, `trainings` and `passes` (examples through the network), which give the run's
          cost, with every trial of a search.
        - `kept_model`, the folder of the run's saved model within the study folder.

    Raises:
        ValueError: If `folder` is not a study folder.

    Example:
        Compare the methods' mean test NLL::

            results = load_results("runs/quick").query("inference == 'mc' and condition == 'base'")
            print(results.groupby(["dataset", "method"]).nll.mean())
    """
    from study.store.folder import StudyFolder
    from study.store.tables import StudyTables

    return StudyTables.of(StudyFolder.existing(folder)).results


def load_verdicts(folder: str | Path) -> "pd.DataFrame":
    """Return a study's three answers and its recommendation, for each dataset and model.

    Args:
        folder: The study folder.

    Returns:
        The rows of `verdicts.csv`. The column `learns` says whether the network learns,
        `dropout_helps` whether dropout helps, and `verdict` whether learning the rates is as good
        as searching for them. Columns that begin with these names hold each answer's evidence.
        `recommended` is the method to use, and `expected_loss` is how much worse than the best
        method it is expected to be, in the study's metric.

    Raises:
        ValueError: If `folder` is not a study folder.

    Example:
        Print the method to use on each dataset::

            print(load_verdicts("runs/quick")[["dataset", "verdict", "recommended"]])
    """
    from study.analysis.selection import Selection
    from study.analysis.verdicts import verdicts
    from study.store.folder import StudyFolder

    return verdicts(Selection([StudyFolder.existing(folder)]))


def figure(folder: str | Path, name: str, dataset: str | None = None) -> "Figure":
    """Draw one of the report's figures, to show, change or save.

    Args:
        folder: The study folder.
        name: The figure's name, such as `overview`, `cost` or `rates`.
        dataset: The dataset to draw, if the study has several. Write `DATASET/MODEL` if it also has
            several models.

    Returns:
        A matplotlib figure.

    Raises:
        ValueError: If the study has no such figure. The message lists those that it has.

    Example:
        Save a figure for a paper::

            figure("runs/quick", "cost", dataset="diabetes").savefig("cost.pdf")
    """
    from study.report.figures.lookup import find_figure
    from study.store.folder import StudyFolder

    return find_figure(StudyFolder.existing(folder), name, dataset)


def load_predictions(
    folder: str | Path, dataset: str | None = None, method: str | None = None
) -> "pd.DataFrame":
    """Return a study's predictions for its test examples.

    Args:
        folder: The study folder.
        dataset: The only dataset to return. The default is all of them.
        method: The only method to return. The default is all of them.

    Returns:
        A row for each run, kind of inference and test example. Beside the columns that name the
        run, as in `load_results`, it has the example's number `row`, its `target`, the
        `prediction`, its `nll`, and the `aleatoric` and `epistemic` uncertainty. A regression adds
        the interval from `lower_95` to `upper_95`, and a classification of up to 100 classes a
        `probability_CLASS` for each. A segmentation has one row for each image, with the means over
        its pixels.

    Raises:
        ValueError: If `folder` is not a study folder, or has no such dataset or method.

    Example:
        Find the test examples that the search's networks got most wrong::

            rows = load_predictions("runs/quick", dataset="diabetes", method="search")
            print(rows.query("inference == 'mc'").nlargest(5, "nll"))
    """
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
    methods = dict.fromkeys(run.arm.method for run in runs if run.scores and not run.rows)
    if methods:
        warnings.warn(
            f"Some runs of {', '.join(methods)} have no predictions, as their weights were not "
            "saved. --redo trains them again.",
            stacklevel=2,
        )
    return predictions(runs, study.manifest)
