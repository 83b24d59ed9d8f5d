"""The docs' tables of the study `uci`, from its compact results in docs/results/.

With study folders as arguments, their results first replace those of the same runs there.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from study import load_results
from study.report.numbers import Estimate
from study.report.published import UCI

RESULTS = Path(__file__).parents[1] / "docs" / "results" / "uci.csv"
KEY = ["dataset", "method", "condition", "seed"]
COLUMNS = [*KEY, "nll", "rmse", "passes"]
OURS, PAPERS, LAYERWISE = "concrete-heldout", "concrete", "search-layerwise"
MAIN = ["none", "fixed", LAYERWISE, PAPERS, OURS]
STARTS = {"init_p=0.01": "From 0.01", "base": "From 0.1", "init_p=0.5": "From 0.5"}


def collect(folders: Sequence[str]) -> None:
    """The swept conditions are kept for the learned methods alone."""
    new = pd.concat(load_results(folder) for folder in folders).query("inference == 'mc'")
    new = new[(new.condition == "base") | new.method.isin([OURS, PAPERS])][COLUMNS]
    old = [pd.read_csv(RESULTS)] if RESULTS.exists() else []
    both = pd.concat([*old, new]).drop_duplicates(KEY, keep="last").sort_values(KEY)
    both.to_csv(RESULTS, index=False, float_format="%.5g")


def tables() -> dict[str, str]:
    results = pd.read_csv(RESULTS).set_index(KEY)
    base, refit = (_by_method(results, name) for name in ("base", "refit=true"))
    nll = pd.DataFrame(base["nll"])

    published = _means(pd.DataFrame(refit["nll"])[[PAPERS, OURS]]).add_prefix("NLL: ")
    published["Best published"] = pd.Series({n: min(r, key=float) for n, r in UCI["nll"].items()})
    published = published.join(
        _means(pd.DataFrame(refit["rmse"])[[PAPERS, OURS]]).add_prefix("RMSE: ")
    )
    published["The paper's"] = pd.Series({name: row[1] for name, row in UCI["rmse"].items()})

    by_start = (
        results.nll.groupby(["method", "dataset", "condition"]).mean().unstack()[list(STARTS)]
    )
    spreads = by_start.max(axis=1) - by_start.min(axis=1)
    starts = pd.DataFrame(by_start.xs(OURS)).rename(columns=STARTS)
    starts = starts.assign(
        **{"Spread": spreads.xs(OURS), f"Spread of {PAPERS}": spreads.xs(PAPERS)}
    )

    gaps = nll.rsub(nll[OURS], axis=0)
    passes = pd.DataFrame(base["passes"]).groupby("dataset").mean()
    search = _means(gaps[[LAYERWISE]]).add_prefix("NLL less that of ")
    search["Share of its passes"] = (passes[OURS] / passes[LAYERWISE]).map("{:.2f}".format)
    frames = {
        "published": published,
        "nll": _means(nll[MAIN]),
        "rmse": _means(pd.DataFrame(base["rmse"])[MAIN]),
        "search": search,
        "starts": starts.map("{:.3f}".format),
    }
    return {name: _markdown(frame) for name, frame in frames.items()}


def _by_method(results: pd.DataFrame, condition: str) -> pd.DataFrame:
    return pd.DataFrame(results.xs(condition, level="condition").unstack("method"))


def _means(values: pd.DataFrame) -> pd.DataFrame:
    """A run that failed has no score, and then neither has the mean."""
    by_dataset = values.groupby("dataset")
    return by_dataset.agg(lambda seeds: str(Estimate(seeds.mean(skipna=False), seeds.sem())))


def _markdown(frame: pd.DataFrame) -> str:
    rows = [["Dataset", *frame], [":--", *["--:"] * frame.shape[1]], *frame.itertuples()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        collect(sys.argv[1:])
    print(*(str(name) + "\n\n" + table for name, table in tables().items()), sep="\n\n")
