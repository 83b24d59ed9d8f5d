"""Keeps MLflow up to date from a thread, so that workers never wait for it."""

import json
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from pathlib import Path

from study.core.atomic import write_atomically
from study.store.runs import Manifest
from study.store.tables import RUN_IDS
from study.tracking.entries import Entry
from study.tracking.server import Server
from study.tracking.uris import MLFLOW_DATABASE, artifact_root, store_uri
from study.tracking.view import OVERVIEW, runs_page

_RETRY_SECONDS = 5
_PATIENCE_SECONDS = 3  # How long closing without `wait` allows for the entry at hand.
_TIMED_ENTRIES = 200  # How many recent writes the estimate of the backlog averages.


class Mirror:
    """Writes entries to MLflow, and adds MLflow's files to their saved models.

    A failure here never stops a study. The mirror tries again, and so does the next run. Its
    thread is the only one that uses MLflow, which two threads cannot safely import at once.

    Args:
        on_refusal: A function that tells the user what to fix, where trying again cannot help.
    """

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        server: Server | None = None,
        on_refusal: Callable[[str], None] = print,
    ) -> None:
        self.error: str | None = None
        """Why MLflow is behind, if it is."""
        self.is_behind = False
        """Whether it was closed before it had written all entries."""
        self.artifact_error: str | None = None
        self.model_error: str | None = None
        """Why a saved model lacks MLflow's files, if one does."""
        self.link: str | None = None
        """The link to the runs on a team's server."""
        self._folder, self._manifest, self._server = folder, manifest, server
        self._on_refusal = on_refusal
        self._pending: OrderedDict[str, Entry] = OrderedDict()
        self._models: deque[Path] = deque()
        self._changed, self._closing = threading.Condition(), threading.Event()
        self._abandoned = False
        self._write_seconds: deque[float] = deque(maxlen=_TIMED_ENTRIES)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @property
    def seconds_behind(self) -> float:
        """How long the entries that wait will take, going by those that were written last."""
        seconds = list(self._write_seconds)
        return len(self._pending) * sum(seconds) / len(seconds) if seconds else 0.0

    def add(self, entry: Entry, first: bool = False) -> None:
        """Queue an entry, in place of any waiting one with its label."""
        with self._changed:
            if entry.model:
                self._models.append(entry.model)
            self._pending[entry.label] = entry
            self._pending.move_to_end(entry.label, last=not (first or entry.is_live))
            self._changed.notify()

    def close(self, wait: bool = True, seconds: float | None = None) -> None:
        """Write all that is queued, or without `wait` only try to finish the entry at hand.

        Args:
            seconds: The longest that it waits for the queue. `is_behind` tells if that was short.
        """
        with self._changed:
            self._abandoned = not wait
            self._closing.set()
            self._changed.notify()
        self._thread.join(seconds if wait else _PATIENCE_SECONDS)
        self.is_behind = self.is_behind or (wait and self._thread.is_alive())

    def _serve(self) -> None:
        self._keep_trying()
        # Saved models do not depend on a store that has refused the runs.
        while not self._closing.wait(_RETRY_SECONDS):
            self._complete_models()
        self._complete_models()

    def _complete_models(self) -> None:
        while self._models:
            try:
                from study.tracking.model_files import add_mlflow_files

                add_mlflow_files(self._models[0])
            except Exception as error:
                self.model_error = self._shown(error)
            self._models.popleft()

    def _keep_trying(self) -> None:
        last_try = False
        while not (last_try or self._abandoned):
            last_try = self._closing.is_set()
            self._complete_models()
            try:
                self._write()
                self.error = None
                return
            except Exception as error:
                if refusal := self._refusal(error):
                    self.error = self.link = None
                    self._on_refusal(f"{refusal} The study goes on, and the next run catches up.")
                    return
                self.error = self._shown(error)
                self._closing.wait(_RETRY_SECONDS)

    def _write(self) -> None:
        """Connect and write entries. Connecting removes what an earlier attempt left unfinished."""
        # MLflow takes seconds to import, which pass here while the workers start.
        from study.tracking.experiment import Experiment
        from study.tracking.store import local_client

        server, name = self._server, self._manifest.experiment
        with server.client() if server else local_client(self._folder) as client:
            if server:  # Others may use the same name there.
                artifacts = server.artifact_location(self._folder)
                experiment = Experiment(client, name, artifacts, owner=self._manifest.id)
                if server.artifacts and experiment.artifacts not in (None, server.artifacts):
                    self._on_refusal(
                        f"The experiment '{name}' already keeps its artifacts elsewhere, and "
                        "MLflow cannot move them. For another --artifact-root, start a new "
                        "experiment with experiment=NAME."
                    )
                self.link = f"{server.address}/{runs_page(experiment.id, OVERVIEW)}"
            else:
                experiment = Experiment(client, name, artifacts=artifact_root(self._folder))
            try:
                while entry := self._next():
                    began = time.monotonic()
                    self._complete_models()
                    try:
                        experiment.ensure(entry)
                    except Exception:
                        with self._changed:  # Last, so that it holds up no other.
                            self._pending.setdefault(entry.label, entry)
                        raise
                    self._write_seconds.append(time.monotonic() - began)
                experiment.finish()
            finally:
                if experiment.artifact_error:
                    self.artifact_error = self._shown(experiment.artifact_error)
                write_atomically(self._folder / RUN_IDS, json.dumps(experiment.run_ids))

    def _refusal(self, error: Exception) -> str | None:
        """Return what the user has to fix, or None if trying again may help."""
        from study.tracking.experiment import DeletedError

        place = f"MLflow at {self._server.address}" if self._server else "MLflow"
        experiment, another = f"the experiment '{self._manifest.experiment}'", "experiment=NAME"
        if isinstance(error, DeletedError):
            uri = (
                self._server.address if self._server else store_uri(self._folder / MLFLOW_DATABASE)
            )
            return (
                f"In {place}, {experiment} has been deleted. Choose another with {another}, or "
                f"restore it: MLFLOW_TRACKING_URI={uri} mlflow experiments restore -x {error}."
            )
        return {
            "UNAUTHENTICATED": f"{place} wants a valid login. Set MLFLOW_TRACKING_USERNAME and "
            "MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN.",
            "PERMISSION_DENIED": f"{place} does not let you write to {experiment}, which may be "
            f"another user's. Choose your own with {another}, or ask its owner for permission.",
        }.get(getattr(error, "error_code", ""))

    def _shown(self, error: Exception) -> str:
        """Return the error as one short line, without credentials."""
        text = " ".join(str(error).split()) or type(error).__name__
        return (self._server.redacted(text) if self._server else text)[:300]

    def _next(self) -> Entry | None:
        """Wait for an entry, or for the end."""
        with self._changed:
            self._changed.wait_for(lambda: self._pending or self._closing.is_set())
            if self._abandoned or not self._pending:
                return None
            _, entry = self._pending.popitem(last=False)
            return entry
