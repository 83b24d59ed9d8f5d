"""What a run says before it trains: how the data was read, what changed, and the plan."""

from collections.abc import Mapping, Sequence

from datamodules.core.names import counted, named
from study.config.keys import as_typed
from study.console.output import in_words, say, say_table
from study.scheduling.workload import Workload
from study.store.folder import StudyFolder
from study.store.runs import BASE, Manifest


def announce(
    manifest: Manifest,
    folder: StudyFolder,
    loads: Sequence[Workload],
    notes: Mapping[str, Sequence[str]],
) -> None:
    """Print what is about to train, and what has changed since the folder's last run."""
    for problem, sentences in notes.items():
        say(f"{problem}:", bold=True)
        for sentence in sentences:
            say(sentence, first="- ")
    reused = sum(load.reused for load in loads)
    to_train = sum(load.to_train for load in loads)
    runs = sum(len(arm.runs) for arm in (*manifest.arms, *manifest.gap_arms))
    say(f"Runs in {folder.path}: {runs:,}. A run is one method on one seed.")
    say(
        f"Trainings, of which each search trial is one: {reused:,} to reuse, {to_train:,} to train."
    )
    if folder.previous:
        _show_changes(folder.previous, manifest)
    if superseded := folder.superseded_by(manifest):
        datasets = named(list(dict.fromkeys(run.arm.dataset for run in superseded)))
        say(
            f"Runs of an earlier release that this plan no longer uses: {len(superseded):,}, on "
            f"{datasets}. Their results and models stay in the study folder {folder.snapshot}."
        )
    _show_damage(folder)


def _show_changes(previous: Manifest, manifest: Manifest) -> None:
    for key, value in manifest.config.items():
        before = previous.config.get(key, value)
        if before != value:
            say(f"Changed {key}: {as_typed(before)} -> {as_typed(value)}")
    for name, info in manifest.datasets.items():
        known = previous.datasets.get(name)
        if known and previous.comparable(known.digest) != manifest.comparable(info.digest):
            is_upgrade = previous.format < manifest.format
            how = ", or how it is read and split" if is_upgrade else ""
            say(f"Changed the data of {name}{how}.")


def _show_damage(folder: StudyFolder) -> None:
    for path in folder.damaged:
        if path.parent == folder.path:  # It is study.json, and not a file of records.
            say(f"Cannot read {path}. It is written anew.")
        else:
            say(f"Cannot read {path}. What it held counts as missing; the file can be deleted.")
    for path in folder.weights.damaged:
        say(f"{path} is damaged, so it is not used. Weights without another copy train again.")


def show_plan(loads: Sequence[Workload]) -> None:
    """Print each arm's seeds, steps and batch size, and its trainings to reuse and to do."""
    rows: list[list[str]] = []
    headings, problem = [], None
    titles = ["Condition", "Seeds", "Steps", "Batch", "Reuse", "Train"]
    for load in loads:
        arm = load.planned.arm
        if problem != (arm.dataset, arm.model):
            problem = arm.dataset, arm.model
            rows += [[""] * (1 + len(titles)), [" ".join(problem), *titles]]
            headings.append(len(rows) - 1)
        condition = arm.shift or ("" if arm.condition == BASE else arm.condition)
        steps = arm.settings.get("train.steps", 0)
        batch_size = arm.settings.get("train.batch_size", 0)
        numbers = len(arm.runs), steps, batch_size, load.reused, load.to_train
        rows.append([f"  {arm.method}", condition, *(f"{number:,}" for number in numbers)])
    say_table(rows, text_columns=(0, 1), bold_rows=headings)


def show_forecast(seconds: float, workers: int) -> None:
    """Print the estimated time of a plan."""
    say(
        f"\nEstimated time: about {in_words(seconds)} with {counted(workers, 'worker')}, from a "
        "few timed steps. Pruning may shorten it."
    )
