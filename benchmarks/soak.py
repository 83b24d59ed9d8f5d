"""Kills the driver or a worker at seeded random moments, and checks each study once it has ended.

Every study is killed several times. It must end with the numbers and the models of an unbroken one,
and with each run exactly once in MLflow, none of them still RUNNING.
"""

import argparse
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import psutil

from benchmarks.paths import ROOT, RUN_STUDY
from study.core.records import FORMAT
from study.posthoc import STEPS

_METHODS = ("none", "search", "concrete-heldout")
STUDY = (
    *("quick", "datasets=diabetes", f"methods={','.join(_METHODS)}", "sweep=null", "seeds=2"),
    *("search.trials=8", "train.steps=200", "test.samples=10", "train.device=cpu"),
)
LATER_MOMENTS = ("mlflow write", "worker", "job")
_FORMAT_1 = ROOT / "tests/fixtures/format-1/diabetes"


def start(folder: Path, arguments: Sequence[str]) -> psutil.Popen:
    """Start the command `run` on this folder, and return its process, the driver."""
    command = [sys.executable, str(RUN_STUDY), "run", *arguments, "--workers=1", f"--out={folder}"]
    # After a kill, the workers' helper process warns of the semaphores that it then cleans up.
    quiet = os.environ | {"PYTHONWARNINGS": "ignore:resource_tracker"}
    return psutil.Popen(command, env=quiet, stdout=subprocess.DEVNULL)


def query(folder: Path, sql: str) -> list[tuple[str, ...]]:
    uri = (folder / "mlflow.db").as_uri() + "?mode=rw"
    with closing(sqlite3.connect(uri, uri=True, timeout=30)) as database:
        return database.execute(sql).fetchall()


def summary(folder: Path) -> object:
    """Return all that kills must not change: the scores, the models and MLflow's runs."""
    names = ("results", "dropout", "trials")
    tables = [
        pd.read_csv(folder / f"{name}.csv").drop(columns=["seconds", "run_id"], errors="ignore")
        for name in names
    ]
    models = {
        path.relative_to(folder): path.read_bytes() for path in folder.glob("models/*/weights*")
    }
    runs = query(folder, "SELECT name, status FROM runs WHERE lifecycle_stage = 'active'")
    assert not query(folder, "SELECT 1 FROM runs WHERE status = 'RUNNING'"), "a run is RUNNING"
    return [table.to_csv() for table in tables], models, Counter(runs)


def trigger(moment: str, folder: Path, rng: random.Random) -> tuple[Callable[[], bool], float]:
    """Return a test of whether the moment has come, and the seconds to wait after that."""

    def records() -> int:
        return len(list(folder.glob("records/*.json")))

    def unfinished_runs() -> set[tuple[str, ...]]:
        with suppress(sqlite3.OperationalError):
            return set(query(folder, "SELECT run_uuid FROM runs WHERE status = 'RUNNING'"))
        return set()

    if moment == "first start":
        pattern = rng.choice([".lock", "*mlflow*.db", "*mlflow*.db"])
        return lambda: any(folder.glob(pattern)), rng.uniform(0, 0.5)
    if moment == "new format":
        written = f'"format": {FORMAT}'
        return lambda: written in (folder / "study.json").read_text(), rng.uniform(0, 0.02)
    if moment == "mlflow write":
        before = unfinished_runs()
        return lambda: bool(unfinished_runs() - before), rng.uniform(0, 0.02)
    if moment == "report":
        return lambda: any(folder.glob("report/figures/*")), rng.uniform(0, 1)
    wanted = records() + rng.randint(1, 2)
    return lambda: records() >= wanted, rng.uniform(0, 0.2)


def strike(driver: psutil.Popen, moment: str, folder: Path, rng: random.Random) -> bool:
    """Kill the driver or its workers at this moment. Return False if the study ended first."""
    reached, delay = trigger(moment, folder, rng)
    while driver.poll() is None and not reached():
        time.sleep(0.005)
    time.sleep(delay)
    with suppress(psutil.NoSuchProcess):
        if moment == "worker":
            workers = [p for p in driver.children() if "LokyProcess" in " ".join(p.cmdline())]
            for worker in workers:
                worker.kill()
            return bool(workers)
        driver.kill()
        return bool(driver.wait() == -signal.SIGKILL)
    return False


def survive(
    folder: Path, arguments: Sequence[str], moments: Sequence[str], rng: random.Random
) -> Counter[str]:
    """Run a study to its end, with a kill at each moment, and count the kills that struck."""
    driver, struck = start(folder, arguments), Counter[str]()
    for moment in moments:
        struck[moment] += strike(driver, moment, folder, rng)
        if driver.poll() is not None:
            driver = start(folder, arguments)
    assert driver.wait() == 0, f"{folder} did not finish"
    return struck


def soak(kills: int, per_study: int, seed: int, root: Path) -> Counter[str]:
    """Kill new studies this many times in all, and return the number of kills at each moment.

    Each study is first killed while its folder and its MLflow database are being made. A moment
    that a study ends without reaching is tried again in another, so no kind of kill can go
    untested.
    """
    rng, struck = random.Random(seed), Counter[str]()
    survive(root / "unbroken", STUDY, (), rng)
    expected = summary(root / "unbroken")
    folders = (root / f"killed-{number}" for number in count(1))
    for first_kill in range(0, kills, per_study):
        later = [*LATER_MOMENTS, *rng.choices([*LATER_MOMENTS, "report"], k=per_study)]
        moments = ["first start", *later][: min(per_study, kills - first_kill)]
        moments.sort(key=lambda moment: moment == "report")  # The report is drawn last.
        while moments:
            folder = next(folders)
            hits = survive(folder, STUDY, moments, rng)
            assert hits.total(), f"{folder} ended before any of these moments: {moments}"
            assert summary(folder) == expected, f"{folder} differs from the unbroken study"
            struck += hits
            moments = list((Counter(moments) - hits).elements())
            print(f"{struck.total()} kills so far; this study equals the unbroken one.", flush=True)
    return struck


def soak_sequels(seed: int, root: Path) -> None:
    """Give finished folders one kind of further work each, so that every kill falls in that."""
    rng, finished = random.Random(seed), root / "unbroken"
    steps = [f"{method}+{step}" for method in _METHODS for step in STEPS]
    sequels = {
        "evaluations": (finished, "test.samples=500", ()),
        "post-hoc steps": (finished, f"methods={','.join(steps)}", ()),
        "a migration": (_FORMAT_1, "seeds=4", ("new format", "first start")),
    }
    for name, (origin, change, first) in sequels.items():
        unbroken, broken = (shutil.copytree(origin, root / f"{name} {n}") for n in (1, 2))
        survive(unbroken, [str(unbroken), change], (), rng)
        struck = survive(broken, [str(broken), change], (*first, *LATER_MOMENTS[1:] * 2), rng)
        assert summary(broken) == summary(unbroken), f"{broken} differs from the unbroken study"
        for old in origin.glob("records/*.json"):
            assert (broken / "records" / old.name).read_bytes() == old.read_bytes()
        print(f"During {name}: {dict(struck)}; it equals the unbroken one.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30, help="The number of kills in all.")
    parser.add_argument("--per-study", type=int, default=6, help="The kills in each study.")
    parser.add_argument("--seed", type=int, default=0, help="The seed of the kills' moments.")
    options = parser.parse_args()
    with TemporaryDirectory() as root:
        print(dict(soak(options.kills, options.per_study, options.seed, Path(root))))
        soak_sequels(options.seed, Path(root))


if __name__ == "__main__":
    main()
