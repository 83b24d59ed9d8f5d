"""Runs whole studies on tables with rows held back, and scores their models on those rows."""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from benchmarks.deployment import tables
from benchmarks.deployment.scoring import score_release, score_study
from benchmarks.deployment.summary import summary
from benchmarks.paths import DEPLOYMENT_RESULTS, ROOT
from benchmarks.release import RELEASE, check_out, environment_for
from datamodules.core.downloads import data_directory
from datamodules.core.errors import InputError
from study.core.atomic import write_atomically


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse_arguments(arguments)
    names = [name for word in options.tables for name in tables.GROUPS.get(word, [word])]
    failed = []
    if options.command == "run":
        for name in names:
            failed += _run_table(name, options)
    print(*summary(options.results, names), sep="\n\n")
    if failed:
        sys.exit(f"These studies failed, and their logs are in {options.work}: {', '.join(failed)}")


def _parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.deployment", description=__doc__)
    parser.add_argument("command", choices=["run", "summary"])
    every_table = [name for group in tables.GROUPS.values() for name in group]
    parser.add_argument("tables", nargs="+", choices=[*tables.GROUPS, *every_table])
    parser.add_argument("--gaps", type=int, default=1, help="the number of gap splits per table")
    parser.add_argument("--workers", help="the number of workers of each study")
    parser.add_argument(
        "--work", type=Path, default=ROOT / "runs/deployment", help="the folder for the studies"
    )
    parser.add_argument(
        "--results", type=Path, default=DEPLOYMENT_RESULTS, help="the folder for the scores"
    )
    parser.add_argument(
        "--set", nargs="+", default=[], metavar="KEY=VALUE", help="settings for all studies"
    )
    parser.add_argument(
        "--answer",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="settings that say how to read a table, which the release's studies do not get",
    )
    options = parser.parse_args(arguments)
    if options.set and options.results.resolve() == DEPLOYMENT_RESULTS.resolve():
        parser.error("--set changes the studies, so it needs --results with a folder of your own.")
    return options


def _run_table(name: str, options: argparse.Namespace) -> list[str]:
    """Run the tasks that the table's file of results lacks, and return those that failed."""
    frame = tables.read(name, data_directory(None))
    divisions = {"random": tables.at_random(frame)}
    if tables.is_regression(name):
        features = tables.gap_features(frame)[: options.gaps]
        divisions |= {f"gap-{feature}": tables.with_gap(frame, feature) for feature in features}

    path, failed = options.results / f"{name}.json", []
    results = json.loads(path.read_text()) if path.exists() else {}
    for task, division in divisions.items():
        if task in results and results[task]["settings"] == options.set:
            continue
        print(f"{name}: {task}", file=sys.stderr, flush=True)
        try:
            results[task] = _run_task(name, task, division, options)
        except (subprocess.CalledProcessError, InputError, RuntimeError) as error:
            print(error, file=sys.stderr)  # The other tables take hours, and need not wait.
            failed.append(f"{name}/{task}")
            continue
        rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 5))
        write_atomically(path, json.dumps(rounded) + "\n")
    return failed


def _run_task(
    name: str, task: str, division: tables.Division, options: argparse.Namespace
) -> dict[str, Any]:
    """Run or resume a study and score it. On a random split, do the same with the release."""
    folder = (options.work / name / task).resolve()
    given, held_back, log = folder / f"{name}.csv", folder / "held-back.csv", folder / "log.txt"
    write_atomically(given, division.given.to_csv(index=False))
    write_atomically(held_back, division.held_back.to_csv(index=False))
    run = ["run", "--table", given, "--target", tables.TARGET, *options.set]
    if tables.is_regression(name):
        run.append("task=regression")
    if options.workers:
        run += ["--workers", options.workers]

    _call(ROOT, [*run, *options.answer, "--out", folder / "study"], log)
    result = score_study(folder / "study", division.held_back, compare_methods=task == "random")
    if task == "random":
        release, written = folder / "release", folder / "release.csv"
        with TemporaryDirectory() as temporary:
            code = check_out(RELEASE, Path(temporary))
            _call(code, [*run, "--out", release], log)
            _call(code, ["predict", release, "--table", held_back, "--out", written], log)
        result["release"] = score_release(release, pd.read_csv(written), division.held_back)
    return result | {"settings": options.set, "reading": options.answer}


def _call(code: Path, arguments: list[Any], log: Path) -> None:
    """Run the command line of the version in `code`."""
    with log.open("a") as output:
        subprocess.run(
            [sys.executable, "run_study.py", *map(str, arguments)],
            cwd=code,
            env=environment_for(code),
            stdout=output,
            stderr=subprocess.STDOUT,
            check=True,
        )


if __name__ == "__main__":
    main()
