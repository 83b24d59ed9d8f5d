"""Learned rates against the searches and the literature, and from several starts."""

import pandas as pd

from benchmarks.compact import kept
from benchmarks.tables.cells import LAYERWISE, OURS, PAPERS, by_method, estimates, means
from study.report.published import UCI, UCI_HEADER

MAIN = ["none", "fixed", "search", LAYERWISE, PAPERS, OURS]
STARTS = {"init_p=0.01": "From 0.01", "base": "From 0.1", "init_p=0.5": "From 0.5"}


def frames() -> list[pd.DataFrame]:
    runs = kept("uci")
    return [
        _published(runs),
        estimates(by_method(runs, "nll")[MAIN]),
        estimates(by_method(runs, "rmse")[MAIN]),
        _against_searches(runs),
        _starts(runs),
        _few_rows(kept("few-rows")),
    ]


def _published(runs: pd.DataFrame) -> pd.DataFrame:
    nll, rmse = (
        estimates(by_method(runs, metric, "refit=true")[[PAPERS, OURS]]).add_prefix(prefix)
        for metric, prefix in (("nll", "NLL: "), ("rmse", "RMSE: "))
    )
    nll["Best published"] = pd.Series({n: min(row, key=float) for n, row in UCI["nll"].items()})
    column = UCI_HEADER.index("Concrete (b)")
    rmse["The paper's"] = pd.Series({name: row[column] for name, row in UCI["rmse"].items()})
    return nll.join(rmse)


def _against_searches(runs: pd.DataFrame) -> pd.DataFrame:
    nll, passes = by_method(runs, "nll"), means(by_method(runs, "passes"))
    table = estimates(nll[["search", LAYERWISE]].rsub(nll[OURS], axis=0)).add_prefix("NLL minus ")
    shares = (passes[OURS] / passes[LAYERWISE]).map("{:.2f}".format)
    return table.assign(**{"Share of the latter's compute": shares})


def _starts(runs: pd.DataFrame) -> pd.DataFrame:
    nll = runs.nll.groupby(["method", "dataset", "condition"]).mean(skipna=False).unstack()
    spreads = nll[list(STARTS)].max(axis=1) - nll[list(STARTS)].min(axis=1)
    table = pd.DataFrame(nll[list(STARTS)].xs(OURS)).rename(columns=STARTS)
    table["Spread"], table[f"Spread of {PAPERS}"] = spreads.xs(OURS), spreads.xs(PAPERS)
    return table.map("{:.3f}".format)


def _few_rows(runs: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each method and swept value."""
    rows = {
        f"{method}, {condition}".removesuffix(", base"): estimates(seeds).iloc[0]
        for (method, condition), seeds in runs.groupby(["method", "condition"])
    }
    return pd.DataFrame(rows).T.rename_axis("method").set_axis(["NLL", "Accuracy"], axis=1)
