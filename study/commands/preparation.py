"""Turns a study's description into a checked plan, without writing to its folder."""

import re
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from datamodules.core.downloads import data_directory
from datamodules.core.errors import InputError, unknown
from datamodules.core.user_code import short_name
from study.config.loading import Override, Source, shipped_studies, study_folder
from study.config.schema import Study
from study.config.user_files import relative_to_study
from study.console import output
from study.console.plan import announce
from study.methods import split_name
from study.planning.conditions import Variant, check, unsuited, variants
from study.planning.plan import PlannedArm, Planner, load_datasets, plan
from study.scheduling.rounds import AUTO_SEEDS, Rounds
from study.scheduling.time_budget import TimeBudget
from study.scheduling.workload import Workload, workloads
from study.store.configs import load_config
from study.store.earlier_keys import FolderKeys
from study.store.folder import StudyFolder
from study.store.runs import Manifest


@dataclass(frozen=True)
class Prepared:
    """A study that has passed every check. Nothing has been written to its folder yet."""

    folder: StudyFolder
    manifest: Manifest
    loads: list[Workload]
    """The work for the seeds that are due. Under `seeds=auto` or a budget, more may follow."""
    rounds: Rounds
    budget: TimeBudget | None

    @property
    def unfinished(self) -> list[Workload]:
        """The arms that still have fits or evaluations to run, or may get some in a later round."""
        return [load for load in self.loads if load.work or self.rounds.may_go_on(load.planned)]


def prepare(
    source: Source,
    overrides: Sequence[Override] = (),
    out: str | Path | None = None,
    data_dir: str | Path | None = None,
    redo: Sequence[str] = (),
    started: float | None = None,
) -> Prepared:
    """Read the config and the data, check them, and work out what the folder still lacks.

    Args:
        source: A shipped study's name, a study file or folder, or a config.
        redo: The methods to train again, although the folder has their results.
        started: When the time of a budget began to count, by `time.monotonic`. By default, now.
    """
    started = time.monotonic() if started is None else started
    config = load_config(source, overrides)
    study = config.study
    check(study)
    folder = open_folder(study, source, out)
    previous = folder.previous
    if not data_dir and previous and previous.data_dir and Path(previous.data_dir).is_dir():
        data_dir = previous.data_dir
    datasets = load_datasets(study, data_directory(data_dir))
    info = {name: dataset.info for name, dataset in datasets.items()}
    wanted = variants(study, datasets, AUTO_SEEDS)
    # A shipped study may be given other datasets, and then goes without what does not suit them.
    inherited = study_folder(source) or (isinstance(source, str) and source in shipped_studies())
    typed = {item.partition("=")[0].strip() for item in overrides if isinstance(item, str)}
    for key, reason in unsuited(study, datasets).items():
        if key in typed or not (inherited and wanted):
            raise InputError(reason)
    redone = _redone(folder, wanted, redo)
    keys = FolderKeys(folder, config)
    planner = Planner(wanted, redone)

    def plan_up_to(count: int) -> list[PlannedArm]:
        first_seeds = [variant._replace(seeds=variant.seeds[:count]) for variant in wanted]
        return plan(first_seeds, datasets, planner, keys)

    most_seeds = max((len(variant.seeds) for variant in wanted), default=0)
    with output.waiting("Planning the study"):  # It runs a user's network, which may hang.
        first_plan = plan_up_to(_seeds_within_reach(previous) if study.budget else most_seeds)
    notes = {name: list(dataset.notes) for name, dataset in datasets.items() if dataset.notes}
    manifest = Manifest(
        id=(previous and previous.id) or uuid.uuid4().hex,
        name=study.name,
        config=relative_to_study(config.to_store(), folder.path),
        datasets={each.arm.dataset: info[each.arm.dataset] for each in first_plan},
        arms=[],
        auto_seeds=list(dict.fromkeys(each.dataset for each in wanted if each.auto_seeds)),
        redone=redone,
        data_dir=str(data_directory(data_dir).resolve()) if data_dir else None,
        notes=notes,
        earlier_digests=keys.earlier_digests,
    )
    # Before the rounds, which have to judge by the same intervals as the report.
    extended = folder.extended_by(manifest.with_arms([each.arm for each in first_plan]))
    manifest = manifest.model_copy(update={"extended": extended})
    rounds = Rounds(first_plan, manifest, folder, most_seeds, plan_up_to)
    loads = workloads(rounds.arms(), folder)
    manifest = manifest.with_arms([load.planned.arm for load in loads])
    # Later rounds count too, since a refusal has to come before anything is trained.
    for load in workloads(rounds.longest_plan(), folder) if rounds.open else loads:
        if "heldout" in load.rules:
            config.refuse_removed_rule(load.planned.arm)
    announce(manifest, folder, loads, notes | _inspect_user_code(loads))
    if rounds.seeds_unplanned:
        output.say(f"If the budget allows, {rounds.seeds_unplanned:,} further seeds follow those.")
    budget = TimeBudget(study.budget, started, rounds, folder) if study.budget else None
    return Prepared(folder, manifest, loads, rounds, budget)


def open_folder(study: Study, source: Source, out: str | Path | None) -> StudyFolder:
    """Return the folder that the study is to use, unless that holds something else."""
    default = Path("runs", re.sub(r"[^\w.-]+", "-", study.name).strip(".-") or "study")
    folder = StudyFolder(out or study_folder(source) or default)
    if folder.previous and folder.previous.name != study.name:
        raise InputError(
            f"{folder.path} holds the study '{folder.previous.name}', not '{study.name}'. Choose "
            f"another --out, or go on with that study:\n  {output.command('run', folder.path)}"
        )
    return folder


def _seeds_within_reach(previous: Manifest | None) -> int:
    """Return how many seeds to plan at first under a budget, which may reach only a few of them.

    Planning takes time, since each seed chooses its own likelihood.
    """
    stored = [len(arm.runs) for arm in previous.arms] if previous else []
    return max(stored, default=0) + len(AUTO_SEEDS)


def _redone(folder: StudyFolder, wanted: Sequence[Variant], redo: Sequence[str]) -> dict[str, int]:
    previous = folder.previous
    redone = dict(previous.redone) if previous else {}
    methods = dict.fromkeys(_base(variant.method) for variant in wanted)
    for method in map(_base, redo):
        if method not in methods:
            raise unknown("method of this study", method, methods)
        arms = [arm for arm in previous.arms if _base(arm.method) == method] if previous else []
        # After an interruption, the same command goes on with its redo and starts no other.
        if method not in redone or all(folder.run(arm, seed) for arm in arms for seed in arm.runs):
            redone[method] = redone.get(method, 0) + 1
    return redone


def _base(method: str) -> str:
    """Return a method's name without its post-hoc step, which has no fits to train again."""
    return split_name(short_name(method))[0]


def _inspect_user_code(loads: Sequence[Workload]) -> dict[str, list[str]]:
    notes: dict[str, list[str]] = {}
    seen = set()
    for arm, setup in ((load.planned.arm, load.planned.setup) for load in loads if load.steps):
        code, settings = setup.network.code, setup.network.settings
        if setup.network.estimator:
            continue
        shape = arm.dataset, code, repr((settings.model, settings.convert, settings.images))
        if (code.model or code.method or code.pretrained) and (arm.model, shape) not in seen:
            from study.planning.inspection import inspect

            seen.add((arm.model, shape))
            with output.waiting(f"Trying out {arm.model} on {arm.dataset}"):
                found = inspect(setup)
            if found:
                notes.setdefault(f"{arm.model} on {arm.dataset}", found)
    return notes
