"""Kills the driver or a worker at seeded random moments, and checks each study once it has ended.

Every study is struck several times, first while its folder and MLflow store are being made. It
must end with the numbers of an unbroken one, and with each run once in MLflow, none RUNNING.
"""

import argparse
import os
import random
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import psutil

STUDY = (
    *("datasets=diabetes", "methods=none,search,concrete-heldout", "sweep=null", "seeds=2"),
    *("search.trials=8", "train.steps=200", "test.samples=10", "train.device=cpu", "--workers=1"),
)
LATER_MOMENTS = ("mlflow write", "worker", "training")
_SCRIPT = Path(__file__).parents[1] / "run_study.py"


def start(folder: Path) -> psutil.Popen:
    command = [sys.executable, str(_SCRIPT), "run", "quick", *STUDY, "--out", str(folder)]
    # After a kill, the workers' helper process warns of the semaphores that it then cleans up.
    quiet = os.environ | {"PYTHONWARNINGS": "ignore:resource_tracker"}
    return psutil.Popen(command, env=quiet, stdout=subprocess.DEVNULL)


def query(folder: Path, sql: str) -> list[tuple[str, ...]]:
    uri = (folder / "mlflow.db").as_uri() + "?mode=rw"
    with closing(sqlite3.connect(uri, uri=True, timeout=30)) as database:
        return database.execute(sql).fetchall()


def summary(folder: Path) -> object:
    """All that should be equal: the numbers but the times, the models, and MLflow's runs."""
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
    """What to wait for, and the seconds to let pass after it."""

    def records() -> int:
        return len(list(folder.glob("records/*.json")))

    def unfinished_runs() -> set[tuple[str, ...]]:
        with suppress(sqlite3.OperationalError):
            return set(query(folder, "SELECT run_uuid FROM runs WHERE status = 'RUNNING'"))
        return set()

    if moment == "first start":
        pattern = rng.choice([".lock", ".mlflow-*", ".mlflow-*"])
        return lambda: any(folder.glob(pattern)), rng.uniform(0, 0.5)
    if moment == "mlflow write":
        before = unfinished_runs()
        return lambda: bool(unfinished_runs() - before), rng.uniform(0, 0.02)
    if moment == "report":
        return lambda: any(folder.glob("report/figures/*")), rng.uniform(0, 1)
    wanted = records() + rng.randint(1, 2)
    return lambda: records() >= wanted, rng.uniform(0, 0.2)


def strike(driver: psutil.Popen, moment: str, folder: Path, rng: random.Random) -> bool:
    """Whether there was still something to kill."""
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
        return bool(driver.wait() == -9)
    return False


def soak(kills: int, per_study: int, seed: int, root: Path) -> Counter[str]:
    rng, struck = random.Random(seed), Counter[str]()
    assert start(root / "unbroken").wait() == 0
    expected = summary(root / "unbroken")
    while struck.total() < kills:
        folder = root / f"after-{struck.total()}"
        later = [*LATER_MOMENTS, *rng.choices([*LATER_MOMENTS, "report"], k=per_study)]
        moments = sorted(["first start", *later[: per_study - 1]], key="report".__eq__)
        driver = start(folder)
        for moment in moments[: kills - struck.total()]:
            struck[moment] += strike(driver, moment, folder, rng)
            if driver.poll() is not None:
                driver = start(folder)
        assert driver.wait() == 0, f"{folder} did not finish"
        assert summary(folder) == expected, f"{folder} differs from the unbroken study"
        print(f"{struck.total()} kills so far; this study equals the unbroken one.", flush=True)
    return struck


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("kills", 30), ("per-study", 6), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with TemporaryDirectory() as root:
        print(dict(soak(options.kills, options.per_study, options.seed, Path(root))))


if __name__ == "__main__":
    main()
