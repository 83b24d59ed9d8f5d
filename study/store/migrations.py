"""Converts the plans and records that earlier releases stored, on reading. None is rewritten.

Formats 1 and 2 hold a calibration RMSE that is mostly sampling noise on a small test set. It is
computed anew from the stored reliability curves.

In format 1 an "outcome" was a fit, or an ensemble's fits, together with its test scores. It is
read as those fits and an evaluation, all under its old key.

See also configs.py for configs, cards.py for saved models, and earlier_keys.py for keys.
"""

from collections.abc import Mapping
from typing import Any

from study.core.records import FORMAT, Evaluation, Fit, Reliability

Json = dict[str, Any]

_FORMAT_1_METRICS = [
    *("rmse", "nll", "crps", "coverage_95", "accuracy", "auroc", "miou", "brier", "ece"),
    *("calibration_rmse", "epistemic", "aleatoric", "ood_auroc", "return", "random_return"),
]
_CALIBRATION = "calibration_rmse"


def upgrade_manifest(old: Json) -> Json:
    """Convert a study.json. It keeps its format's number, so the next run sees the upgrade."""
    began_in = {"format": old["format"]}
    if old["format"] == 1:
        began_in["test_samples"] = sorted({arm["settings"]["test.samples"] for arm in old["arms"]})
    return old | {"began_in": began_in}


def upgrade_records(old: Json, known: Mapping[str, Fit], scored: Mapping[str, Evaluation]) -> Json:
    """Convert one file of records.

    Args:
        old: The file's content.
        known: The fits in the files before it, by key.
        scored: The evaluations in the files before it, by key.
    """
    if old["format"] == 1:
        old = _split_outcomes(old, known, scored)
    for evaluation in old["evaluations"]:
        _correct_calibration(evaluation)
    return old | {"format": FORMAT}


def _correct_calibration(evaluation: Json) -> None:
    for scores in evaluation["scores"].values():
        if _CALIBRATION in scores["metrics"]:
            scores["metrics"][_CALIBRATION] = Reliability(**scores["reliability"]).rmse
    # Under a shift of images no curves were stored. The value is left out, and the study's next
    # run computes it like any metric that an evaluation lacks.
    if evaluation.get("shifted"):
        for by_inference in evaluation["shifted"]:
            for metrics in by_inference.values():
                metrics.pop(_CALIBRATION, None)
        known = evaluation["known_metrics"]
        evaluation["known_metrics"] = [name for name in known if name != _CALIBRATION]


def _split_outcomes(old: Json, known: Mapping[str, Fit], scored: Mapping[str, Evaluation]) -> Json:
    """Convert a file from format 1 to format 2. The outcomes of its runs are in earlier files."""
    fits, evaluations, runs = [], [], {}
    for key, outcome in old.get("outcomes", {}).items():
        shared = {name: outcome[name] for name in ("layers", "started", "ended", "device")}
        shared |= {"error": outcome.get("error"), "episodes": outcome.get("episodes", [])}
        members = outcome["fits"] or [{"status": "failed", "seconds": outcome["lost_seconds"]}]
        keys = member_keys(key, len(members))
        fits += [shared | fit | {"key": k} for k, fit in zip(keys, members, strict=True)]
        if outcome["scores"]:
            about = {"key": key, "fits": keys, "started": shared["ended"], "ended": shared["ended"]}
            evaluations.append(
                about | {"scores": outcome["scores"], "known_metrics": _FORMAT_1_METRICS}
            )

    def members_of(key: str) -> list[str]:
        count = 1
        while f"{key}.{count}" in known:
            count += 1
        return member_keys(key, count)

    for key, run in old.get("runs", {}).items():
        runs[key] = run | {
            "fits": [member for training in run["trainings"] for member in members_of(training)],
            "chosen": members_of(run["chosen"]),
            "final": members_of(run["final"]),
            "evaluation": run["final"] if run["final"] in scored else None,
            "trial_evaluations": {n: k for n, k in enumerate(run["trials"]) if k in scored},
            "checkpoints": [],
        }
    return {"format": 2, "fits": fits, "evaluations": evaluations, "runs": runs}


def member_keys(key: str, count: int) -> list[str]:
    """Return the keys of the fits that one outcome of format 1 is read as."""
    return [key, *(f"{key}.{replica}" for replica in range(1, count))]
