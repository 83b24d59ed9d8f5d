"""Runs a part of the regret benchmark, or prints its tables. docs/regret.md describes it."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks.paths import REGRET_RESULTS
from benchmarks.regret import results
from benchmarks.regret.table import tables
from benchmarks.regret.tasks import HELDOUT, METHODS, TASKS, Contender
from datamodules.core.downloads import data_directory
from datamodules.core.errors import InputError
from study.core.records import INFERENCES, Inference

TITLES = {"mc": "under sampling", "mean": "with dropout off, after temperature scaling"}
GROUPS = {
    "development": [name for name, task in TASKS.items() if task.is_development],
    "held-out": [name for name, task in TASKS.items() if not task.is_development],
    "all": list(TASKS),
}


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.regret", description=__doc__)
    add = parser.add_argument
    add("command", choices=["run", "table"])
    add("--tasks", nargs="+", choices=[*GROUPS, *TASKS], default=["development"])
    add("--methods", nargs="+", choices=METHODS, default=METHODS, help="`fixed` is the grid.")
    add("--rates", nargs="+", type=float, help="Only these fixed rates, or these starts.")
    add("--seeds", nargs="+", type=int, help="Only these of each task's seeds.")
    add("--inference", nargs="+", choices=INFERENCES, default=INFERENCES)
    add("--redo", action="store_true", help="Train anew, as after a change to a method's code.")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="Change the studies' settings.")
    add("--out", type=Path, default=Path("runs/regret"), help="Where the study folders go.")
    add("--results", type=Path, default=REGRET_RESULTS, help="Where each task's CSV file is.")
    add("--data-dir", type=Path)
    options = parser.parse_args(arguments)
    names = (name for given in options.tasks for name in GROUPS.get(given, [given]))
    options.tasks = list(dict.fromkeys(names))
    if options.set and options.results.resolve() == REGRET_RESULTS.resolve():
        parser.error("--set changes the tasks, so it needs --results with a folder of your own.")
    if options.set and "cora" in options.tasks:
        parser.error("cora is no study, so --set cannot reach it. Name the other tasks.")
    return options


def trainer_for(name: str, options: argparse.Namespace) -> results.Train:
    """Return the function that trains this task's contenders."""
    # The imports are late, since printing the tables needs no torch.
    data_dir = data_directory(options.data_dir).absolute()
    if TASKS[name].study is None:
        from benchmarks.regret.cora import Cora
        from benchmarks.regret.gcn import read_cora

        return Cora(read_cora(data_dir)).train
    from benchmarks.regret.studies import Studies

    folder = options.out.absolute() / name
    return Studies(TASKS[name], data_dir, folder, options.set, options.redo).train


def chosen_parts(name: str, options: argparse.Namespace) -> list[tuple[Contender, Inference]]:
    return [
        (contender, inference)
        for inference in options.inference
        for contender in TASKS[name].contenders(inference)
        if contender.method in options.methods
        and (options.rates is None or contender.p in options.rates)
    ]


def run(name: str, options: argparse.Namespace) -> None:
    """Train the chosen part of one task, and merge each contender's rows once it has finished."""
    task, path = TASKS[name], options.results / f"{name}.csv"
    seeds = [seed for seed in task.seeds if options.seeds is None or seed in options.seeds]
    parts = chosen_parts(name, options)
    if not (seeds and parts):
        print(f"{name} has no run with these methods, rates and seeds.")
        return
    train = trainer_for(name, options)
    for contender, inference in parts:
        # Cora has no study folder, so its baselines resume from the results. No key would show
        # that the held-out rule has changed, so that always trains.
        may_resume = task.study is None and contender.method != HELDOUT and not options.redo
        done = results.seeds_done(path, contender, inference) if may_resume else set()
        if missing := [seed for seed in seeds if seed not in done]:
            print(f"{name}: {contender}, for {inference} inference", flush=True)
            results.merge(path, list(results.measure(train, contender, inference, missing)))


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    if options.command == "run":
        for name in options.tasks:
            run(name, options)
    rows = {name: results.read(options.results / f"{name}.csv") for name in options.tasks}
    for inference in options.inference:
        if texts := tables(rows, TASKS, inference):
            heading = f"Regret in nats {TITLES[inference]}. A star marks a development task."
            print(heading, *texts, sep="\n\n", end="\n\n")
        else:
            print(f"No task has its whole grid {TITLES[inference]}.")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(str(error)) from error
