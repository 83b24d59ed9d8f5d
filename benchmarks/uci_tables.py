"""The docs' tables of the study `uci`, from its compact results.

With study folders as arguments, their results are first added to those.
"""

import sys
from collections.abc import Sequence

import pandas as pd

from benchmarks.compact import by_method, estimates, keep, kept, markdown, read_runs
from study.report.published import UCI

OURS, PAPERS, LAYERWISE = "concrete-heldout", "concrete", "search-layerwise"
MAIN = ["none", "fixed", "search", LAYERWISE, PAPERS, OURS]
STARTS = {"init_p=0.01": "From 0.01", "base": "From 0.1", "init_p=0.5": "From 0.5"}


def collect(folders: Sequence[str]) -> None:
    """The swept conditions are kept for the learned methods alone."""
    runs = read_runs(folders)
    wanted = ~runs.condition.str.contains("=") | runs.method.isin([OURS, PAPERS])
    keep("uci", runs[wanted], ["nll", "rmse", "coverage_95", "passes"])


def tables() -> dict[str, str]:
    runs = kept("uci")
    frames = {
        "published": _published(runs),
        "nll": estimates(by_method(runs, "nll")[MAIN]),
        "rmse": estimates(by_method(runs, "rmse")[MAIN]),
        "search": _against_searches(runs),
        "starts": _starts(runs),
    }
    return {name: markdown(frame) for name, frame in frames.items()}


def _published(runs: pd.DataFrame) -> pd.DataFrame:
    nll, rmse = (
        estimates(by_method(runs, metric, "refit=true")[[PAPERS, OURS]]).add_prefix(prefix)
        for metric, prefix in (("nll", "NLL: "), ("rmse", "RMSE: "))
    )
    nll["Best published"] = pd.Series({n: min(row, key=float) for n, row in UCI["nll"].items()})
    rmse["The paper's"] = pd.Series({name: row[1] for name, row in UCI["rmse"].items()})
    return nll.join(rmse)


def _against_searches(runs: pd.DataFrame) -> pd.DataFrame:
    nll, passes = by_method(runs, "nll"), by_method(runs, "passes").groupby("dataset").mean()
    table = estimates(nll[["search", LAYERWISE]].rsub(nll[OURS], axis=0)).add_prefix("NLL less ")
    shares = (passes[OURS] / passes[LAYERWISE]).map("{:.2f}".format)
    return table.assign(**{"Share of the latter's passes": shares})


def _starts(runs: pd.DataFrame) -> pd.DataFrame:
    means = runs.nll.groupby(["method", "dataset", "condition"]).mean().unstack()[list(STARTS)]
    spreads = means.max(axis=1) - means.min(axis=1)
    table = pd.DataFrame(means.xs(OURS)).rename(columns=STARTS)
    table["Spread"], table[f"Spread of {PAPERS}"] = spreads.xs(OURS), spreads.xs(PAPERS)
    return table.map("{:.3f}".format)


if __name__ == "__main__":
    if sys.argv[1:]:
        collect(sys.argv[1:])
    print(*(f"{name}\n\n{table}" for name, table in tables().items()), sep="\n\n")
