"""Writes entries to one MLflow experiment, each exactly once."""

import re
from collections.abc import Iterator

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run

from study.tracking.entries import Entry

_LABEL, _STAMP, _OWNER = "study.label", "study.stamp", "study.id"
_PARENT = "mlflow.parentRunId"
_BATCH = 800  # MLflow takes 1,000 values per call, at most 100 of them params.


def runs_page(experiment_id: str) -> str:
    """Without the query, the UI opens in a view that shows no runs."""
    return f"/#/experiments/{experiment_id}/runs?workflowType=machine_learning"


class Experiment:
    """With an `owner`, it sees and replaces only the runs that were written under that."""

    def __init__(
        self, client: MlflowClient, name: str, artifacts: str | None = None, owner: str = ""
    ) -> None:
        self.client = client
        found = client.get_experiment_by_name(name)
        self.id: str = found.experiment_id if found else client.create_experiment(name, artifacts)
        if found and found.lifecycle_stage == "deleted":  # It would still block its name.
            client.restore_experiment(self.id)
        self.page = runs_page(self.id)
        self.artifact_error: Exception | None = None
        self.run_ids: dict[str, str] = {}
        self._stamps: dict[str, str] = {}
        self._tags = {_OWNER: owner} if owner else {}
        query = f"tags.`{_LABEL}` != ''" + f" and tags.`{_OWNER}` = '{owner}'" * bool(owner)
        for run in list(self._search(query)):
            label, stamp = run.data.tags[_LABEL], run.data.tags.get(_STAMP)
            # Its writer was killed, while writing it or while removing it.
            if run.info.status == "RUNNING" or not stamp or label in self.run_ids:
                self._remove(run.info.run_id)
            else:
                self.run_ids[label], self._stamps[label] = run.info.run_id, stamp

    def ensure(self, entry: Entry) -> None:
        if self._stamps.get(entry.label) == entry.stamp:
            return
        if entry.label in self.run_ids:
            self._remove(self.run_ids.pop(entry.label))
        tags = self._tags | {_LABEL: entry.label, _STAMP: entry.stamp}
        self.run_ids[entry.label] = self._write(entry, tags)
        self._stamps[entry.label] = entry.stamp

    def _write(self, entry: Entry, tags: dict[str, str]) -> str:
        """A run ends last of all, so one that is not RUNNING is whole, children included."""
        started, ended = round(1000 * entry.started), round(1000 * entry.ended)
        run = self.client.create_run(self.id, started, entry.tags | tags, entry.name)
        run_id: str = run.info.run_id
        params = [Param(_key(key), value) for key, value in entry.params.items()]
        metrics = [Metric(_key(key), value, ended, step) for key, value, step in entry.metrics]
        for first in range(0, max(1, len(metrics)), _BATCH):
            self.client.log_batch(run_id, metrics[first : first + _BATCH], [] if first else params)
        for child in entry.children:
            self._write(child, {_PARENT: run_id})
        refusal = None
        try:
            if entry.page:
                self.client.log_artifact(run_id, str(entry.page))
            if entry.model:
                self.client.log_artifacts(run_id, str(entry.model), "model")
        except Exception as error:  # A store that refuses files must not cost the metrics.
            refusal = error
        self.client.set_terminated(run_id, entry.status, ended)
        self.artifact_error = refusal or self.artifact_error
        return run_id

    def _remove(self, run_id: str) -> None:
        """MLflow only marks a run as deleted, so a user's notes on it can be restored."""
        self.client.update_run(run_id, "RUNNING")  # So that a kill halfway is noticed next time.
        for child in list(self._search(f"tags.`{_PARENT}` = '{run_id}'")):
            if child.info.status == "RUNNING":
                self.client.set_terminated(child.info.run_id, "KILLED")
            self.client.delete_run(child.info.run_id)
        self.client.set_tag(run_id, _STAMP, "")
        self.client.set_terminated(run_id, "KILLED")
        self.client.delete_run(run_id)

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
