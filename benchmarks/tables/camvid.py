"""The segmentation studies: each method's scores, and `concrete` by entropy weight and by start."""

import pandas as pd

from benchmarks.paths import RESULTS
from benchmarks.tables.cells import OURS, PAPERS, estimate
from study.store.folder import StudyFolder
from study.store.tables import StudyTables

# The first five are the rows of the paper's table.
_ROWS = [
    ("none", "mean"),
    ("fixed", "mean"),
    ("fixed", "mc"),
    (PAPERS, "mean"),
    (PAPERS, "mc"),
    (OURS, "mean"),
    (OURS, "mc"),
    ("grid", "mean"),
    ("grid", "mc"),
    ("none+scaled", "mean"),
]
_COMPARED = ["none", "none+scaled", "fixed", PAPERS, OURS]
_INFERENCE_LABELS = {"mean": "off", "mc": "sampled"}


def frames() -> list[pd.DataFrame]:
    return [
        _methods("camvid-cpu"),
        _with_default_tolerance(),
        _sweep("camvid-entropy", "kl.entropy_weight", "entropy weight"),
        _sweep("camvid-starts", "init_p", "starting rate"),
        _methods("camvid-pretrained"),
    ]


def stored(study: str) -> StudyFolder:
    """Open the stored records of a segmentation study."""
    return StudyFolder.existing(RESULTS / study)


def swept_values(folder: StudyFolder, key: str) -> dict[str, float]:
    """Return the value of the swept key in each of the folder's conditions."""
    return {arm.condition: arm.settings[key] for arm in folder.manifest.arms}


def _methods(study: str) -> pd.DataFrame:
    runs = StudyTables.of(stored(study)).results.groupby(["method", "inference"])
    one_training = runs.get_group(("none", "mean")).passes.mean()
    rows = []
    for method, inference in _ROWS:
        own = runs.get_group((method, inference))
        labels = {"method": method, "Dropout at test time": _INFERENCE_LABELS[inference]}
        compute = {"Compute": f"{own.passes.mean() / one_training:.1f}"}
        rows.append(labels | _scores(own) | compute)
    return pd.DataFrame(rows).set_index("method")


def _with_default_tolerance() -> pd.DataFrame:
    """Return the scores of `camvid-cpu` under sampling, with the default `validation.tolerance`.

    A run whose last checkpoint was its best saves that one under any tolerance. Each of the others
    was trained again, in `camvid-tolerance`.
    """
    original = stored("camvid-cpu")
    compared = [run for run in original.finished_runs() if run.arm.method in _COMPARED]
    unaffected = [run for run in compared if run.chosen.best.step == run.chosen.steps]
    repeated = StudyTables.of(stored("camvid-tolerance")).results
    runs = pd.concat([StudyTables(original.manifest, unaffected).results, repeated])
    runs = runs.drop_duplicates(["method", "seed", "inference"], keep="last")
    sampled = runs.query("inference == 'mc'").groupby("method")
    rows = {}
    for method in _COMPARED:
        own = sampled.get_group(method)
        rows[method] = _scores(own) | {"Seeds": str(len(own))}
    return pd.DataFrame(rows).T.rename_axis("method")


def _sweep(study: str, key: str, title: str) -> pd.DataFrame:
    """Return the scores under sampling, and the range of the saved models' rates, by value."""
    folder = stored(study)
    tables = StudyTables.of(folder)
    sampled = tables.results.query("inference == 'mc'")
    rows = {}
    for condition, value in sorted(swept_values(folder, key).items(), key=lambda item: item[1]):
        runs = sampled[sampled.condition == condition]
        rates = tables.dropout[tables.dropout.condition == condition].groupby("layer").p.median()
        rows[f"{value:g}"] = _scores(runs) | {
            "Lowest rate": f"{rates.min():.3f}",
            "Highest rate": f"{rates.max():.3f}",
            "Seeds": str(len(runs)),
        }
    return pd.DataFrame(rows).T.rename_axis(title)


def _scores(runs: pd.DataFrame) -> dict[str, str]:
    return {
        "mIoU (%) ↑": estimate(100 * runs.miou),
        "NLL ↓": estimate(runs.nll),
        "Calibration RMSE ↓": estimate(runs.calibration_rmse),
    }
