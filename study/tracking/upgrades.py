"""Brings a run that an earlier release wrote up to date, in place.

The run stays, with its id, a user's tags and notes, and the address of its model.
"""

import math
import time
from collections.abc import Iterable

from mlflow import MlflowClient
from mlflow.entities import Metric, Run, RunTag

from study.tracking.entries import Entry
from study.tracking.view import as_key

LAYOUT = {"study.layout": "2"}
"""The tag of a run that has today's metrics, names and durations."""
_CORRECTED = "/calibration_rmse"
"""The ending of the keys whose values an earlier release logged by another formula."""


def is_outdated(run: Run) -> bool:
    """Return whether an earlier release wrote the run."""
    return not LAYOUT.items() <= run.data.tags.items()


def upgrade(
    client: MlflowClient, run: Run, children: Iterable[Run], entry: Entry, owner: dict[str, str]
) -> None:
    """Give a run and its trials what they lack. It is marked last, so a kill only delays this."""
    trials = {trial.params["trial"]: trial for trial in entry.children()}
    for child in children:
        number = child.data.params.get("trial")
        if child.data.tags.get("kind") == "trial" and number in trials:
            if child.info.run_name == f"trial {number}":  # Or else a user has renamed it.
                client.update_run(child.info.run_id, name=trials[number].name)
            _complete(client, child, trials[number], owner)
    _complete(client, run, entry, owner)
    client.log_batch(run.info.run_id, tags=[RunTag(*tag) for tag in LAYOUT.items()])


def correct_calibration(client: MlflowClient, run: Run, entry: Entry) -> None:
    """Log anew the values that the records no longer agree with.

    MLflow shows the value that was logged last for the highest step.
    """
    run_id, now = run.info.run_id, round(1000 * time.time())
    for key, shown in run.data.metrics.items():
        if not key.endswith(_CORRECTED):
            continue
        values = {step: value for name, value, step in entry.metrics if name == key}
        if not values and not math.isnan(shown):
            values = {point.step: math.nan for point in client.get_metric_history(run_id, key)}
        if values and not math.isclose(values[max(values)], shown):
            client.log_batch(run_id, [Metric(key, y, now, step) for step, y in values.items()])


def _complete(client: MlflowClient, run: Run, entry: Entry, owner: dict[str, str]) -> None:
    """Add the metrics and tags that a run lacks, and make its duration its cost."""
    ended = entry.end_time(run.info.start_time)
    metrics = [Metric(as_key(key), value, ended, step) for key, value, step in entry.metrics]
    client.log_batch(
        run.info.run_id,
        [metric for metric in metrics if metric.key not in run.data.metrics],
        tags=[RunTag(*tag) for tag in (entry.tags | owner).items() if tag[0] not in run.data.tags],
    )
    client.set_terminated(run.info.run_id, run.info.status, ended)
