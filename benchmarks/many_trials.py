"""Measures the main process's own cost, with 10,000 trials on record.

One real search is trained. Each further job gets a copy of one of its records at once, so the time
that is left is that of the scheduler, the records and the MLflow mirror.

With `--ui`, only that command is timed, side by side with an earlier commit. The earlier one writes
the folder, since it could not read a later format.
"""

import argparse
import contextlib
import io
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from tempfile import TemporaryDirectory

from requests import post

from benchmarks.paths import ROOT
from benchmarks.release import RELEASE, check_out, environment_for
from study.commands.preparation import prepare
from study.core.records import Record
from study.core.requests import FitRequest, Request
from study.core.specs import Setup
from study.scheduling.scheduler import Scheduler
from study.scheduling.workers import InProcess

STUDY = {"datasets": "diabetes", "methods": ["search", "concrete-heldout"], "seeds": 500}
SETTINGS = ["train.steps=100", "search.prune=false", "keep_models=0"]
_RECORD = """
import sys
from benchmarks.many_trials import SETTINGS, STUDY, Replay, Scheduler, prepare

prepared = prepare(STUDY | {"seeds": int(sys.argv[2])}, SETTINGS, sys.argv[1])
prepared.folder.adopt(prepared.manifest)
Scheduler(prepared.loads, prepared.folder).run(Replay())
"""


class Replay(InProcess):
    """Workers that carry out the first job of each kind, and answer the rest with its record."""

    def __init__(self) -> None:
        self.jobs, self.seconds = 0, 0.0
        self._done: dict[object, Record] = {}

    def submit(
        self, setup: Setup, requests: Sequence[Request], saves: Path
    ) -> "Future[list[Record]]":
        self.jobs += 1
        first = requests[0]
        kind: object = "evaluation"
        if isinstance(first, FitRequest):
            kind = first.spec.rule, repr(first.spec.rates.describe())
        if kind not in self._done:
            start = time.perf_counter()
            (self._done[kind],) = super().submit(setup, [first], saves).result()
            self.seconds += time.perf_counter() - start
        copies: Future[list[Record]] = Future()
        copies.set_result([self._copy(self._done[kind], request) for request in requests])
        return copies

    @staticmethod
    def _copy(record: Record, request: Request) -> Record:
        files = {name.replace(record.key, request.key): v for name, v in record.files.items()}
        return record.model_copy(update={"key": request.key, "files": files})


def timed(*arguments: str, checkout: Path = ROOT) -> float:
    """Return the seconds that Python takes with these arguments."""
    start, environment = time.perf_counter(), environment_for(checkout)
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=checkout, env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def time_ui(folder: str, checkout: Path = ROOT) -> tuple[float, float]:
    """Return the seconds until `ui` gives its link, and those of its overview's query."""
    start, environment = time.perf_counter(), environment_for(checkout)
    command = [sys.executable, "run_study.py", "ui", folder]
    with subprocess.Popen(command, cwd=checkout, env=environment, stdout=subprocess.PIPE) as ui:
        assert ui.stdout
        (address,) = re.findall(r"http://[\d.:]+", ui.stdout.readline().decode())
        ready = time.perf_counter()
        query = {"experiment_ids": ["1"], "filter": "tags.overview = 'true'"}
        query |= {"order_by": ["metrics.rank"]}
        reply = post(f"{address}/api/2.0/mlflow/runs/search", json=query, timeout=600)
        ended = time.perf_counter()
        ui.terminate()
    assert len(reply.json()["runs"]) >= 3  # The releases differ in their summaries.
    return ready - start, ended - ready


def compare_ui(commit: str, seeds: int) -> None:
    """Print each commit's best of three times until the overview's rows have come."""
    with TemporaryDirectory() as name:
        earlier, folder = check_out(commit, Path(name)), f"{name}/study"
        timed("-c", _RECORD, folder, str(seeds), checkout=earlier)
        timed("run_study.py", "run", folder, checkout=earlier)
        shutil.copyfile(f"{folder}/mlflow.db", f"{name}/mlflow.db")
        seconds: dict[Path, list[float]] = {earlier: [], ROOT: []}
        for checkout in [earlier, ROOT] * 3:
            shutil.copyfile(f"{name}/mlflow.db", f"{folder}/mlflow.db")  # `ui` may have changed it.
            seconds[checkout].append(sum(time_ui(folder, checkout)))
    before, now = min(seconds[earlier]), min(seconds[ROOT])
    print(f"ui: {before:.1f} s at {commit} and {now:.1f} s now, a ratio of {now / before:.2f}")


def time_the_driver(seeds: int) -> None:
    with TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        prepared, workers = prepare(STUDY | {"seeds": seeds}, SETTINGS, folder), Replay()
        prepared.folder.adopt(prepared.manifest)
        start = time.perf_counter()
        Scheduler(prepared.loads, prepared.folder).run(workers)
        scheduling = time.perf_counter() - start - workers.seconds
        trials = sum(len(run.trials) for run in prepared.folder.finished_runs())
        first, rerun = (timed("run_study.py", "run", folder) for _ in range(2))
        report = timed("run_study.py", "report", folder, "--out", f"{folder}/anew")
        link, overview = time_ui(folder)
    print(f"{trials:,} trials in {workers.jobs} jobs of 20")
    print(f"scheduler and records: {1000 * scheduling / workers.jobs:.0f} ms per job")
    print(f"MLflow and optuna.db: {1000 * (first - rerun) / trials:.0f} ms per trial")
    print(f"rerun with nothing to do: {rerun:.0f} s; report from nothing: {report:.0f} s")
    print(f"ui: {link:.0f} s until its link, and {overview:.2f} s for the overview's rows")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ui", nargs="?", const=RELEASE, metavar="COMMIT")
    parser.add_argument("--seeds", type=int, default=STUDY["seeds"], help="Each has 20 trials.")
    options = parser.parse_args()
    if options.ui:
        compare_ui(options.ui, options.seeds)
    else:
        time_the_driver(options.seeds)


if __name__ == "__main__":
    main()
