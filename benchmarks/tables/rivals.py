"""Learned rates against every rival and control, on plain and on shifted test sets."""

import pandas as pd

from benchmarks.compact import kept
from benchmarks.tables.cells import OURS, by_method, differences, means, scores
from study.config.loading import load_study

TEST_SHARE = 0.1  # A UCI split's test share, which is taken as the correlation between seeds.


def frames() -> list[pd.DataFrame]:
    uci, fashion = kept("rivals"), kept("fashion")
    return [*_tables(uci), *_gaps(uci), _images(fashion), _shifted_images(fashion)]


def _networks(study: str) -> list[str]:
    """Return the methods but for `constant`, and `+conformal`, which changes only the coverage."""
    names = load_study(study).methods
    return [name for name in names if name != "constant" and "+conformal" not in name]


def _tables(runs: pd.DataFrame) -> list[pd.DataFrame]:
    nll = differences(by_method(runs, "nll")[_networks("uci")], TEST_SHARE)
    rmse = means(by_method(runs, "rmse"))
    ratios = rmse[["linear", "boosting", "none", "ensemble"]].div(rmse[OURS], axis=0)
    return [nll.T, ratios.map("{:.2f}".format).T]


def _gaps(runs: pd.DataFrame) -> list[pd.DataFrame]:
    """Return the NLL and the coverage in gaps. NLLs are medians, as a few are in the hundreds."""
    nll = by_method(runs, "nll", "gap-1")[_networks("uci")].groupby("dataset").median()
    coverage = {
        title: means(by_method(runs, "coverage_95", condition)).mean()
        for title, condition in (("Published splits", "base"), ("Gaps", "gap-1"))
    }
    shares = pd.DataFrame(coverage).loc[list(load_study("uci").methods)]
    return [nll.map("{:.2f}".format).T, shares.map("{:.1%}".format)]


def _images(runs: pd.DataFrame) -> pd.DataFrame:
    titles = {"nll": "NLL", "accuracy": "Accuracy", "ece": "ECE"}
    return scores(runs, titles).loc[_networks("fashion")]


def _shifted_images(runs: pd.DataFrame) -> pd.DataFrame:
    columns = {
        f"{shift.capitalize()} {severity}": means(by_method(runs, "nll", f"{shift}-{severity}"))
        for shift in load_study("fashion").shift
        for severity in (3, 5)
    }
    table = pd.DataFrame({title: nll.iloc[0] for title, nll in columns.items()})
    return table.loc[_networks("fashion")].map("{:.2f}".format)
