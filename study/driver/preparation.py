"""From a study's description to a checked plan. Nothing is written to its folder yet."""

import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from datamodules.core.downloads import data_directory
from datamodules.core.errors import InputError, unknown
from datamodules.core.user_code import short_name
from study.config.keys import flatten
from study.config.loading import Override, Source, load_study, study_folder
from study.config.schema import Study
from study.driver import console
from study.execution.conditions import Variant, check, variants
from study.execution.plan import load_datasets, plan
from study.execution.workload import Workload, workloads
from study.store.folder import StudyFolder
from study.store.runs import Manifest


@dataclass(frozen=True)
class Prepared:
    """A study that has passed every check. Nothing has been written to its folder yet."""

    folder: StudyFolder
    manifest: Manifest
    loads: list[Workload]

    @property
    def to_train(self) -> list[Workload]:
        return [load for load in self.loads if load.to_train]


def prepare(
    source: Source,
    overrides: Sequence[Override] = (),
    out: str | Path | None = None,
    data_dir: str | Path | None = None,
    redo: Sequence[str] = (),
) -> Prepared:
    study = load_study(source, overrides)
    check(study)
    folder = _open_folder(study, source, out)
    previous = folder.previous
    if not data_dir and previous and previous.data_dir and Path(previous.data_dir).is_dir():
        data_dir = previous.data_dir
    datasets = load_datasets(study, data_directory(data_dir))
    info = {name: dataset.info for name, dataset in datasets.items()}
    wanted = variants(study, info)
    redone = _redone(folder, wanted, redo)
    planned = plan(wanted, datasets, redone)
    loads = workloads(planned, folder)
    notes = {name: list(dataset.notes) for name, dataset in datasets.items() if dataset.notes}
    manifest = Manifest(
        id=(previous and previous.id) or uuid.uuid4().hex,
        name=study.name,
        config=flatten(study),
        datasets={own.arm.dataset: info[own.arm.dataset] for own in planned},
        arms=[own.arm for own in planned],
        redone=redone,
        data_dir=str(data_directory(data_dir).resolve()) if data_dir else None,
        notes=notes,
    )
    console.announce(manifest, folder, loads, notes | _inspect_own_code(loads))
    return Prepared(folder, manifest, loads)


def _open_folder(study: Study, source: Source, out: str | Path | None) -> StudyFolder:
    default = Path("runs", re.sub(r"[^\w.-]+", "-", study.name).strip(".-") or "study")
    folder = StudyFolder(out or study_folder(source) or default)
    if folder.previous and folder.previous.name != study.name:
        raise InputError(
            f"{folder.path} holds the study '{folder.previous.name}', not '{study.name}'. Choose "
            f"another --out, or go on with that study: {console.command('run', folder.path)}"
        )
    return folder


def _redone(folder: StudyFolder, wanted: Sequence[Variant], redo: Sequence[str]) -> dict[str, int]:
    previous = folder.previous
    redone = dict(previous.redone) if previous else {}
    methods = dict.fromkeys(short_name(variant.method) for variant in wanted)
    for method in map(short_name, redo):
        if method not in methods:
            raise unknown("method of this study", method, methods)
        arms = [arm for arm in previous.arms if arm.method == method] if previous else []
        # After an interruption, the same command goes on with its redo and starts no other.
        if method not in redone or all(folder.run(arm, seed) for arm in arms for seed in arm.runs):
            redone[method] = redone.get(method, 0) + 1
    return redone


def _inspect_own_code(loads: Sequence[Workload]) -> dict[str, list[str]]:
    notes: dict[str, list[str]] = {}
    seen = set()
    for arm, setup in ((own.planned.arm, own.planned.setup) for own in loads if own.to_train):
        own, settings = setup.own, setup.settings
        shape = (
            arm.dataset,
            arm.model,
            own,
            repr((settings.model, settings.convert, settings.images)),
        )
        if (own.model or own.method) and shape not in seen:
            from study.training.inspection import inspect

            seen.add(shape)
            if found := inspect(setup):
                notes.setdefault(f"{arm.model} on {arm.dataset}", found)
    return notes
