"""Times a whole search study against the usual script, on the same two cores, with tracking on.

Both search 20 seeds with the same trials, steps and rows, and without pruning. The usual script
runs in two processes of one thread. It is timed on some of the seeds and scaled to 20, with its
start-up counted once. On those seeds the two test NLLs are compared in pairs. The study is timed
whole, from the command to its exit, report included, and its time is the median of its rounds.
"""

import argparse
import logging
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.paths import ROOT
from benchmarks.release import RELEASE, check_out, environment_for
from datamodules.builtin import generated
from study.config.budget import with_budget
from study.config.loading import load_study

DATASET = "terraces-1k"
SEEDS = 20
CORES = 2
WORK = [
    *(f"datasets={DATASET}", f"seeds={SEEDS}", "methods=search", "sweep=null", "per_dataset=null"),
    *("search.trials=10", "search.prune=false", "train.steps=3000", "train.device=cpu"),
    "validation.calibration=0",  # The usual script holds no validation rows apart.
    f"train.stack={SEEDS // CORES}",
]
WARM_UP = ["seeds=1", "search.trials=1", "train.steps=20"]
"""The settings of an untimed study, which leaves the bytecode and the C step compiled."""


def usual_seed(seed: int, folder: str) -> tuple[float, float]:
    """Return the seconds of one seed's search, without the start-up, and its test NLL."""
    import mlflow
    import torch

    from benchmarks import usual

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    os.chdir(folder)
    uri = f"sqlite:///usual-{os.getpid()}.db"  # A store each, so that neither waits for a lock.
    client = mlflow.MlflowClient(uri)
    if not client.get_experiment_by_name("usual"):
        client.create_experiment("usual")
    table = generated.load(DATASET)
    settings = with_budget(load_study("quick", WORK), table.info)
    start = time.perf_counter()
    nll = usual.search(table, seed, settings, uri)
    return time.perf_counter() - start, nll


def usual_seeds(seeds: Sequence[int], folder: str) -> list[tuple[float, float]]:
    return [usual_seed(seed, folder) for seed in seeds]


def run_usual(seeds: int, folder: str) -> tuple[float, list[float]]:
    """Return the seconds that all of the study's seeds would take, and the first seeds' NLLs."""
    shares = [(part.tolist(), folder) for part in np.array_split(np.arange(seeds), CORES)]
    start = time.perf_counter()
    with multiprocessing.get_context("spawn").Pool(CORES) as pool:
        by_process = pool.starmap(usual_seeds, shares, chunksize=1)
    whole = time.perf_counter() - start
    start_up = whole - max(sum(seconds for seconds, _ in results) for results in by_process)
    seconds, nlls = zip(*(result for results in by_process for result in results), strict=True)
    return start_up + statistics.fmean(seconds) * SEEDS / CORES, list(nlls)


def run_study(checkout: Path, settings: Sequence[str]) -> tuple[float, list[float]]:
    """Return the seconds of a study, and each seed's test NLL."""
    with TemporaryDirectory() as out:
        command = [sys.executable, "run_study.py", "run", "quick", *WORK, *settings]
        command += [f"--workers={CORES}", f"--out={out}"]
        environment, start = environment_for(checkout), time.perf_counter()
        subprocess.run(command, cwd=checkout, env=environment, check=True, stdout=subprocess.PIPE)
        seconds = time.perf_counter() - start
        results = pd.read_csv(Path(out, "results.csv")).query("inference == 'mc'")
    return seconds, results.sort_values("seed").nll.tolist()


def paired(nlls: Sequence[float], others: Sequence[float]) -> str:
    """Describe the mean difference on the seeds that both have, with its standard error."""
    differences = np.subtract(nlls[: len(others)], others)
    error = stats.sem(differences)
    margin = error * stats.t.ppf(0.975, len(others) - 1)
    mean = differences.mean()
    return (
        f"test NLL {np.mean(nlls[: len(others)]):.3f} against {np.mean(others):.3f} on "
        f"{len(others)} seeds; difference {mean:+.3f}, standard error {error:.3f}, "
        f"95% interval {mean - margin:+.3f} to {mean + margin:+.3f}"
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="For the study, such as train.compiled=false.")
    parser.add_argument(
        "--usual-seeds",
        type=int,
        default=10,
        choices=[0, *range(CORES, SEEDS + 1, CORES)],
        help="How many seeds the usual script runs. 0 leaves it out.",
    )
    parser.add_argument(
        "--against",
        nargs="?",
        const=RELEASE,
        metavar="COMMIT",
        help="Also run an earlier commit's study, by default the last release's.",
    )
    parser.add_argument("--rounds", type=int, default=3, help="How often each study is timed.")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", OMP_NUM_THREADS="1")
    with TemporaryDirectory() as folder:
        checkouts = {"The study": ROOT}
        if options.against:
            checkouts[f"At {options.against}"] = check_out(options.against, Path(folder))
        for checkout in checkouts.values():
            run_study(checkout, [*options.settings, *WARM_UP])
        rounds = [
            {name: run_study(checkout, options.settings) for name, checkout in checkouts.items()}
            for _ in range(options.rounds)
        ]
        results = {
            name: (statistics.median(each[name][0] for each in rounds), rounds[0][name][1])
            for name in checkouts
        }
        if options.usual_seeds:
            results["The usual script"] = run_usual(options.usual_seeds, folder)

    study_seconds, study_nlls = results.pop("The study")
    print(f"The study: {study_seconds:.1f} s")
    for name, (seconds, nlls) in results.items():
        print(f"{name}: {seconds:.1f} s. The study is {seconds / study_seconds:.2f} times as fast,")
        print(f"  with {paired(study_nlls, nlls)}.")


if __name__ == "__main__":
    main()
