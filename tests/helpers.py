"""Small studies and trainings that many tests share."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import numpy as np
import psutil
import requests

from datamodules.tables.table import Table
from study.commands.preparation import prepare
from study.config.budget import with_budget
from study.config.keys import as_typed
from study.config.loading import load_study
from study.core.requests import Checkpoint, EvaluationRequest, FitRequest
from study.core.specs import FitSpec, NetworkSpec, Setup
from study.engines import fitting
from study.identity import LATER_KEYS
from study.methods import METHODS
from study.scheduling import jobs
from study.scheduling.scheduler import Listener, Scheduler
from study.scheduling.workers import InProcess
from study.store.tables import StudyTables
from study.tracking.model_files import add_mlflow_files
from study.tracking.store import local_client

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
FIRST_RECIPE = [f"{key}={as_typed(value)}" for key, value in LATER_KEYS.items()]
TIMINGS = ["seconds", "run_id"]
ALL_METHODS = ",".join(name for name in METHODS if name not in ("as-is", "search-gp"))


def tiny(*overrides):
    return with_budget(load_study(TINY, overrides), table().info)


def table(classes=0, rows=120, whole=False):
    generator = np.random.default_rng(0)
    x = generator.normal(3, 2, (rows, 4))
    y = np.sin(x[:, 0]) + x[:, 1] + generator.normal(0, 0.3, rows)
    if classes:
        labels = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
        return Table(x, labels, tuple(map(str, range(classes))))
    return Table(x, y.round() if whole else y)


def setup_of(dataset, settings, model="mlp"):
    return Setup(dataset, NetworkSpec(dataset.info, model, settings))


@dataclass(frozen=True)
class Pruned:
    rate: float
    pruner: object = None

    def start(self, layers):
        return [self.rate] * len(layers), self.pruner


def fit(dataset, settings, rule, seeds, rates=None, pruners=None, **options):
    """Train directly. Gives each fit's record, with its weights as `state`."""
    rates = rates or [0.0 if rule == "off" else 0.2] * len(seeds)
    starts = map(Pruned, rates, pruners or [None] * len(seeds))
    specs = [FitSpec(seed, rule, start) for seed, start in zip(seeds, starts, strict=True)]
    results = fitting.fit(setup_of(dataset, settings), specs, **options)
    return [SimpleNamespace(**dict(record), state=state) for record, state in results]


def requests_for(*specs):
    return [FitRequest(str(number), spec) for number, spec in enumerate(specs)]


def train_and_test(setup, *specs, saves=None, step=None):
    """The fits' records, and the scores of their pooled prediction."""
    requests = tuple(requests_for(*specs))
    fits = jobs.fit(setup, requests, saves)
    checkpoints = {fit.key: Checkpoint(*fit.files.values()) for fit in fits}
    request = EvaluationRequest("", requests, step, requests, checkpoints=checkpoints)
    return fits, jobs.evaluate(setup, request).scores


def record(out, *overrides, redo=(), on_job=lambda job: None, source=TINY, data_dir=None):
    """Run a study as far as its records, without the views. Returns its jobs too."""
    prepared = prepare(source, overrides, out, data_dir, redo)
    done = []
    with prepared.folder.locked(), closing(InProcess()) as workers:
        prepared.folder.adopt(prepared.manifest)
        listener = Listener()
        listener.on_job = lambda job, _: (done.append(job), on_job(job))
        Scheduler(prepared.loads, prepared.folder).run(workers, listener)
        prepared.folder.drop_spare_checkpoints()
    tables = StudyTables.of(prepared.folder)
    for run in tables.all_runs:
        if run.model:
            add_mlflow_files(run.model)
    return tables, done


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


@dataclass(frozen=True)
class BreakingCuda:
    """Rates that make their worker act as after a device-side assert, and note its process id."""

    marker: Path

    def start(self, layers):
        def fail(*_):
            raise RuntimeError("CUDA error: device-side assert triggered")

        self.marker.write_text(str(os.getpid()))
        cuda = sys.modules["torch"].cuda
        cuda.is_initialized, cuda.synchronize = lambda: True, fail
        fail()


def trained(jobs):
    return sum(isinstance(request, FitRequest) for job in jobs for request in job.requests)


def trial_number(request):
    """0 for any fit that needs no sampler."""
    return len(getattr(request.spec.rates, "history", ()))


def mlflow_runs(folder, name="study"):
    with local_client(Path(folder)) as client:
        return client.search_runs([client.get_experiment_by_name(name).experiment_id])


def launch(*arguments, **options):
    command = [sys.executable, str(ROOT / "run_study.py"), *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def mlflow_program(*command, port, cwd, **settings):
    """One of MLflow's servers, on loopback, once it answers."""
    place = "--host", "127.0.0.1", "--port", port, "--workers", 1
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    settings |= {"PATH": path, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    arguments = [sys.executable, "-m", "mlflow", *map(str, command + place)]
    return running_server(arguments, port, signal.SIGKILL, cwd=cwd, env=os.environ | settings)


@contextmanager
def running_server(arguments, port, stop_signal, **options):
    """Runs a server on loopback, from when it answers until the block ends."""
    server = subprocess.Popen(arguments, process_group=0, **options)

    def answers():
        assert server.poll() is None, "the server has ended"
        with suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=60).ok

    try:
        wait_for(answers)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, stop_signal)
        server.wait()


def alive(processes):
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if running(process)]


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
