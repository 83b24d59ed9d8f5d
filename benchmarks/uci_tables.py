"""The tables of docs/results-tables.md, from the compact results in docs/results/.

With study folders as arguments, their results first replace those of the same datasets there.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from study import load_results
from study.report.published import UCI

RESULTS = Path(__file__).parents[1] / "docs" / "results" / "uci.csv"
KEY = ["dataset", "method", "condition", "seed"]
COLUMNS = [*KEY, "status", "nll", "rmse", "coverage_95", "steps"]
OURS, RIVAL = "concrete-heldout", "search-layerwise"
STARTS = {"init_p=0.01": "From 0.01", "base": "From 0.1", "init_p=0.5": "From 0.5"}


def collect(folders: Sequence[str]) -> None:
    new = pd.concat(load_results(folder) for folder in folders).query("inference == 'mc'")[COLUMNS]
    old = [pd.read_csv(RESULTS).query("dataset not in @new.dataset")] if RESULTS.exists() else []
    both = pd.concat([*old, new]).sort_values("dataset", kind="stable")
    both.to_csv(RESULTS, index=False, float_format="%.5g")


def tables() -> dict[str, str]:
    results = pd.read_csv(RESULTS)
    nll, rmse = (results.set_index(KEY)[metric] for metric in ("nll", "rmse"))
    plain, refit = (nll.xs(name, level="condition") for name in ("base", "refit=true"))
    errors, ours = rmse.xs("refit=true", level="condition"), nll.xs(OURS, level="method")

    published = _means(refit)[[OURS]].rename(columns={OURS: "NLL"})
    published["Best published"] = pd.Series(
        {n: min(row, key=float) for n, row in UCI["nll"].items()}
    )
    published["RMSE"] = _means(errors)[OURS]
    published["The paper's"] = pd.Series({name: row[1] for name, row in UCI["rmse"].items()})

    gaps = plain.xs(OURS, level="method") - plain.xs(RIVAL, level="method")
    starts = ours.groupby(["dataset", "condition"]).mean().unstack()[list(STARTS)]
    paired = starts.rename(columns=STARTS).assign(Spread=starts.max(axis=1) - starts.min(axis=1))
    paired = paired.map("{:.3f}".format)
    paired[f"Less `{RIVAL}`"] = gaps.groupby("dataset").agg(_estimate)
    frames = {"published": published, "paired": paired, "nll": _means(plain)}
    frames |= {"refit nll": _means(refit), "refit rmse": _means(errors)}
    return {name: _markdown(frame) for name, frame in frames.items()}


def _means(values: "pd.Series[float]") -> pd.DataFrame:
    means = values.groupby(["dataset", "method"]).agg(_estimate).unstack()
    return means[values.index.unique("method")]


def _estimate(values: "pd.Series[float]") -> str:
    """A run that failed has no score, and then neither has the mean."""
    digits = 5 if values.abs().max() < 0.005 else 3
    return f"{values.mean(skipna=False):.{digits}f} ± {values.sem():.{digits}f}"


def _markdown(frame: pd.DataFrame) -> str:
    rows = [["Dataset", *frame], [":--", *["--:"] * frame.shape[1]], *frame.itertuples()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        collect(sys.argv[1:])
    print("\n\n".join(f"{name}\n\n{table}" for name, table in tables().items()))
