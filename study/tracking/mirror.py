"""Keeps MLflow up to date from a thread, so that workers never wait for it."""

import json
import threading
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

from study.core.atomic import write_atomically
from study.store.runs import Manifest
from study.store.tables import RUN_IDS
from study.tracking.entries import Entry
from study.tracking.server import Server
from study.tracking.uris import artifact_root, store_uri
from study.tracking.view import runs_page

_RETRY_SECONDS, _PATIENCE_SECONDS = 5, 3


class Mirror:
    """A failure here never stops a study. The mirror tries again, and so does the next run.

    Args:
        on_refusal: Is told at once what the user has to mend, where trying again cannot help.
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
        self.artifact_error: str | None = None
        self.link: str | None = None
        """To the runs on a team's server."""
        self._folder, self._manifest, self._server = folder, manifest, server
        self._on_refusal = on_refusal
        self._pending: OrderedDict[str, Entry] = OrderedDict()
        self._stirred, self._closing = threading.Condition(), threading.Event()
        self._abandoned = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def add(self, entry: Entry, first: bool = False) -> None:
        """It replaces a waiting entry with its label."""
        with self._stirred:
            self._pending[entry.label] = entry
            self._pending.move_to_end(entry.label, last=not (first or entry.is_live))
            self._stirred.notify()

    def close(self, wait: bool = True) -> None:
        """Write all that is queued, or without `wait` only try to finish the entry at hand."""
        with self._stirred:
            self._abandoned = not wait
            self._closing.set()
            self._stirred.notify()
        self._thread.join(None if wait else _PATIENCE_SECONDS)

    def _serve(self) -> None:
        last_try = False
        while not (last_try or self._abandoned):
            last_try = self._closing.is_set()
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
        """Each connection begins by removing what an earlier one left half-written."""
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
                self.link = server.address + runs_page(experiment.id, overview=True)
            else:
                experiment = Experiment(client, name, artifacts=artifact_root(self._folder))
            try:
                while entry := self._next():
                    try:
                        experiment.ensure(entry)
                    except Exception:
                        with self._stirred:  # Last, so that it holds up no other.
                            self._pending.setdefault(entry.label, entry)
                        raise
                experiment.remove_live_runs()
            finally:
                if experiment.artifact_error:
                    self.artifact_error = self._shown(experiment.artifact_error)
                write_atomically(self._folder / RUN_IDS, json.dumps(experiment.run_ids))

    def _refusal(self, error: Exception) -> str | None:
        from study.tracking.experiment import DeletedError
        from study.tracking.store import DATABASE

        place = f"MLflow at {self._server.address}" if self._server else "MLflow"
        experiment, another = f"the experiment '{self._manifest.experiment}'", "experiment=NAME"
        if isinstance(error, DeletedError):
            uri = self._server.address if self._server else store_uri(self._folder / DATABASE)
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
        text = " ".join(str(error).split()) or type(error).__name__
        return (self._server.redacted(text) if self._server else text)[:300]

    def _next(self) -> Entry | None:
        """Wait for an entry, or for the end."""
        with self._stirred:
            self._stirred.wait_for(lambda: self._pending or self._closing.is_set())
            return (
                self._pending.popitem(last=False)[1]
                if self._pending and not self._abandoned
                else None
            )
