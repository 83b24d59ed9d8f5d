"""A whole search study against the usual script, on the same two cores, with tracking on.

Both do 20 seeds of equal trials and steps without pruning. The usual script runs in two processes
of one thread. It is timed on two seeds and scaled to 20, with its start-up counted once. The study
is timed whole, from the command to its exit, report included.

Further arguments are settings for the study, such as train.compiled=false.
"""

import logging
import math
import multiprocessing
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

from datamodules.builtin import generated
from study import load_results
from study.config.budget import with_budget
from study.config.loading import load_study

DATASET, SEEDS, CORES = "terraces-1k", 20, 2
WORK = [f"datasets={DATASET}", f"seeds={SEEDS}", "methods=search", "sweep=null", "per_dataset=null"]
WORK += ["search.trials=10", "search.prune=false", "train.steps=3000", "train.device=cpu"]


def usual_seed(seed: int, folder: str) -> tuple[float, float]:
    """The seconds after start-up, and the test NLL in the target's units."""
    import mlflow
    import torch

    from benchmarks import usual

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    os.chdir(folder)
    uri = f"sqlite:///usual-{seed}.db"  # A store each, so that the two never wait for a lock.
    mlflow.MlflowClient(uri).create_experiment("usual")
    table = generated.load(DATASET)
    settings = with_budget(load_study("quick", WORK), table.info)
    start = time.perf_counter()
    nll = usual.search(table, seed, settings, uri)
    return time.perf_counter() - start, nll + math.log(table.targets.std())


def main() -> None:
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", OMP_NUM_THREADS="1")
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        with multiprocessing.get_context("spawn").Pool(CORES) as pool:
            timed = pool.starmap(usual_seed, [(seed, folder) for seed in range(CORES)], 1)
        seconds, nlls = zip(*timed, strict=True)
        start_up = time.perf_counter() - start - max(seconds)
        usual_seconds = start_up + sum(seconds) / CORES * SEEDS / CORES

        out = Path(folder, "study")
        command = [sys.executable, str(Path(__file__).parents[1] / "run_study.py"), "run", "quick"]
        command += [*WORK, f"train.stack={SEEDS // CORES}", *sys.argv[1:]]
        start = time.perf_counter()
        options = [f"--workers={CORES}", f"--out={out}"]
        subprocess.run([*command, *options], check=True, stdout=subprocess.DEVNULL)
        study_seconds = time.perf_counter() - start
        results = load_results(out).query(f"inference == 'mc' and seed < {CORES}")

    print(
        f"usual script {usual_seconds:7.0f} s, test NLL on the timed seeds {sum(nlls) / CORES:.2f}"
    )
    print(
        f"study        {study_seconds:7.0f} s, test NLL on the same seeds  {results.nll.mean():.2f}"
    )
    print(f"The study is {usual_seconds / study_seconds:.1f} times as fast.")


if __name__ == "__main__":
    main()
