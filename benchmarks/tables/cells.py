"""Turns runs into the cells of a Markdown table."""

import pandas as pd

from benchmarks.markdown import markdown_table
from study.analysis.statistics import Comparison
from study.report.numbers import Estimate

OURS, PAPERS, LAYERWISE = "concrete-heldout", "concrete", "search-layerwise"


def by_method(runs: pd.DataFrame, column: str, condition: str = "base") -> pd.DataFrame:
    return runs[column].xs(condition, level="condition").unstack("method")


def means(values: pd.DataFrame) -> pd.DataFrame:
    """Return each dataset's mean. If a run failed and has no score, neither has the mean."""
    return values.groupby("dataset").mean(skipna=False)


def estimates(values: pd.DataFrame) -> pd.DataFrame:
    return values.groupby("dataset").agg(estimate)


def differences(values: pd.DataFrame, correlation: float, places: int = 2) -> pd.DataFrame:
    """Return each method minus `OURS`, paired by seed, in bold if its 95% interval excludes 0."""

    def cell(seeds: "pd.Series[float]") -> str:
        found = Comparison.of(seeds, correlation, rope=0)
        text = f"{found.mean:+z.{places}f}"
        return f"**{text}**" if found.tells_apart else text

    return values.drop(columns=OURS).sub(values[OURS], axis=0).groupby("dataset").agg(cell)


def scores(runs: pd.DataFrame, titles: dict[str, str]) -> pd.DataFrame:
    """Return a row for each method on one fixed split, with its NLL and compute beside `OURS`."""
    table = pd.DataFrame({t: estimates(by_method(runs, m)).iloc[0] for m, t in titles.items()})
    paired = differences(by_method(runs, "nll"), correlation=0, places=3).iloc[0]
    table.insert(1, f"NLL minus {OURS}", paired)
    passes = means(by_method(runs, "passes")).iloc[0]
    table["Compute"] = (passes / passes[OURS]).map("{:.1f}".format)
    return table.fillna("")


def markdown(frame: pd.DataFrame) -> str:
    corner = str(frame.index.name).capitalize()
    return markdown_table([corner, *frame], frame.itertuples())


def estimate(seeds: "pd.Series[float]") -> str:
    """Write the mean over seeds and its standard error. A failed seed leaves no mean."""
    return str(Estimate(seeds.mean(skipna=False), seeds.std() / len(seeds) ** 0.5))
