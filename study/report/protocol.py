"""The sentences that describe each dataset, its split and its training budget."""

from collections.abc import Mapping
from typing import Any

from datamodules.core.descriptions import DatasetInfo
from datamodules.core.names import counted
from study.analysis.problem import Problem
from study.analysis.selection import Selection
from study.methods import split_name
from study.store.runs import BASE, Arm


def introduction(problem: Problem) -> str:
    """Return a sentence on the dataset's task, its network and its size."""
    info, network = problem.info, problem.selection.label(problem.model)
    if info.task == "control":
        return f"An agent learns a model of its environment, with the network {network}."
    task = info.task.capitalize()
    if info.task == "language":
        task = "Language modelling"
    elif info.classes:
        task += f" into {len(info.classes):,} classes"
    if info.layout == "rows":
        task += f" from {counted(info.inputs, 'input')} after encoding"
    limits = (arm.settings.get("train.rows") for arm in problem.base_arms)
    rows = next(filter(None, limits), info.train_rows)
    read = _validation_rows_read(problem)
    sentence = (
        f"{task}, with the network {network}. Each seed trains on {rows:,} examples, validates on "
        f"{read:,} and tests on {info.test_rows:,}."
    )
    if spare := info.validation_rows - read:
        sentence += (
            f" Another {spare:,} validation examples are held in reserve, such as for calibrating "
            "prediction intervals."
        )
    return sentence


def _validation_rows_read(problem: Problem) -> int:
    """Return how many of the validation examples the networks are validated on."""
    for arm in problem.base_arms:
        if "train.steps" in arm.settings:
            available = problem.info.validation_rows - _calibration_rows(problem.info, arm.settings)
            return min(available, int(arm.settings["validation.rows"]))
    return problem.info.validation_rows


def _calibration_rows(info: DatasetInfo, settings: Mapping[str, Any]) -> int:
    """Return how many validation examples are set aside for conformal prediction."""
    return min(int(settings.get("validation.calibration", 0)), info.validation_rows // 2)


def protocol(selection: Selection) -> list[str]:
    """Return a few sentences for each dataset on how it was split and trained."""
    base = [arm for arm in selection.manifest.arms if arm.condition == BASE]
    # A network's arm is preferred, since only it has a budget to describe.
    arms = {arm.dataset: arm for arm in sorted(base, key=lambda a: "train.steps" in a.settings)}
    notes = selection.manifest.notes
    conformal = any("conformal" in (split_name(arm.method)[1] or "") for arm in base)
    paragraphs = []
    for name, info in selection.manifest.datasets.items():
        opening = f"{selection.label(name)}: {_protocol(info, arms[name], conformal)}"
        paragraphs.append(" ".join([opening, *notes.get(name, ())]))
    return paragraphs


def _protocol(info: DatasetInfo, arm: Arm, conformal: bool) -> str:
    settings = arm.settings
    if info.task == "control" and "agent.episodes" in settings:
        return (
            f"one random episode, then {settings['agent.episodes']} planned ones, with a new model "
            f"before each, from {settings.get('agent.transitions') or 'all'} transitions of each "
            "earlier one. The return is the mean of the later half; the other metrics are the last "
            "model's, on the last episode."
        )
    sizes = (
        f"{settings.get('train.rows') or info.train_rows:,} training, {info.validation_rows:,} "
        f"validation and {info.test_rows:,} test examples"
    )
    sizes += _budget(info, settings, conformal) if "train.steps" in settings else "."
    if info.fixed_split:
        return f"{sizes} All seeds share one split, so errors leave out the test set's own noise."
    if info.published_splits is None:
        return f"{sizes} Each seed draws its own split."
    if max(arm.runs) < info.published_splits:
        return f"{sizes} Seed i is the published split i."
    return (
        f"{sizes} Seeds below {info.published_splits} are the published splits; the others "
        "continue their generator and are not published ones."
    )


def _budget(info: DatasetInfo, settings: Mapping[str, Any], conformal: bool) -> str:
    budget = f"; {settings['train.steps']:,} steps of {settings['train.batch_size']} examples."
    if settings.get("likelihood") == "recentred-gaussian":
        budget += " The noise is Gaussian, with its mean and interval corrected for skew."
    set_aside = _calibration_rows(info, settings)
    read = min(info.validation_rows - set_aside, settings["validation.rows"])
    if read < info.validation_rows:
        budget += f" All networks use the same {read:,} of the validation examples"
        budget += f", and conformal steps {set_aside:,} others." if conformal and set_aside else "."
    return budget
