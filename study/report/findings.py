"""The diagnostics of a study, in plain words."""

from collections import Counter
from typing import NamedTuple

from datamodules.core.names import counted
from study.analysis.problem import problems
from study.analysis.selection import Selection
from study.report.numbers import rate_range
from study.store.diagnostics import DIAGNOSTICS
from study.store.runs import BASE, Run


class Finding(NamedTuple):
    """A diagnostic: what was observed and where, and what to try."""

    summary: str
    advice: str


def findings(selection: Selection) -> list[Finding]:
    """Return the failures of any run, and the diagnostics of half a method's seeds or more."""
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
