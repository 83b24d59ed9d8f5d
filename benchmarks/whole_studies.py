"""Times three studies side by side with an earlier commit.

Each is timed from the command to its exit, with two workers, tracking and the report. A tiny study
goes first, untimed, so that both commits find their bytecode and their C step compiled.

The table study and the small segmentation study have no pruning, and the benchmark stops unless
both commits took the same numbers of trainings and steps. The default study is each commit's own,
so its work may differ.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd

from benchmarks.paths import ROOT
from benchmarks.release import RELEASE, check_out, children_processor_seconds, environment_for

EQUAL_WORK = "methods=none,fixed,search,concrete,concrete-heldout sweep=null search.prune=false"
TABLE = "datasets=terraces-1k per_dataset=null seeds=10 search.trials=10 train.steps=3000"
STUDIES = {
    "table": f"{EQUAL_WORK} {TABLE}",
    "segmentation": f"{EQUAL_WORK} datasets=shapes",  # At the size that `quick` gives it.
    "default": "",
}
WARM_UP = "per_dataset=null seeds=1 methods=fixed train.steps=2 validation.checks=1 test.samples=2"


class Timing(NamedTuple):
    seconds: float
    processor_seconds: float
    work: tuple[int, int]
    """The numbers of trainings and of steps."""


def timed(checkout: Path, settings: str) -> Timing:
    with TemporaryDirectory() as out:
        command = [sys.executable, "run_study.py", "run", "quick", *settings.split()]
        command += ["train.device=cpu", "--workers=2", f"--out={out}"]
        start, used = time.perf_counter(), children_processor_seconds()
        environment = environment_for(checkout)
        subprocess.run(command, cwd=checkout, env=environment, check=True, stdout=subprocess.PIPE)
        seconds = time.perf_counter() - start
        results = pd.read_csv(Path(out, "results.csv")).query("inference == 'mc'")
    work = int(results.trainings.sum()), int(results.steps.sum())
    return Timing(seconds, children_processor_seconds() - used, work)


def compare(name: str, earlier: Path, rounds: int) -> None:
    for checkout in (earlier, ROOT):
        timed(checkout, f"{STUDIES[name]} {WARM_UP}")
    pairs = [[timed(each, STUDIES[name]) for each in (earlier, ROOT)] for _ in range(rounds)]
    before, now = (min(timings) for timings in zip(*pairs, strict=True))
    if name != "default" and before.work != now.work:
        sys.exit(f"The {name} study's trainings and steps differ: {before.work} and {now.work}.")
    print(
        f"| {name} | {before.work[1]:,} | {now.work[1]:,} "
        f"| {before.seconds:.1f} | {now.seconds:.1f} "
        f"| {now.seconds / before.seconds:.2f} "
        f"| {now.processor_seconds / before.processor_seconds:.2f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default=RELEASE)
    parser.add_argument("--only", choices=STUDIES)
    parser.add_argument("--rounds", type=int, default=2, help="The quickest of them counts.")
    options = parser.parse_args()
    print("| Study | Steps before | Now | Seconds before | Now | Ratio | In processor time |")
    print("| :-- | --: | --: | --: | --: | --: | --: |")
    with TemporaryDirectory() as folder:
        earlier = check_out(options.commit, Path(folder))
        for name in [options.only] if options.only else STUDIES:
            compare(name, earlier, options.rounds)


if __name__ == "__main__":
    main()
