"""Turns a study's description into a checked plan, without writing to its folder."""

import re
import time
import uuid
from collections.abc import Mapping, Sequence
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
from study.planning.added_seeds import extended_datasets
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
    """A study that has passed every check. Nothing has been written to its folder yet.

    Attributes:
        folder: The study folder, as it was before this run.
        manifest: The plan that the folder is about to get.
        loads: Each arm's work for the seeds that are due. Under `seeds=auto` or a budget, more
            seeds may follow.
        rounds: Decides which seeds are due.
        budget: The time limit, if the study has one.
    """

    folder: StudyFolder
    manifest: Manifest
    loads: list[Workload]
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
        source: A shipped study's name, a study file or folder, or a dict of settings.
        overrides: Settings that replace those of `source`.
        out: The study folder, if not the default.
        data_dir: The folder for downloaded datasets, if not that of the study's last run.
        redo: The methods to train again, although the folder has their results.
        started: When a budget's time began to count, by `time.monotonic`. The default is now.

    Raises:
        InputError: If the settings, the data or a user's code are at fault.
    """
    started = time.monotonic() if started is None else started
    config = load_config(source, overrides)
    study = config.study
    check(study)
    folder = open_folder(study, source, out)
    previous = folder.previous
    if not data_dir and previous and previous.data_dir and Path(previous.data_dir).is_dir():
        data_dir = previous.data_dir
    # A user's datamodule may hang. A download or a scan of images shows a bar of its own.
    with output.waiting("Loading the data", spinner=False):
        datasets = load_datasets(study, data_directory(data_dir))
    info = {name: dataset.info for name, dataset in datasets.items()}
    wanted = variants(study, datasets, AUTO_SEEDS)
    _refuse_unsuited(unsuited(study, datasets), source, overrides, has_variants=bool(wanted))
    redone = _redo_counts(folder, wanted, redo)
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
    # This comes before the rounds, which must judge by the same intervals as the report.
    extended = extended_datasets(folder, manifest.with_arms([each.arm for each in first_plan]))
    manifest = manifest.model_copy(update={"extended": extended})
    rounds = Rounds(first_plan, manifest, folder, most_seeds, plan_up_to)
    loads = workloads(rounds.arms(), folder)
    manifest = manifest.with_arms([load.planned.arm for load in loads])
    # Later rounds count too, since a refusal has to come before anything is trained.
    all_rounds = workloads(rounds.longest_plan(), folder) if rounds.open else loads
    for load in all_rounds:
        if "heldout" in load.rules:
            config.refuse_removed_rule(load.planned.arm)
    announce(manifest, folder, loads, notes | _inspect_user_code(loads))
    if rounds.seeds_unplanned:
        output.say(f"If the budget allows, {rounds.seeds_unplanned:,} further seeds follow those.")
    budget = TimeBudget(study.budget, started, rounds, folder) if study.budget else None
    return Prepared(folder, manifest, loads, rounds, budget)


def open_folder(study: Study, source: Source, out: str | Path | None) -> StudyFolder:
    """Return the study's folder. Raise an InputError if it holds another study."""
    default = Path("runs", re.sub(r"[^\w.-]+", "-", study.name).strip(".-") or "study")
    folder = StudyFolder(out or study_folder(source) or default)
    if folder.previous and folder.previous.name != study.name:
        raise InputError(
            f"{folder.path} holds the study '{folder.previous.name}', not '{study.name}'. Choose "
            f"another --out, or go on with that study:\n  {output.command('run', folder.path)}"
        )
    return folder


def _refuse_unsuited(
    reasons: Mapping[str, str], source: Source, overrides: Sequence[Override], has_variants: bool
) -> None:
    """Raise an InputError for a method or a shift that the user chose, but that suits no dataset.

    A shipped or stored study may be given other datasets. It then runs without the methods and
    shifts that do not suit them, as long as something is left to run.
    """
    is_shipped = isinstance(source, str) and source in shipped_studies()
    is_inherited = is_shipped or study_folder(source)
    typed_keys = {item.partition("=")[0].strip() for item in overrides if isinstance(item, str)}
    for key, reason in reasons.items():
        if key in typed_keys or not (is_inherited and has_variants):
            raise InputError(reason)


def _seeds_within_reach(previous: Manifest | None) -> int:
    """Return how many seeds to plan at first under a budget, which may reach only a few of them.

    Planning takes time, since each seed chooses its own likelihood.
    """
    stored = [len(arm.runs) for arm in previous.arms] if previous else []
    return max(stored, default=0) + len(AUTO_SEEDS)


def _redo_counts(
    folder: StudyFolder, wanted: Sequence[Variant], redo: Sequence[str]
) -> dict[str, int]:
    """Return how often `--redo` has named each method, this time included."""
    previous = folder.previous
    redone = dict(previous.redone) if previous else {}
    methods = dict.fromkeys(_without_step(variant.method) for variant in wanted)
    for method in map(_without_step, redo):
        if method not in methods:
            raise unknown("method of this study", method, methods)
        arms = (
            [arm for arm in previous.arms if _without_step(arm.method) == method]
            if previous
            else []
        )
        # After an interruption, the same command goes on with its redo and starts no other.
        if method not in redone or all(folder.run(arm, seed) for arm in arms for seed in arm.runs):
            redone[method] = redone.get(method, 0) + 1
    return redone


def _without_step(method: str) -> str:
    """Return a method's name without its post-hoc step, which has no fits to train again."""
    return split_name(short_name(method))[0]


def _inspect_user_code(loads: Sequence[Workload]) -> dict[str, list[str]]:
    """Try each user's or pretrained network that is about to train, and return notes on it."""
    notes: dict[str, list[str]] = {}
    tried = set()
    for load in loads:
        arm, setup = load.planned.arm, load.planned.setup
        code, settings = setup.network.code, setup.network.settings
        is_built_in = not (code.model or code.method or code.pretrained)
        if is_built_in or setup.network.estimator or not load.steps:
            continue
        build_settings = repr((settings.model, settings.convert, settings.images))
        network = arm.dataset, arm.model, code, build_settings
        if network in tried:
            continue
        tried.add(network)
        from study.planning.inspection import inspect  # It loads torch.

        with output.waiting(f"Trying out {arm.model} on {arm.dataset}"):
            found = inspect(setup)
        if found:
            notes.setdefault(f"{arm.model} on {arm.dataset}", found)
    return notes
