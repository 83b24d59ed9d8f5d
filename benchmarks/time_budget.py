"""Checks that a study keeps to its `budget`, on a table and on images.

Each study is timed from the command to its exit, with the default workers, tracking and the report.
It asks for more seeds than can fit, so that the budget is what ends it. The table has the defaults
of `--table` otherwise. The images get short trainings, which grow with the budget, since a single
seed at their defaults takes longer than a minute. A tiny study goes first, untimed, so that the
bytecode and the C step are compiled.

The benchmark fails if a study ends over 10% late or early, gives its methods unequal seeds, lacks
its report or its recommendation, or leaves MLflow or optuna.db behind.
"""

import argparse
import math
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.paths import ROOT
from benchmarks.release import environment_for
from study.config.durations import seconds_in

TOLERANCE = 0.1
WARM_UP = ["seeds=1", "methods=fixed", "train.steps=2", "validation.checks=1", "test.samples=2"]


def table_study(folder: Path, seconds: float) -> list[str]:
    """Write Friedman's first problem with 1,000 rows, and return the arguments of its study."""
    generator = np.random.default_rng(0)
    x = generator.uniform(size=(8, 1000))
    y = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    columns = {f"x{number}": values for number, values in enumerate(x)}
    path = folder / "friedman.csv"
    pd.DataFrame(columns | {"y": generator.normal(y, 1)}).round(5).to_csv(path, index=False)
    return ["--table", str(path), "--target", "y", f"seeds={math.ceil(seconds)}"]


def image_study(folder: Path, seconds: float) -> list[str]:
    """Write 400 noisy images of stripes in four directions, and return their study's arguments."""
    generator = np.random.default_rng(0)
    rows, columns = np.mgrid[:16, :16]
    for number in range(400):
        angle = math.pi / 4 * (number % 4)
        phase = rows * math.sin(angle) + columns * math.cos(angle) + generator.uniform(0, 7)
        pixels = generator.normal(128 + 30 * np.sin(phase), 50).clip(0, 255).astype(np.uint8)
        path = folder / "stripes" / f"direction-{number % 4}" / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    short = [f"train.steps={math.ceil(seconds / 4)}", "search.trials=4", "validation.checks=4"]
    return ["--images", str(folder / "stripes"), f"seeds={math.ceil(seconds)}", *short]


STUDIES = {"table": table_study, "images": image_study}


def timed(arguments: list[str], out: Path) -> tuple[float, str]:
    """Run a study, and return its seconds and what it printed."""
    command = [sys.executable, str(ROOT / "run_study.py"), "run", *arguments, f"--out={out}"]
    start = time.perf_counter()
    printed = subprocess.check_output(command, env=environment_for(ROOT), text=True)
    return time.perf_counter() - start, printed


def keeps_to_budget(name: str, budget: str, folder: Path) -> bool:
    """Run one study under one budget, print its row, and return whether all was as promised."""
    limit, out = seconds_in(budget), folder / f"{name}-{budget}"
    try:
        seconds, printed = timed([*STUDIES[name](folder, limit), f"budget={budget}"], out)
    except subprocess.CalledProcessError as error:
        print(f"| {name} | {budget} | exit status {error.returncode} | | | | no |", flush=True)
        return False
    counts = sorted(set(pd.read_csv(out / "results.csv").groupby("method").seed.nunique()))
    (recommended,) = pd.read_csv(out / "verdicts.csv").recommended
    has_answer = pd.notna(recommended) and (out / "report" / "index.html").exists()
    is_complete = has_answer and "is not up to date" not in printed
    kept = abs(seconds / limit - 1) <= TOLERANCE and len(counts) == 1 and is_complete
    print(
        f"| {name} | {budget} | {seconds:.1f} | {seconds / limit:.3f} "
        f"| {', '.join(map(str, counts))} | {recommended} | {'yes' if kept else 'no'} |",
        flush=True,
    )
    return bool(kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("budgets", nargs="*", default=["1m", "5m", "20m"])
    parser.add_argument("--only", choices=STUDIES)
    options = parser.parse_args()
    print("| Study | Budget | Seconds | Share of the budget | Seeds | Recommended | Kept |")
    print("| :-- | --: | --: | --: | --: | :-- | :-- |")
    kept = []
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in [options.only] if options.only else STUDIES:
            timed([*STUDIES[name](folder, 1), *WARM_UP], folder / f"{name}-warm-up")
            kept += [keeps_to_budget(name, budget, folder) for budget in options.budgets]
    if not all(kept):
        sys.exit("Not every budget was kept.")


if __name__ == "__main__":
    main()
