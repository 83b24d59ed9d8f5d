"""Writes entries to one MLflow experiment, each exactly once."""

import math
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from study.tracking.entries import MEAN, Entry, Point
from study.tracking.view import SHOWN

_LABEL, _STAMP, _OWNER, _UPLOAD = "study.label", "study.stamp", "study.id", "study.upload"
_PARENT = "mlflow.parentRunId"
_CORRECTED = "/calibration_rmse"
"""The ending of the keys whose values an earlier release logged by another formula."""
_BATCH = 800  # MLflow takes 1,000 values per call, at most 100 params and 100 tags among them.


class DeletedError(Exception):
    """Someone has deleted the experiment, which still blocks its name."""


class Live(NamedTuple):
    run_id: str
    points: set[Point]


class Experiment:
    """With an `owner`, it sees and replaces only the runs that were written under that."""

    def __init__(
        self, client: MlflowClient, name: str, artifacts: str | None = None, owner: str = ""
    ) -> None:
        self.client = client
        found = client.get_experiment_by_name(name)
        self.id: str = found.experiment_id if found else client.create_experiment(name, artifacts)
        if found and found.lifecycle_stage == "deleted":
            raise DeletedError(self.id)
        self.artifacts: str | None = found.artifact_location if found else None
        """Where it keeps its artifacts, if it existed before."""
        self.artifact_error: Exception | None = None
        self.run_ids: dict[str, str] = {}
        self._stamps: dict[str, str] = {}
        self._logged: dict[str, dict[str, float]] = {}
        self._live: dict[str, Live] = {}
        self._lack_artifacts: set[str] = set()
        self._tags = {_OWNER: owner} if owner else {}
        query = f"tags.`{_LABEL}` != ''" + f" and tags.`{_OWNER}` = '{owner}'" * bool(owner)
        for run in list(self._search(query)):
            label, stamp = run.data.tags[_LABEL], run.data.tags.get(_STAMP)
            # Its writer was killed, while writing it or while removing it.
            if run.info.status == "RUNNING" or not stamp or label in self.run_ids:
                self._remove(run.info.run_id)
                continue
            self.run_ids[label], self._stamps[label] = run.info.run_id, stamp
            metrics = run.data.metrics
            self._logged[label] = {key: metrics[key] for key in metrics if key.endswith(_CORRECTED)}
            if run.data.tags.get(_UPLOAD) == "failed":
                self._lack_artifacts.add(run.info.run_id)

    def ensure(self, entry: Entry) -> None:
        """A live run goes on, and becomes the finished one, as long as its curves only grow."""
        label = entry.label
        logged = self._logged.pop(label, {})
        if self._stamps.get(label) == entry.stamp:
            self._correct(self.run_ids[label], logged, entry)
            if self.run_ids[label] in self._lack_artifacts:
                self._upload(self.run_ids[label], entry)
            return
        self._retire(label)
        live = self._live.pop(label, None)
        if live and not live.points <= set(entry.metrics):
            self._remove(live.run_id)
            live = None
        run_id = self._write(entry, self._tags | {_LABEL: label, _STAMP: entry.stamp}, live)
        if entry.is_live:
            self._live[label] = Live(run_id, set(entry.metrics))
        else:
            self.run_ids[label], self._stamps[label] = run_id, entry.stamp

    def remove_live_runs(self) -> None:
        while self._live:
            self._remove(self._live.popitem()[1].run_id)

    def _write(self, entry: Entry, tags: dict[str, str], live: Live | None = None) -> str:
        """A run ends last of all, so one that is not RUNNING is whole, children included."""
        started, ended = round(1000 * entry.started), round(1000 * entry.ended)
        tags = entry.tags | tags
        if live:
            run_id, points = live.run_id, [p for p in entry.metrics if p not in live.points]
        else:
            run = self.client.create_run(self.id, started, tags, entry.name)
            run_id, points, tags = run.info.run_id, entry.metrics, {}
        params = [Param(_key(key), value) for key, value in entry.params.items()]
        # The last first, or MLflow would rewrite a metric's latest value for each step.
        metrics = [Metric(_key(key), value, ended, step) for key, value, step in reversed(points)]
        if points or not (live and entry.is_live):
            self.client.log_batch(
                run_id, metrics[:_BATCH], params, [RunTag(*t) for t in tags.items()]
            )
        for first in range(_BATCH, len(metrics), _BATCH):
            self.client.log_batch(run_id, metrics[first : first + _BATCH])
        for child in entry.children:
            self._write(child, {_PARENT: run_id})
        self._upload(run_id, entry)
        self._arrange(entry)
        if not entry.is_live:
            self.client.set_terminated(run_id, entry.status, ended)
        return run_id

    def _correct(self, run_id: str, logged: dict[str, float], entry: Entry) -> None:
        """Logs anew the values that the records no longer agree with.

        The run itself stays, with its notes and the address of its model. MLflow shows the value
        that was logged last for the highest step.
        """
        now = round(1000 * time.time())
        for key, shown in logged.items():
            values = {step: value for name, value, step in entry.metrics if name == key}
            if not values and not math.isnan(shown):
                history = self.client.get_metric_history(run_id, key)
                values = {point.step: math.nan for point in history}
            if values and not math.isclose(values[max(values)], shown):
                metrics = [Metric(key, value, now, step) for step, value in values.items()]
                self.client.log_batch(run_id, metrics)

    def _upload(self, run_id: str, entry: Entry) -> None:
        """A store that refuses files must not cost the metrics."""
        try:
            for path, place in entry.artifacts.items():
                upload = self.client.log_artifacts if path.is_dir() else self.client.log_artifact
                upload(run_id, str(path), place)
        except Exception as error:
            self.client.set_tag(run_id, _UPLOAD, "failed")
            self.artifact_error = error
        else:
            if run_id in self._lack_artifacts:
                self.client.delete_tag(run_id, _UPLOAD)
                self._lack_artifacts.remove(run_id)

    def _arrange(self, entry: Entry) -> None:
        """Means that the study no longer lists would stand in its view with outdated ranks."""
        for label in list(self.run_ids) if entry.means is not None else ():
            if label.endswith(f"/{MEAN}") and label not in (entry.means or ()):
                self._retire(label)
        for key, value in entry.experiment_tags.items():
            self.client.set_experiment_tag(self.id, key, value)

    def _retire(self, label: str) -> None:
        if self._stamps.pop(label, None):
            self._remove(self.run_ids.pop(label))

    def _remove(self, run_id: str) -> None:
        """MLflow only marks a run as deleted, so a user's notes on it can be restored."""
        self.client.update_run(run_id, "RUNNING")  # So that a kill halfway is noticed next time.
        for child in list(self._search(f"tags.`{_PARENT}` = '{run_id}'")):
            if child.info.status == "RUNNING":
                self.client.set_terminated(child.info.run_id, "KILLED")
            self._delete(child.info.run_id)
        self.client.set_tag(run_id, _STAMP, "")
        self.client.set_terminated(run_id, "KILLED")
        self._delete(run_id)

    def _delete(self, run_id: str) -> None:
        """A colleague who may edit the experiment may not delete in it, and so disowns the run."""
        try:
            self.client.delete_run(run_id)
        except MlflowException as error:
            if error.error_code != "PERMISSION_DENIED":
                raise
            tags = dict.fromkeys([_LABEL, *SHOWN], "") | {"kind": "outdated"}
            self.client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()])

    def _search(self, condition: str) -> Iterator[Run]:
        token = None
        while True:
            page = self.client.search_runs([self.id], condition, page_token=token)
            yield from page
            if not (token := page.token):
                return


def _key(name: str) -> str:
    """Keys hold the names of users' models and layers, but MLflow takes only some characters."""
    return re.sub(r"[^/\w.\- ]", "_", name)[:250]
