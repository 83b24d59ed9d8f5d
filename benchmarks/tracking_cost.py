"""Measures what MLflow and optuna.db add to `quick`, by running it with and without them.

Saved models' MLflow files count as tracking. The console's forecast of the time remaining is also
compared with the time that training then took. Arguments are settings for the study, such as
datasets=diabetes.
"""

import re
import subprocess
import sys
import time
from statistics import mean
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.paths import ROOT
from benchmarks.release import children_processor_seconds, environment_for

ROUNDS = 2
_RUN = "from study.cli import main; main()"
# `patch` fails on a name that has moved, so that no part of tracking stays on unnoticed.
_SWITCH_OFF = """
from unittest.mock import patch

for name in (
    "study.tracking.mirror.Mirror._serve",
    "study.tracking.mirror.Mirror.add",
    "study.commands.view_writer.ViewWriter.add_search",
    "study.commands.training.run_entry",
    "study.commands.running.deployed_entry",
):
    patch(name, lambda *_, **__: []).start()
patch("study.commands.running.Overview").start()
"""
_PROGRESS = re.compile(r"(\d+)% trained, about (\d+):(\d\d):(\d\d) left")


class Timing(NamedTuple):
    seconds: float
    processor_seconds: float
    forecasts: list[float]
    """Each forecast of the time remaining over the true time, from 10% of the work to 90%."""


def timed(is_tracked: bool) -> Timing:
    code = _RUN if is_tracked else _SWITCH_OFF + _RUN
    start, used = time.perf_counter(), children_processor_seconds()
    guesses, last_progress = [], 0.0
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-uc", code, "run", "quick", *sys.argv[1:], "--out", folder]
        environment = environment_for(ROOT)
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as study:
            for line in study.stdout or ():
                if found := _PROGRESS.search(line):
                    share, hours, minutes, seconds = map(int, found.groups())
                    last_progress = time.perf_counter()
                    if 10 <= share <= 90:
                        guesses.append((last_progress, 3600 * hours + 60 * minutes + seconds))
        assert study.returncode == 0
        forecasts = [
            guess / (last_progress - then) for then, guess in guesses if then < last_progress
        ]
        return Timing(time.perf_counter() - start, children_processor_seconds() - used, forecasts)


def main() -> None:
    pairs = [(timed(is_tracked=True), timed(is_tracked=False)) for _ in range(ROUNDS)]
    for kind in ("seconds", "processor_seconds"):
        tracked = mean(getattr(timing, kind) for timing, _ in pairs)
        plain = mean(getattr(timing, kind) for _, timing in pairs)
        name = kind.replace("_", " ")
        print(f"{name} with tracking {tracked:.1f}, without {plain:.1f}: {1 - plain / tracked:.1%}")
    if ratios := [ratio for pair in pairs for run in pair for ratio in run.forecasts]:
        print(f"time remaining over the true one: {min(ratios):.2f} to {max(ratios):.2f}")


if __name__ == "__main__":
    main()
