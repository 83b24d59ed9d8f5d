"""A GPT from scratch and a fine-tuned encoder: each method's scores and cost, and the answers."""

import pandas as pd

from benchmarks.compact import kept, kept_answers
from benchmarks.tables.cells import OURS, PAPERS, by_method, estimates, scores
from benchmarks.tables.searches import STARTS
from study.config.loading import load_study

_TITLES = {"nll": "NLL", "nll_off": "NLL, dropout off", "accuracy": "Accuracy", "ece": "ECE"}


def frames() -> list[pd.DataFrame]:
    answers = pd.concat(map(kept_answers, ("language", "text"))).droplevel("dataset")
    return [answers, _scores("language"), _starts(kept("language")), _scores("text")]


def _scores(study: str) -> pd.DataFrame:
    table = scores(kept(study), _TITLES)
    return table.loc[[name for name in load_study(study).methods if name != "constant"]]


def _starts(runs: pd.DataFrame) -> pd.DataFrame:
    """Against the search, which has no start."""
    search = {column: by_method(runs, column)["search"] for column in ("nll", "nll_off", "passes")}
    rows = {}
    for method in (OURS, PAPERS):
        for condition, start in STARTS.items():
            own = {column: by_method(runs, column, condition)[method] for column in search}
            less = {
                "NLL less search": own["nll"] - search["nll"],
                "The same, dropout off": own["nll_off"] - search["nll_off"],
            }
            row = rows[f"{method} {start.lower()}"] = estimates(pd.DataFrame(less)).iloc[0]
            row["Share of its passes"] = f"{own['passes'].mean() / search['passes'].mean():.2f}"
    return pd.DataFrame(rows).T.rename_axis("method")
