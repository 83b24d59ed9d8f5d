"""MLflow's UI server for one study folder, on loopback. This module does not import MLflow."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any
from urllib.parse import urlencode

import psutil

from datamodules.core.errors import InputError
from study.tracking.uris import MLFLOW_DATABASE, artifact_root, store_uri
from study.tracking.view import OVERVIEW, runs_page, view_tag

_HOST = "127.0.0.1"
_PROGRAM = Path(__file__).with_name("ui_process.py")


class UiServer:
    """MLflow's server, in a process. Creating the object starts it, and does not wait for it."""

    def __init__(self, folder: Path, port: int | None) -> None:
        self._port = _free_port(port)
        # Without -P, the program's neighbours would hide libraries of the same names.
        command = [sys.executable, "-P", str(_PROGRAM), store_uri(folder / MLFLOW_DATABASE)]
        command += [artifact_root(folder), _HOST, str(self._port)]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        environment.pop("MLFLOW_TRACKING_URI", None)
        self._log = TemporaryFile("w+")  # noqa: SIM115 - `close` closes it
        self.process = psutil.Popen(
            command, env=environment, stdout=self._log, stderr=subprocess.STDOUT
        )

    def wait_for_start(self) -> bool:
        """Wait for the server, and return whether it answered. An unreadable store ends it."""
        while self._get("/health") is None:
            if self.process.poll() is not None:
                return False
            time.sleep(0.05)
        return True

    def output(self) -> str:
        """Return the end of what the server has printed."""
        self._log.seek(0)
        return self._log.read()[-2000:]

    def has_overview(self, name: str) -> bool:
        """Return whether the experiment of this name holds a finished study's summary."""
        tags = self._experiment(name).get("tags", [])
        return any(tag["key"] == view_tag(OVERVIEW) for tag in tags)

    def link(self, name: str, overview: bool) -> str:
        """Return the address of the experiment's runs, or of its overview if it has one."""
        address = f"http://{_HOST}:{self._port}"
        if not (experiment := self._experiment(name)):
            return address
        view = OVERVIEW if overview and self.has_overview(name) else None
        return f"{address}/start{runs_page(experiment['experiment_id'], view)}"

    def close(self) -> None:
        """Stop the server, and any process that it has started."""
        self._log.close()
        with suppress(psutil.NoSuchProcess):
            processes = [*self.process.children(recursive=True), self.process]
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
            for process in psutil.wait_procs(processes, timeout=5)[1]:
                process.kill()

    def _experiment(self, name: str) -> dict[str, Any]:
        """Return the experiment as MLflow's REST API describes it, or an empty dict."""
        query = urlencode({"experiment_name": name})
        reply = self._get(f"/api/2.0/mlflow/experiments/get-by-name?{query}")
        return dict(json.loads(reply)["experiment"]) if reply else {}

    def _get(self, path: str) -> bytes | None:
        with suppress(OSError), closing(HTTPConnection(_HOST, self._port, timeout=30)) as server:
            server.request("GET", path)
            if (reply := server.getresponse()).status == 200:
                return reply.read()
        return None


def _free_port(wanted: int | None) -> int:
    for port in (wanted,) if wanted else (5000, 0):
        with suppress(OSError), socket.create_server((_HOST, port)) as probe:
            return int(probe.getsockname()[1])
    raise InputError(f"Port {wanted} is in use. Choose another --port, or leave it out.")
