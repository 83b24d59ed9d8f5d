"""A GPT from scratch and a fine-tuned encoder: each method's scores and compute."""

import pandas as pd

from benchmarks.compact import kept
from benchmarks.tables.cells import OURS, PAPERS, by_method, estimates, scores
from benchmarks.tables.searches import STARTS
from study.config.loading import load_study

_TITLES = {"nll": "NLL", "nll_off": "NLL, dropout off", "accuracy": "Accuracy", "ece": "ECE"}


def frames() -> list[pd.DataFrame]:
    language = kept("language")
    return [_scores("language"), _starts(language), _entropy_weights(language), _scores("text")]


def _scores(study: str) -> pd.DataFrame:
    table = scores(kept(study), _TITLES)
    return table.loc[[name for name in load_study(study).methods if name != "constant"]]


def _starts(runs: pd.DataFrame) -> pd.DataFrame:
    """Compare each start of the learned methods with the search, which has no start."""
    search = {column: by_method(runs, column)["search"] for column in ("nll", "nll_off", "passes")}
    rows = {}
    for method in (OURS, PAPERS):
        for condition, start in STARTS.items():
            own = {column: by_method(runs, column, condition)[method] for column in search}
            less = {
                "NLL minus search": own["nll"] - search["nll"],
                "The same, dropout off": own["nll_off"] - search["nll_off"],
            }
            row = estimates(pd.DataFrame(less)).iloc[0]
            row["Share of its compute"] = f"{own['passes'].mean() / search['passes'].mean():.2f}"
            rows[f"{method} {start.lower()}"] = row
    return pd.DataFrame(rows).T.rename_axis("method")


def _entropy_weights(runs: pd.DataFrame) -> pd.DataFrame:
    """Compare the paper's objective with the search, at each weight of its entropy term."""
    key = "kl.entropy_weight"
    swept = {f"{key}={weight}": weight for weight in load_study("language").sweep[key]}
    search = by_method(runs, "nll")["search"]
    rates = kept("language-rates").xs(PAPERS, level="method")
    rows = {}
    for condition, weight in ({"base": 1} | swept).items():
        own = {
            "NLL minus search": by_method(runs, "nll", condition)[PAPERS] - search,
            "ECE": by_method(runs, "ece", condition)[PAPERS],
        }
        row = estimates(pd.DataFrame(own)).iloc[0]
        medians = rates.xs(condition, level="condition").groupby("layer").p_last.median()
        row["Lowest rate"] = f"{medians.min():.3f}"
        row["Highest rate"] = f"{medians.max():.3f}"
        rows[weight] = row
    return pd.DataFrame(rows).T.rename_axis("entropy weight")
