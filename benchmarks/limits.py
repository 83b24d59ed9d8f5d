"""Times how soon an input just past each limit is refused, under a cap on memory."""

import gzip
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.paths import ROOT, RUN_STUDY
from datamodules.core.limits import LIMITS

MEMORY_CAP = 4 << 30


def _table(header: str, rows: list[str], times: int = 1, *settings: str) -> list[str]:
    with Path("t.csv").open("w") as file:
        file.write(f"{header},y\n")
        file.writelines(["".join(f"{row}\n" for row in rows)] * times)
    return ["--table", "t.csv", "--target", "y", *settings]


def _numeric_table(columns: int, rows: int) -> list[str]:
    header = ",".join(f"x{number}" for number in range(columns - 1))
    return _table(header, [",".join(digit * columns) for digit in "12"], rows // 2 + 1)


def _compressed_table(size: int) -> list[str]:
    block = gzip.compress(b"1,2\n" * (1 << 22))
    Path("t.csv.gz").write_bytes(block * (size // (1 << 24) + 1))
    return ["--table", "t.csv.gz", "--target", "y"]


def _categorical_table(columns: int, levels: int) -> list[str]:
    header = ",".join(f"x{number}" for number in range(columns))
    rows = [f"level{level}," * columns + f"{level}.5" for level in range(levels)]
    return _table(header, rows, 5, f"categorical={header}")


def _images(side: int, mask: Image.Image | None = None) -> list[str]:
    Image.new("1", (side, side), 1).save("frame.png")
    for number in range(30):
        for folder in ("frames", "masks") if mask else (f"frames/{number % 2}",):
            Path(folder).mkdir(parents=True, exist_ok=True)
            Path(folder, f"{number}.png").write_bytes(Path("frame.png").read_bytes())
        if mask:
            mask.save(f"masks/{number}.png")
    return ["--images", "frames", *(["--masks", "masks"] if mask else [])]


def _striped_masks(count: int) -> list[str]:
    values = np.random.default_rng(0).permutation(count + 1).astype(np.uint16).repeat(4)
    return _images(len(values), Image.fromarray(np.tile(values, (len(values), 1))))


def _study(text: str) -> list[str]:
    Path("s.yaml").write_text(text)
    return ["s.yaml"]


INPUTS: dict[str, Callable[[int], list[str]]] = {
    "bytes in a table": _compressed_table,
    "rows": lambda count: _numeric_table(2, count + 1_000),
    "columns": lambda count: _numeric_table(count, 30),
    "cells": lambda count: _numeric_table(100, count // 100 + 1_000),
    "categories in a column": lambda count: _categorical_table(1, count),
    "inputs after encoding": lambda count: _categorical_table(count // 100 + 1, 100),
    "classes": lambda count: _table("x", [f"{n}.5,class{n}" for n in range(count)], 5),
    "classes in masks": _striped_masks,
    "pixels in an image": lambda count: _images(int(count**0.5) + 1),
    "bytes of YAML": lambda count: _study("#" * count),
    "levels of nesting": lambda count: _study("name: " + "[" * count + "]" * count),
    "YAML values": lambda count: _study(f"seeds: {[1] * count}"),
    "planned trainings": lambda count: ["quick", "methods=search", f"search.trials={count}"],
}
"""A function for each limit, which writes an input of a given size and returns its arguments."""


def seconds_to_refuse(what: str, arguments: list[str]) -> float:
    start = time.perf_counter()
    ended = subprocess.run(
        [sys.executable, str(RUN_STUDY), "run", *arguments, "--workers=0"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP)),
    )
    message = " ".join(ended.stderr.split())
    assert ended.returncode == 2, message[-500:]
    assert f"more than {LIMITS[what]:,} {what}" in message, message
    return time.perf_counter() - start


def main() -> None:
    for what in sys.argv[1:] or LIMITS:
        with TemporaryDirectory() as folder:
            os.chdir(folder)
            arguments = INPUTS[what](LIMITS[what] + 1)
            print(f"{what:24}{seconds_to_refuse(what, arguments):5.1f} s", flush=True)
            os.chdir(ROOT)


if __name__ == "__main__":
    main()
