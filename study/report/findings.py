"""Diagnostics and caveats, in plain words."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from datamodules.core.descriptions import DatasetInfo
from study.analysis.problem import Problem, problems
from study.analysis.selection import Selection
from study.methods import split_name
from study.report.numbers import counted, rate_range
from study.store.diagnostics import DIAGNOSTICS
from study.store.runs import BASE, Arm, Run


class Finding(NamedTuple):
    summary: str
    advice: str


def findings(selection: Selection) -> list[Finding]:
    """What went wrong in any run, and what showed in at least half of a method's base runs."""
    results = selection.results.query("inference == 'mc'")
    base = results[results.condition == BASE]
    found = []
    for name, (finding, advice) in DIAGNOSTICS.items():
        flagged = base.assign(flag=[name in names.split(";") for names in base.diagnostics])
        counts = flagged.groupby(["method", "dataset"], sort=False).flag.agg(["sum", "size"])
        often = counts[2 * counts["sum"] >= counts["size"]].reset_index()
        places = [
            f'"{selection.method_label(str(method))}" on '
            + ", ".join(_place(selection, name, *row) for row in rows.to_numpy())
            for method, rows in often.groupby("method", sort=False)
        ]
        if places:
            summary = f"{finding[0].upper()}{finding[1:]}: {'; '.join(places)}."
            found.append(Finding(summary, advice))
    diverged = (run for run in selection.runs if run.status == "diverged")
    for advice, count in Counter(map(advice_on_divergence, diverged)).items():
        summary = f"Runs that diverged, and are left out of the means: {count}."
        found.append(Finding(summary, advice))
    if crashed := sum(run.crashed for run in selection.all_runs):
        summary = f"Runs in which a training crashed: {crashed}."
        found.append(Finding(summary, "MLflow's `error` tag has the cause. A rerun tries again."))
    if len(selection.devices) > 1:
        summary = f"Times come from different hardware: {'; '.join(selection.devices)}."
        found.append(Finding(summary, "Compare compute, which does not depend on the machine."))
    if missing := selection.planned_runs - len(selection.all_runs):
        summary = f"Runs that have not finished: {missing} of {selection.planned_runs}."
        found.append(Finding(summary, "Run the study again to complete it."))
    return found


def _place(
    selection: Selection, diagnostic: str, method: str, dataset: str, flagged: int, seeds: int
) -> str:
    """Name a dataset. Rates that collapse by the last step may not have in the saved model."""
    detail = f"{flagged} of {counted(seeds, 'seed')}"
    if diagnostic == "p-collapsed":
        models = (problem for problem in problems(selection) if problem.dataset == dataset)
        saved = rate_range([p for each in models for p in each.saved_rates(method).values()])
        if saved != "0":
            detail += f"; the saved models, from earlier steps, have rates of {saved}"
    return f"{selection.label(dataset)} ({detail})"


def advice_on_divergence(run: Run) -> str:
    """Return the likeliest cure for a run that diverged."""
    if any(fit.diverged_in_bfloat16 for fit in run.final):
        return "The cause may be bfloat16. Run the study again, which checks it against float32."
    if any(fit.nan_untrained for fit in run.final):
        return (
            "The learning rate is not the cause: the untrained network gives NaN or infinity too. "
            "Look in the network and its loss for a logarithm, a square root or a division that "
            "can meet 0 or a negative number."
        )
    return "Try a lower train.lr."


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
        task += f" from {counted(info.inputs, 'input')}"
    limits = (arm.settings.get("train.rows") for arm in problem.base_arms)
    rows = next(filter(None, limits), info.train_rows)
    return (
        f"{task}, with the network {network}. Each seed trains on {rows:,} examples, validates on "
        f"{_validation_rows_read(problem):,} and tests on {info.test_rows:,}."
    )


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
    """One sentence or two per dataset on how it was split."""
    base = [arm for arm in selection.manifest.arms if arm.condition == BASE]
    # A network's arm is preferred, since only it has a budget to describe.
    arms = {arm.dataset: arm for arm in sorted(base, key=lambda a: "train.steps" in a.settings)}
    notes = selection.manifest.notes
    conformal = any("conformal" in (split_name(arm.method)[1] or "") for arm in base)
    return [
        " ".join(
            [
                f"{selection.label(name)}: {_protocol(info, arms[name], conformal)}",
                *notes.get(name, ()),
            ]
        )
        for name, info in selection.manifest.datasets.items()
    ]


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
