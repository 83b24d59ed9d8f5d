"""Small studies and trainings that many tests share."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np

from datamodules.core.seeding import Member
from datamodules.tables.table import Table
from study.config.budget import with_budget
from study.config.loading import load_study
from study.core.specs import Setup
from study.driver.preparation import prepare
from study.execution.scheduler import Scheduler
from study.execution.workers import InProcess
from study.methods import METHODS
from study.store.tables import StudyTables
from study.tracking.store import local_client
from study.training.checks import History
from study.training.fitting import fit_stack
from study.training.machine import training_state

ROOT = Path(__file__).parents[1]
TINY = {
    "datasets": ["diabetes"],
    "methods": ["fixed"],
    "seeds": 2,
    "model.hidden": [7, 5],
    "train.steps": 20,
    "train.batch_size": 16,
    "train.device": "cpu",
    "validation.checks": 4,
    "test.samples": 5,
    "search.trials": 3,
}
TIMINGS = ["seconds", "run_id"]
ALL_METHODS = ",".join(name for name in METHODS if name != "as-is")


def tiny(*overrides):
    return with_budget(load_study(TINY, overrides), table().info)


def table(classes=0, rows=120):
    generator = np.random.default_rng(0)
    x = generator.normal(3, 2, (rows, 4))
    y = np.sin(x[:, 0]) + x[:, 1] + generator.normal(0, 0.3, rows)
    if classes:
        labels = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
        return Table(x, labels, tuple(map(str, range(classes))))
    return Table(x, y)


def fit(dataset, settings, learning, seeds, rates=None, pruners=None):
    """Train a stack directly, and return each member's course."""
    layers = len(settings.model.hidden) + 1
    rates = rates or [0.0 if learning == "off" else 0.2] * len(seeds)
    courses = [
        History(Member(seed), [rate] * layers, settings.train.steps, pruner)
        for seed, rate, pruner in zip(seeds, rates, pruners or [None] * len(seeds), strict=True)
    ]
    with training_state():
        fit_stack(Setup(dataset, "mlp", settings), learning, courses)
    return courses


def record(out, *overrides, redo=(), on_job=lambda job: None, source=TINY, data_dir=None):
    """Run a study as far as its records, without MLflow and the report. Returns its jobs too."""
    prepared = prepare(source, overrides, out, data_dir, redo)
    jobs = []
    with prepared.folder.locked(), closing(InProcess()) as workers:
        prepared.folder.adopt(prepared.manifest)
        scheduler = Scheduler(prepared.loads, prepared.folder)
        scheduler.run(workers, lambda _, job: (jobs.append(job), on_job(job)), lambda run: None)
    return StudyTables.of(prepared.folder), jobs


@dataclass(frozen=True)
class Dying:
    """Rates that kill the worker which asks for them, unless the marker shows that they have."""

    marker: Path | None = None

    def start(self, layers):
        if not (self.marker and self.marker.exists()):
            if self.marker:
                self.marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return [0.2] * len(layers), None


def trained(jobs):
    return sum(training.networks for job in jobs for training in job.trainings.values())


def mlflow_runs(folder, name="study"):
    with local_client(Path(folder)) as client:
        return client.search_runs([client.get_experiment_by_name(name).experiment_id])


def launch(*arguments, **options):
    command = [sys.executable, str(ROOT / "run_study.py"), *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


@contextmanager
def file_server(folder):
    """Serves a folder on loopback, and gives its address."""
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    )
    Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()
