"""The runs of one or more folders, joined and selected, as tidy tables."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import pandas as pd

from datamodules.core.errors import InputError, unknown
from study.analysis.labels import condition_label, method_label
from study.analysis.options import Options
from study.config.keys import as_typed
from study.identity import MACHINE_KEYS
from study.methods import CHANCE, NO_DROPOUT, SLOWER
from study.store.configs import implied_settings
from study.store.folder import StudyFolder
from study.store.runs import BASE, Arm, Cell, Manifest, Run
from study.store.tables import ARM, StudyTables

# The size of a stack changes the times, which are labelled, and otherwise only the rounding.
_MAY_DIFFER = (*MACHINE_KEYS, "train.stack", "shift")
_HOW_IT_RAN = re.compile(r", (\d+ threads?|bfloat16|TF32|cuDNN autotuning)(?=[,)])")


class Selection(StudyTables):
    """The runs of one or more study folders, as tables of the datasets and methods to show.

    Raises:
        InputError: If the folders conflict, or the options name something that they lack.
    """

    def __init__(self, folders: Sequence[StudyFolder], options: Options | None = None) -> None:
        self.options = options or Options()
        self._folders = folders
        self.sources = [folder.manifest for folder in folders]
        """Each folder's own manifest. `manifest` joins them, and has only the selected arms."""
        _refuse_conflicts(folders)
        arms = self._selected(_joined_arms(arm for source in self.sources for arm in source.arms))
        all_gap_arms = _joined_arms(arm for source in self.sources for arm in source.gap_arms)
        by_series = {arm.series: arm for arm in all_gap_arms}
        base_series = [arm.series for arm in arms if arm.condition == BASE]
        gap_arms = [by_series[series] for series in base_series if series in by_series]
        datasets = {name: info for source in self.sources for name, info in source.datasets.items()}
        manifest = Manifest(
            name=" + ".join(dict.fromkeys(source.name for source in self.sources)),
            config={},
            datasets={arm.dataset: datasets[arm.dataset] for arm in arms},
            arms=arms,
            gap_arms=gap_arms,
            redone={},
            data_dir=None,
            feature_seconds={
                k: v for source in self.sources for k, v in source.feature_seconds.items()
            },
            notes={k: v for source in self.sources for k, v in source.notes.items()},
            auto_seeds=[name for source in self.sources for name in source.auto_seeds],
            extended=[name for source in self.sources for name in source.extended],
        )
        super().__init__(
            manifest, _joined_runs(folders, arms), _joined_runs(folders, gap_arms, gaps=True)
        )

    @cached_property
    def with_controls(self) -> "Selection":
        """The selection with any control that the answers need and the options hide."""
        present = {arm.method for manifest in self.sources for arm in manifest.arms}
        controls = [method for method in (CHANCE, NO_DROPOUT, SLOWER) if method in present]
        hidden = [method for method in controls if method not in self.methods]
        if not (hidden and self.options.methods):
            return self
        methods = list(dict.fromkeys([*self.options.methods, *hidden]))
        return Selection(self._folders, self.options.model_copy(update={"methods": methods}))

    @cached_property
    def unfiltered(self) -> "Selection":
        """The selection of these folders under the default options."""
        return self if self.options == Options() else Selection(self._folders)

    def label(self, name: str) -> str:
        """Return the user's label for a dataset, model or method, or else its config name."""
        return self.options.labels.get(name, name)

    def method_label(self, method: str, condition: str = BASE) -> str:
        """Return what readers see for a method, with any swept condition."""
        label = method_label(method, self.options.labels)
        return label if condition == BASE else f"{label}, {condition_label(condition)}"

    @cached_property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(arm.method for arm in self.manifest.arms))

    @cached_property
    def judged(self) -> pd.DataFrame:
        """One row of results per run, under the inference that the study optimises."""
        chosen = [(*arm.series, arm.condition, arm.inference) for arm in self.manifest.arms]
        keys = pd.MultiIndex.from_frame(self.results[[*ARM, "inference"]])
        return self.results[keys.isin(chosen)]

    @cached_property
    def devices(self) -> list[str]:
        """The kinds of hardware behind the times."""
        described = {fit.device for run in self.runs for fit in run.fits}
        return sorted(set(map(hardware, described)) - {""})

    def _selected(self, arms: list[Arm]) -> list[Arm]:
        datasets = list(dict.fromkeys(arm.dataset for arm in arms))
        models = list(dict.fromkeys(arm.model for arm in arms))
        methods = list(dict.fromkeys(arm.method for arm in arms))
        for kind, wanted, present in (
            ("dataset", self.options.datasets or (), datasets),
            ("method", self.options.methods or (), methods),
            ("name to label", self.options.labels, datasets + models + methods),
        ):
            if unknown_names := [name for name in wanted if name not in present]:
                raise unknown(kind, unknown_names[0], present)
        datasets, methods = self.options.datasets or datasets, self.options.methods or methods
        chosen = [arm for arm in arms if arm.dataset in datasets and arm.method in methods]
        if not chosen:
            raise InputError("None of those methods was run on those datasets.")

        def place(arm: Arm) -> tuple[int, int, int]:
            return datasets.index(arm.dataset), models.index(arm.model), methods.index(arm.method)

        return sorted(chosen, key=place)


def hardware(device: str) -> str:
    """Return a training's device without its precision, threads and tuning."""
    return _HOW_IT_RAN.sub("", device)


def _joined_arms(arms: Iterable[Arm]) -> list[Arm]:
    joined: dict[object, Arm] = {}
    for arm in arms:
        first = joined.get((arm.series, arm.condition), arm)
        joined[arm.series, arm.condition] = first.model_copy(update={"runs": first.runs | arm.runs})
    return list(joined.values())


def _joined_runs(folders: Sequence[StudyFolder], arms: list[Arm], gaps: bool = False) -> list[Run]:
    """Return the arms' finished runs. One may be in two folders, if its results agree."""

    def agree(one: Run, other: Run) -> bool:
        """Compare only the metrics that both have, since one may have gained newer ones."""
        if one.scores.keys() != other.scores.keys():
            return False
        for inference, scores in one.scores.items():
            ours, theirs = scores.metrics, other.scores[inference].metrics
            if ours | theirs != theirs | ours:
                return False
        return True

    runs: dict[Cell, Run] = {}
    origins: dict[Cell, StudyFolder] = {}
    for folder in folders:
        for run in folder.finished_runs(gaps):
            first, origin = runs.setdefault(run.cell, run), origins.setdefault(run.cell, folder)
            if first is not run and not agree(first, run):
                raise _conflict(origin, folder, f"they hold different results for {run.label}")
    cells = (arm.cell(seed) for arm in arms for seed in arm.runs)
    return [runs[cell] for cell in cells if cell in runs]


def _refuse_conflicts(folders: Sequence[StudyFolder]) -> None:
    """Raise an error if two folders differ in a dataset or in a setting that they share."""
    seen: dict[object, tuple[object, StudyFolder]] = {}
    for folder in folders:
        manifest = folder.manifest
        for name, info in manifest.datasets.items():
            digest, origin = seen.setdefault(name, (info.digest, folder))
            if origin.manifest.comparable(digest) != manifest.comparable(info.digest):
                raise _conflict(origin, folder, f"their data for {name} differs")
        for arm in manifest.arms:
            for key, value in (implied_settings(arm, manifest.config) | arm.settings).items():
                place = arm.dataset, arm.model, arm.condition, key
                first, origin = seen.setdefault(place, (value, folder))
                differs = origin.manifest.comparable(first) != manifest.comparable(value)
                if differs and key not in _MAY_DIFFER:
                    values = f"{as_typed(first)} in one and {as_typed(value)} in the other"
                    raise _conflict(origin, folder, f"on {arm.dataset}, {key} is {values}")


def _conflict(first: StudyFolder, second: StudyFolder, cause: str) -> InputError:
    return InputError(f"Cannot join {first.path} and {second.path}: {cause}.")
