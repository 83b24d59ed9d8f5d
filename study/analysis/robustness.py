"""How much a learned method's result depends on where its rates start."""

import pandas as pd

from study.analysis.problem import Problem
from study.analysis.statistics import Comparison
from study.store.diagnostics import COLLAPSED_BELOW, logit
from study.store.runs import BASE
from study.store.tables import CELL, StudyTables

_METHOD = ["dataset", "model", "method"]
_COLUMNS = ["layer", "starts", "seeds", "nll_spread", "logit_spread", "p_low", "p_high"]
_COLUMNS += ["saved_low", "saved_high"]


def varies_start(conditions: "pd.Series[str]") -> "pd.Series[bool]":
    """Return which conditions are the base one, or differ from it only in the starting rate."""
    return (conditions == BASE) | conditions.astype(str).str.startswith("init_p=")


def start_effects(problem: Problem) -> dict[str, Comparison]:
    """Compare each method's test NLL from its best starting rate with that from its worst.

    Only the seeds that finished from every start count. Methods with one start are left out.
    """
    results = problem.rows(problem.selection.results)
    results = results[(results.inference == "mc") & (results.status == "ok")]
    results = results[varies_start(results.condition)]
    effects = {}
    for method, runs in results.groupby("method", sort=False):
        if runs.condition.nunique() < 2:
            continue
        nll = runs.pivot(index="seed", columns="condition", values="nll").dropna()
        if nll.empty:
            continue
        complete, means = runs[runs.seed.isin(nll.index)], nll.mean()
        best = complete[complete.condition == means.idxmin()]
        worst = complete[complete.condition == means.idxmax()]
        if comparison := problem.paired(best, worst, "nll"):
            effects[str(method)] = comparison
    return effects


def robustness(tables: StudyTables) -> pd.DataFrame:
    """Return a row per dataset, model, method and layer, over the seeds that have every start.

    A spread is the largest value less the smallest, across starts. `nll_spread` is that of the
    mean test NLL. `logit_spread` is that of the layer's last logit, averaged over seeds. `p_low`
    and `p_high` are the extremes of the median rate at the last step, and `saved_low` and
    `saved_high` those of the saved models', which may be from an earlier step.
    """
    results = tables.results.query("inference == 'mc' and status == 'ok'")
    table = tables.dropout.merge(results[[*CELL, "nll"]], on=CELL)
    table = table[varies_start(table.condition)]
    table = table[table.groupby(_METHOD).condition.transform("nunique") > 1]
    rows = []
    for key, runs in table.groupby([*_METHOD, "layer"], sort=False):
        wide = runs.pivot(index="seed", columns="condition", values=["nll", "p", "p_last"]).dropna()
        nll, rates = pd.DataFrame(wide["nll"]).mean(), pd.DataFrame(wide["p_last"])
        if len(nll) > 1 and len(wide):
            logits, medians = rates.map(logit), rates.median()
            spreads = nll.max() - nll.min(), (logits.max(axis=1) - logits.min(axis=1)).mean()
            saved = pd.DataFrame(wide["p"]).median()
            ranges = medians.min(), medians.max(), saved.min(), saved.max()
            rows.append((*key, len(nll), len(wide), *spreads, *ranges))
    spread = pd.DataFrame(rows, columns=_METHOD + _COLUMNS)
    # Rates that all went to 0 agree, but that is not robustness.
    spread["collapsed"] = spread.groupby(_METHOD).p_high.transform("max") < COLLAPSED_BELOW
    return spread
