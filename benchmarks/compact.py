"""The compact results in docs/results/, and the Markdown tables that the docs make of them."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from study import load_results
from study.report.numbers import Estimate
from study.store.folder import StudyFolder
from study.store.tables import StudyTables

RESULTS = Path(__file__).parents[1] / "docs" / "results"
KEY = ["dataset", "method", "condition", "seed"]


def read_runs(folders: Sequence[str]) -> pd.DataFrame:
    """With MC inference. A shift and its severity stand as a condition."""
    plain = pd.concat(load_results(folder) for folder in folders)
    shifted = pd.concat(StudyTables.of(StudyFolder(Path(folder))).shift for folder in folders)
    shifted = shifted[shifted.condition == "base"]
    shifted["condition"] = shifted["shift"].astype(str) + "-" + shifted.severity.astype(str)
    return pd.concat([plain, shifted] if len(shifted) else [plain]).query("inference == 'mc'")


def keep(name: str, runs: pd.DataFrame, columns: Sequence[str]) -> None:
    """They replace the same runs there, so that a study can be run in parts."""
    path = RESULTS / f"{name}.csv"
    old = [pd.read_csv(path)] if path.exists() else []
    both = pd.concat([*old, runs[[*KEY, *columns]]]).drop_duplicates(KEY, keep="last")
    both.sort_values(KEY).to_csv(path, index=False, float_format="%.5g")


def kept(name: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / f"{name}.csv").set_index(KEY)


def by_method(runs: pd.DataFrame, column: str, condition: str = "base") -> pd.DataFrame:
    return runs[column].xs(condition, level="condition").unstack("method")


def estimates(values: pd.DataFrame, by: str = "dataset") -> pd.DataFrame:
    """A run that failed has no score, and then neither has the mean."""
    return values.groupby(by).agg(_estimate)


def _estimate(seeds: "pd.Series[float]") -> str:
    return str(Estimate(seeds.mean(skipna=False), seeds.std() / len(seeds) ** 0.5))


def markdown(frame: pd.DataFrame) -> str:
    corner = str(frame.index.name).capitalize()
    rows = [[corner, *frame], [":--", *["--:"] * frame.shape[1]], *frame.itertuples()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)
