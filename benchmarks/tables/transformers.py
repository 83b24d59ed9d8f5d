"""A GPT from scratch and a fine-tuned encoder: each method's scores and compute."""

import pandas as pd

from benchmarks.compact import kept
from benchmarks.tables.cells import OURS, PAPERS, by_method, estimates, scores
from benchmarks.tables.searches import STARTS
from study.config.loading import load_study

_TITLES = {"nll": "NLL", "nll_off": "NLL, dropout off", "accuracy": "Accuracy", "ece": "ECE"}


def frames() -> list[pd.DataFrame]:
    return [_scores("language"), _starts(kept("language")), _scores("text")]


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
            row = rows[f"{method} {start.lower()}"] = estimates(pd.DataFrame(less)).iloc[0]
            row["Share of its compute"] = f"{own['passes'].mean() / search['passes'].mean():.2f}"
    return pd.DataFrame(rows).T.rename_axis("method")
