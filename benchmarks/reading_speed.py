"""Times reading and splitting large inputs, side by side with an earlier commit.

The argument names that commit; the default is the last release. Each time is the least of three,
taken in turns in fresh processes, and without the imports.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow
from PIL import Image
from pyarrow import csv

from benchmarks.paths import ROOT
from benchmarks.release import RELEASE, check_out

ROWS = 1_000_000
IMAGES = 50_000
REPEATS = 3

TIMED = """
import json, sys, time
from datamodules.catalog import load_user_data
from datamodules.core.sources import ImageSource, TableSource
from datamodules.images import user_folders
from datamodules.tables import user_table

entry = json.loads(sys.argv[1])
source = TableSource(**entry) if "table" in entry else ImageSource(**entry)
start = time.perf_counter()
load_user_data(source).info
print(time.perf_counter() - start)
"""
"""A program that reads one input in either commit's checkout, and prints its seconds."""


def tables(generator: np.random.Generator) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield tables of ten numbers, a category and a target, each with a name."""
    numbers = generator.normal(size=(ROWS, 10))
    plain = pd.DataFrame(numbers.round(6)).add_prefix("x")
    plain["kind"] = generator.choice(list("abcdefgh"), ROWS)
    plain["y"] = np.sin(numbers).sum(axis=1).round(6)
    yield "independent rows", plain

    repeated = plain.iloc[generator.permutation(ROWS) // 4].reset_index(drop=True)
    yield "each row four times", repeated
    inputs = list(plain.columns[:10])
    near = repeated.copy()
    near[inputs] = (near[inputs] + generator.normal(0, 0.01, (ROWS, 10))).round(6)
    yield "the same with 1% noise", near
    yield "100,000 patients", plain.assign(patient_id=generator.integers(0, ROWS // 10, ROWS))
    minutes = pd.date_range("2020-01-01", periods=ROWS, freq="min").astype(str)
    yield "a time series", plain.assign(date=minutes, y=generator.normal(size=ROWS).cumsum())


def write_images(folder: Path, generator: np.random.Generator) -> None:
    """Write smooth random images of 32 x 32 pixels, in ten classes."""
    for number in range(IMAGES):
        path = folder / str(number % 10) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(generator.integers(0, 256, (6, 6, 3), np.uint8))
        coarse.resize((32, 32), Image.Resampling.BICUBIC).save(path)


def seconds(checkout: Path, entry: dict[str, str], cache: Path) -> float:
    # An empty cache, so that no reading profits from the one before it.
    with TemporaryDirectory(dir=cache) as empty:
        environment = os.environ | {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": empty}
        command = [sys.executable, "-c", TIMED, json.dumps(entry)]
        return float(subprocess.check_output(command, cwd=checkout, env=environment))


def compare(name: str, entry: dict[str, str], earlier: Path) -> None:
    pairs = [
        [seconds(checkout, entry, earlier.parent) for checkout in (earlier, ROOT)]
        for _ in range(REPEATS)
    ]
    before, now = np.min(pairs, axis=0)
    print(f"| {name} | {before:.1f} | {now:.1f} | {now / before:.2f} |", flush=True)


def main() -> None:
    commit = sys.argv[1] if len(sys.argv) > 1 else RELEASE
    generator = np.random.default_rng(0)
    print(f"| Input | Seconds at {commit} | Now | Ratio |\n| :-- | --: | --: | --: |")
    with TemporaryDirectory() as name:
        folder = Path(name)
        earlier = check_out(commit, folder)

        for label, table in tables(generator):
            csv.write_csv(pyarrow.table(table), folder / "t.csv")
            compare(f"CSV, {label}", {"table": str(folder / "t.csv"), "target": "y"}, earlier)
            if label in ("independent rows", "the same with 1% noise"):
                table.to_parquet(path := folder / "t.parquet")
                compare(f"Parquet, {label}", {"table": str(path), "target": "y"}, earlier)
        write_images(folder / "images", generator)
        compare(f"{IMAGES:,} images", {"folder": str(folder / "images")}, earlier)


if __name__ == "__main__":
    main()
