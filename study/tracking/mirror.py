"""Keeps MLflow up to date from a thread, so that workers never wait for it."""

import json
import queue
import threading
from pathlib import Path

from study.running.folder import write_atomically
from study.running.tidy import RUN_IDS
from study.tracking.entries import Entry


class Mirror:
    """A failure here never stops a study. It is kept in `error`, and the next run catches up."""

    def __init__(self, folder: Path, name: str) -> None:
        self.error: Exception | None = None
        self._folder, self._name = folder, name
        self._queue: queue.Queue[Entry | None] = queue.Queue()
        self._abandoned = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def add(self, entry: Entry) -> None:
        self._queue.put(entry)

    def close(self, wait: bool = True) -> None:
        """Write all that is queued, or without `wait` only finish the entry at hand."""
        self._abandoned = not wait
        self._queue.put(None)
        self._thread.join()

    def _serve(self) -> None:
        try:
            # MLflow takes seconds to import, which pass here while the workers start.
            from study.tracking.experiment import Experiment
            from study.tracking.store import artifact_root, local_client

            with local_client(self._folder) as client:
                experiment = Experiment(client, self._name, artifact_root(self._folder))
                while (entry := self._queue.get()) and not self._abandoned:
                    experiment.ensure(entry)
                write_atomically(self._folder / RUN_IDS, json.dumps(experiment.run_ids))
        except Exception as error:
            self.error = error
