"""Keeps MLflow up to date from a thread, so that workers never wait for it."""

import json
import threading
from collections import deque
from pathlib import Path

from study.core.atomic import write_atomically
from study.store.runs import Manifest
from study.store.tables import RUN_IDS
from study.tracking.entries import Entry
from study.tracking.server import Server

_RETRY_SECONDS, _PATIENCE_SECONDS = 5, 3


class Mirror:
    """A failure here never stops a study. The mirror tries again, and so does the next run."""

    def __init__(self, folder: Path, manifest: Manifest, server: Server | None = None) -> None:
        self.error: str | None = None
        """Why MLflow is behind, if it is."""
        self.artifact_error: str | None = None
        self.link: str | None = None
        """To the runs on a team's server."""
        self._folder, self._manifest, self._server = folder, manifest, server
        self._pending: deque[Entry] = deque()
        self._stirred, self._closing = threading.Event(), threading.Event()
        self._abandoned = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def add(self, entry: Entry) -> None:
        self._pending.append(entry)
        self._stirred.set()

    def close(self, wait: bool = True) -> None:
        """Write all that is queued, or without `wait` only try to finish the entry at hand."""
        self._abandoned = not wait
        self._closing.set()
        self._stirred.set()
        self._thread.join(None if wait else _PATIENCE_SECONDS)

    def _serve(self) -> None:
        last_try = False
        while not (last_try or self._abandoned):
            last_try = self._closing.is_set()
            try:
                self._write()
            except Exception as error:
                self.error = self._shown(error)
                self._closing.wait(_RETRY_SECONDS)
            else:
                self.error = None
                return

    def _write(self) -> None:
        """Each connection begins by removing what an earlier one left half-written."""
        # MLflow takes seconds to import, which pass here while the workers start.
        from study.tracking.experiment import Experiment
        from study.tracking.store import artifact_root, local_client

        server, name = self._server, self._manifest.name
        with server.client() if server else local_client(self._folder) as client:
            if server:  # Others may use the same name there.
                experiment = Experiment(client, name, owner=self._manifest.id)
                self.link = server.address + experiment.page
            else:
                experiment = Experiment(client, name, artifacts=artifact_root(self._folder))
            try:
                while self._next():
                    entry = self._pending.popleft()
                    try:
                        experiment.ensure(entry)
                    except Exception:
                        self._pending.append(entry)  # Last, so that it holds up no other.
                        raise
            finally:
                if experiment.artifact_error:
                    self.artifact_error = self._shown(experiment.artifact_error)
                write_atomically(self._folder / RUN_IDS, json.dumps(experiment.run_ids))

    def _shown(self, error: Exception) -> str:
        text = " ".join(str(error).split()) or type(error).__name__
        return (self._server.redacted(text) if self._server else text)[:300]

    def _next(self) -> bool:
        """Wait for an entry, or for the end."""
        while not (self._pending or self._closing.is_set()):
            self._stirred.wait()
            self._stirred.clear()
        return bool(self._pending) and not self._abandoned
