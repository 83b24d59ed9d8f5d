"""Adds finished study folders, the arguments, to the compact results in docs/results/."""

import sys

import pandas as pd

from benchmarks.paths import RESULTS
from benchmarks.records import keep_records
from study.core.records import INFERENCES
from study.store.folder import StudyFolder
from study.store.tables import StudyTables

RUN = ["dataset", "method", "condition", "seed"]
COLUMNS = {
    "uci": ["nll", "rmse", "coverage_95", "passes"],
    "rivals": ["nll", "rmse", "coverage_95", "passes"],
    "few-rows": ["nll", "accuracy"],
    "fashion": ["nll", "accuracy", "ece", "coverage_95", "passes"],
    "language": ["nll", "nll_off", "accuracy", "ece", "passes"],
    "language-full": ["nll", "nll_off", "accuracy", "ece", "passes"],
    "text": ["nll", "nll_off", "accuracy", "accuracy_off", "ece", "passes"],
    "init": ["nll"],
    "data-size": ["nll", "aleatoric", "epistemic"],
    "width": ["nll"],
    "prior": ["nll"],
    "mnist": ["nll", "accuracy", "ood_auroc"],
    "rl": ["return", "random_return"],
}
WITH_RATES = ("init", "data-size", "width", "language")
PROBES = ["probe_epistemic", "probe_aleatoric", "probe_error"]


def read_runs(folder: StudyFolder) -> pd.DataFrame:
    """Return each run's scores under MC inference, and as `..._off` those with dropout off.

    A shift and its severity count as a condition.
    """
    tables = StudyTables.of(folder)
    shifted = tables.shift.query("condition == 'base'").copy()
    shifted["condition"] = shifted["shift"].astype(str) + "-" + shifted.severity.astype(str)
    parts = [part for part in (tables.results, shifted) if len(part)]
    mc, off = (pd.concat(parts).query(f"inference == {kind!r}") for kind in INFERENCES)
    return mc.merge(off, "left", RUN, suffixes=("", "_off"))


def kept(name: str) -> pd.DataFrame:
    """Return the stored runs of one study."""
    return pd.read_csv(RESULTS / f"{name}.csv").set_index(RUN)


def keep(folder: StudyFolder) -> None:
    """Add a folder's runs to its study's files. `uci` with gap splits is stored as `rivals`."""
    name = "rivals" if folder.manifest.gap_arms else folder.manifest.name
    if name.startswith("camvid"):
        keep_records(folder, RESULTS / name)
        return
    tables = StudyTables.of(folder)
    _merge(name, read_runs(folder)[[*RUN, *COLUMNS[name]]], RUN)
    if name in WITH_RATES:
        rates = tables.dropout.query("p_last > 0")
        _merge(f"{name}-rates", rates[[*RUN, "layer", "p_last"]], [*RUN, "layer"])
    if len(tables.episodes):
        key = [*RUN, "episode"]
        largest = tables.episode_rates.groupby(key).p.max().rename("largest_p")
        _merge(f"{name}-episodes", tables.episodes[[*key, *PROBES]].join(largest, key), key)


def _merge(name: str, rows: pd.DataFrame, key: list[str]) -> None:
    """Add rows to a file, in place of any with the same key, so that a study can run in parts."""
    path = RESULTS / f"{name}.csv"
    old = [pd.read_csv(path)] if path.exists() else []
    both = pd.concat([*old, rows]).drop_duplicates(key, keep="last")
    both.sort_values(key).to_csv(path, index=False, float_format="%.5g")


if __name__ == "__main__":
    for path in sys.argv[1:]:
        keep(StudyFolder.existing(path))
