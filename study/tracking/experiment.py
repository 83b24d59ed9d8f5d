"""Writes entries to one MLflow experiment, each exactly once."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from study.core.keys import digest
from study.tracking import upgrades
from study.tracking.entries import DEPLOYED, LABEL, SUMMARIES, Entry, Point
from study.tracking.logged_models import LoggedModels
from study.tracking.notes import OUR_LINES, note_tags, with_addresses
from study.tracking.view import OVERVIEW, SHOWN, as_key, page, runs_page, view_tag, with_tags

_STAMP, _OWNER, _UPLOAD = "study.stamp", "study.id", "study.upload"
_PARENT = "mlflow.parentRunId"
_BATCH = 800  # MLflow takes 1,000 values per call, at most 100 params and 100 tags among them.
_PAGES = {"run": "", "artifacts": "/artifacts/model", "report": "/artifacts/index.html"}


class DeletedError(Exception):
    """The error for an experiment that was deleted, and whose name is therefore blocked."""


class Live(NamedTuple):
    """A run that is still in training, with the points that it has been given."""

    run_id: str
    start_time: int
    points: set[Point]


class Stored(NamedTuple):
    """A finished run."""

    run_id: str
    tags: dict[str, str]
    """Its tags as they were last read or written. A user may have changed them since."""


class Experiment:
    """A study's runs, views and models in MLflow.

    Args:
        owner: On a team's server, the id of the study folder. It then sees and replaces only the
            runs that were written under that id, and leaves the model registry alone.
    """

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
        self._owner = {_OWNER: owner} if owner else {}
        self._models = LoggedModels(client, self.id, self._owner, register=not owner)
        self._experiment_tags: dict[str, str] = dict(found.tags) if found else {}
        self._stored: dict[str, Stored] = {}
        self._unchecked: dict[str, Run] = {}
        """The runs that were there before, until each has been set against its entry."""
        self._live: dict[str, Live] = {}
        self._described: dict[str, Entry] = {}
        for run in list(self._search(self._ours(f"tags.`{LABEL}` != ''"))):
            label = run.data.tags[LABEL]
            # Its writer was killed, while writing it or while removing it.
            if (
                run.info.status == "RUNNING"
                or not run.data.tags.get(_STAMP)
                or label in self._stored
            ):
                self._remove(run.info.run_id)
            else:
                self._stored[label] = Stored(run.info.run_id, dict(run.data.tags))
                self._unchecked[label] = run

    @property
    def run_ids(self) -> dict[str, str]:
        """The id of each finished run, by its label."""
        return {label: stored.run_id for label, stored in self._stored.items()}

    def ensure(self, entry: Entry) -> None:
        """Make the experiment hold this entry, in place of any other with its label."""
        stored, unchecked = self._stored.get(entry.label), self._unchecked.pop(entry.label, None)
        if stored and stored.tags[_STAMP] == entry.stamp:
            if unchecked:
                self._bring_up_to_date(unchecked, entry)
        else:
            self._replace(entry)
        if entry.tags["kind"] == DEPLOYED:
            try:
                self._models.ensure(self._stored[entry.label].run_id, entry)
            except Exception as error:  # As with any other files, the next run tries again.
                self.artifact_error = error
        if entry.description:
            self._described[entry.label] = entry
        if entry.overview is not None:
            self._retire_summaries(keep=entry.overview)
            self._store_views(entry)

    def finish(self) -> None:
        """Remove the runs that are still live, and complete the descriptions' links."""
        while self._live:
            self._remove(self._live.popitem()[1].run_id)
        for label, entry in self._described.items():
            if stored := self._stored.get(label):
                self._renew_description(stored, entry)
                # Only now, since MLflow reads all of an experiment's tags for each new run.
                self._store_views(entry)

    def _replace(self, entry: Entry) -> None:
        """Write a run. A live one goes on and becomes the finished one, if its curves only grew."""
        label = entry.label
        live = self._live.pop(label, None)
        if live and not live.points <= set(entry.metrics):
            self._remove(live.run_id)
            live = None
        earlier: dict[str, str] = {}
        # Notes on a training are about that result, but those on a summary outlast its numbers.
        if label in self._stored and entry.tags["kind"] in SUMMARIES:
            earlier = self.client.get_run(self._stored[label].run_id).data.tags
        tags = {k: v for k, v in earlier.items() if not k.startswith(("mlflow.", "study."))}
        tags |= entry.tags | self._owner | upgrades.LAYOUT | {LABEL: label, _STAMP: entry.stamp}
        if entry.description:
            tags |= self._note(entry, earlier)
        run_id = self._write(entry, tags, live)
        self._retire(label)  # Only now, so that a kill cannot come between a user and their notes.
        if entry.is_live:
            start_time = live.start_time if live else entry.start_time
            self._live[label] = Live(run_id, start_time, set(entry.metrics))
        else:
            self._stored[label] = Stored(run_id, tags)

    def _write(self, entry: Entry, tags: dict[str, str], live: Live | None = None) -> str:
        """Write a run and return its id. It is ended last, so one that is not RUNNING is whole."""
        if live:
            run_id, points = live.run_id, [p for p in entry.metrics if p not in live.points]
        else:
            run = self.client.create_run(self.id, entry.start_time, tags, entry.name)
            run_id, points, tags = run.info.run_id, entry.metrics, {}
        ended = entry.end_time(live.start_time if live else entry.start_time)
        params = [Param(as_key(key), value) for key, value in entry.params.items()]
        # The last first, or MLflow would rewrite a metric's latest value for each step.
        metrics = [Metric(as_key(key), value, ended, step) for key, value, step in reversed(points)]
        if points or not (live and entry.is_live):
            self.client.log_batch(run_id, metrics[:_BATCH], params, _run_tags(tags))
        for first in range(_BATCH, len(metrics), _BATCH):
            self.client.log_batch(run_id, metrics[first : first + _BATCH])
        for child in entry.children():
            self._write(child, child.tags | self._owner | {_PARENT: run_id})
        if not self._upload(run_id, entry):
            self.client.set_tag(run_id, _UPLOAD, "failed")
        if not entry.is_live:
            self.client.set_terminated(run_id, entry.status, ended)
        return run_id

    def _bring_up_to_date(self, run: Run, entry: Entry) -> None:
        """Repair a run that an earlier release wrote, or whose upload failed."""
        run_id = run.info.run_id
        upgrades.correct_calibration(self.client, run, entry)
        if upgrades.is_outdated(run):
            children = self._children(run_id) if entry.children() else []
            upgrades.upgrade(self.client, run, children, entry, self._owner)
        if run.data.tags.get(_UPLOAD) == "failed" and self._upload(run_id, entry):
            self.client.delete_tag(run_id, _UPLOAD)

    def _upload(self, run_id: str, entry: Entry) -> bool:
        """Return whether the store took the files. Its refusal must not cost the metrics."""
        try:
            for path, place in entry.artifacts.items():
                upload = self.client.log_artifacts if path.is_dir() else self.client.log_artifact
                upload(run_id, str(path), place)
        except Exception as error:
            self.artifact_error = error
            return False
        return True

    def _renew_description(self, stored: Stored, entry: Entry) -> None:
        if self._note(entry, stored.tags)[OUR_LINES] != stored.tags.get(OUR_LINES):
            tags = self._note(entry, self.client.get_run(stored.run_id).data.tags)
            self.client.log_batch(stored.run_id, tags=_run_tags(tags))

    def _note(self, entry: Entry, earlier: Mapping[str, str]) -> dict[str, str]:
        return note_tags(with_addresses(entry.description, partial(self._address, entry)), earlier)

    def _address(self, entry: Entry, target: str, name: str) -> str:
        """Return where a link leads. Until its target has been written, that is to all runs."""
        if target == "view":
            return runs_page(self.id, self._view_key(entry, name))
        if target == "model" and name in self._models.ids:
            return page(self.id, f"models/{self._models.ids[name]}")
        if name in self._stored:
            return page(self.id, f"runs/{self._stored[name].run_id}{_PAGES.get(target, '')}")
        return runs_page(self.id)

    def _view_key(self, entry: Entry, name: str) -> str:
        """Return a view's key. Only the overview is shared by an experiment's studies."""
        return name if name == OVERVIEW else digest([self._owner, entry.label, name])[:12]

    def _retire_summaries(self, keep: frozenset[str]) -> None:
        """Remove the overview's rows that the study no longer has, since their ranks are stale."""
        for label, stored in list(self._stored.items()):
            if stored.tags.get("kind") in SUMMARIES and label not in keep:
                self._retire(label)

    def _store_views(self, entry: Entry) -> None:
        for name, view in entry.views.items():
            if name != OVERVIEW:
                view = view._replace(condition=self._ours(view.condition))
            key, value = view_tag(self._view_key(entry, name)), view.stored()
            if self._experiment_tags.get(key) != value:
                self.client.set_experiment_tag(self.id, key, value)
                self._experiment_tags[key] = value

    def _retire(self, label: str) -> None:
        if stored := self._stored.pop(label, None):
            self._remove(stored.run_id)

    def _remove(self, run_id: str) -> None:
        """Delete a run and its children. MLflow only marks them, so notes can be restored."""
        self.client.update_run(run_id, "RUNNING")  # A kill halfway is then noticed next time.
        for child in self._children(run_id):
            if child.info.status == "RUNNING":
                self.client.set_terminated(child.info.run_id, "KILLED")
            self._delete(child.info.run_id)
        self.client.set_tag(run_id, _STAMP, "")
        self.client.set_terminated(run_id, "KILLED")
        self._delete(run_id)

    def _delete(self, run_id: str) -> None:
        """Delete a run, or take it out of the study's views if the user may only edit it."""
        try:
            self.client.delete_run(run_id)
        except MlflowException as error:
            if error.error_code != "PERMISSION_DENIED":
                raise
            tags = dict.fromkeys([LABEL, *SHOWN], "") | {"kind": "outdated"}
            self.client.log_batch(run_id, tags=_run_tags(tags))

    def _ours(self, condition: str) -> str:
        return f"{condition} and {with_tags(self._owner)}" if self._owner else condition

    def _children(self, run_id: str) -> list[Run]:
        return list(self._search(with_tags({_PARENT: run_id})))

    def _search(self, condition: str) -> Iterator[Run]:
        token = None
        while True:
            found = self.client.search_runs([self.id], condition, page_token=token)
            yield from found
            if not (token := found.token):
                return


def _run_tags(tags: Mapping[str, str]) -> list[RunTag]:
    return [RunTag(key, value) for key, value in tags.items()]
