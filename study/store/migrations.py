"""Converts what earlier releases stored, on reading. No record or model is ever rewritten.

Formats 1 and 2 hold a calibration RMSE that is mostly sampling noise on a small test set. It is
computed anew from the stored reliability curves.

In format 1 an "outcome" was a fit, or an ensemble's fits, together with its test scores. It is
read as those fits and an evaluation, all under its old key. A plan then finds its work under the
old keys, where the folder has them, by computing them as that release did.
"""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from study.config.later_keys import without_later_keys
from study.core.records import FORMAT, Evaluation, Fit, Reliability
from study.core.specs import FitSpec, Given
from study.store.runs import RunRecord

Json = dict[str, Any]

_METRICS = [
    *("rmse", "nll", "crps", "coverage_95", "accuracy", "auroc", "miou", "brier", "ece"),
    *("calibration_rmse", "epistemic", "aleatoric", "ood_auroc", "return", "random_return"),
]
_CALIBRATION = "calibration_rmse"
_MACHINE_KEYS = ("train.device", "train.compiled", "train.save_minutes", "backbone.source")
_EVALUATION_KEYS = ("shift",)
_RUN_KEYS = ("refit", "search.trials", "search.shared")


def upgrade_manifest(old: Json) -> Json:
    """It keeps the number of its format, which tells the next run that it is an upgrade."""
    if old["format"] == 1:
        samples = sorted({arm["settings"]["test.samples"] for arm in old["arms"]})
        return old | {"format_1_samples": samples}
    return old


def upgrade_records(old: Json, known: Mapping[str, Fit], scored: Mapping[str, Evaluation]) -> Json:
    """Converts one file of records. `known` and `scored` are the records of the files before it."""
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
    """From format 1 to format 2. A run's outcomes stand in earlier files."""
    fits, evaluations, runs = [], [], {}
    for key, outcome in old.get("outcomes", {}).items():
        shared = {name: outcome[name] for name in ("layers", "started", "ended", "device")}
        shared |= {"error": outcome.get("error"), "episodes": outcome.get("episodes", [])}
        members = outcome["fits"] or [{"status": "failed", "seconds": outcome["lost_seconds"]}]
        keys = _member_keys(key, len(members))
        fits += [shared | fit | {"key": k} for k, fit in zip(keys, members, strict=True)]
        if outcome["scores"]:
            about = {"key": key, "fits": keys, "started": shared["ended"], "ended": shared["ended"]}
            evaluations.append(about | {"scores": outcome["scores"], "known_metrics": _METRICS})

    def members_of(key: str) -> list[str]:
        count = 1
        while f"{key}.{count}" in known:
            count += 1
        return _member_keys(key, count)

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


def upgrade_card(old: Json) -> Json:
    if old["format"] == 1:
        networks = [
            {"replica": replica, "rule": old["learning"], "settings": {}}
            for replica in range(len(old["start_rates"]))
        ]
        renamed = {"code": old["own"], "info": old["facts"]}
        old = old | renamed | {"networks": networks, "by_row": False}
    return old | {"format": FORMAT}


class Folder(Protocol):
    format_1_samples: list[int]
    runs: dict[str, RunRecord]
    evaluations: dict[str, Evaluation]

    def has_begun(self, fit: str) -> bool: ...


class Format1Keys:
    """The keys that one arm's work had in format 1. An answer is empty if the folder lacks it."""

    def __init__(self, folder: Folder, origin: Sequence[object], settings: Json) -> None:
        """`origin` is the versions, the data's digest, the model, the method and its redos."""
        self.folder, self.settings = folder, settings
        self._scored: set[str] = set()
        kept = without_later_keys(settings)
        apart = _MACHINE_KEYS + _EVALUATION_KEYS + _RUN_KEYS
        shared = {key: value for key, value in kept.items() if key not in apart}
        # The number of test samples was part of a training's key. The arm's own comes first.
        before = folder.format_1_samples
        self._identities = [
            _digest(*origin, shared | {"test.samples": samples})
            for samples in ([settings.get("test.samples"), *before] if before else [])
        ]

    def run(self, first_seed: int | None, seed: int) -> str | None:
        if any(map(self.settings.get, _EVALUATION_KEYS)):
            return None
        choices = [self.settings.get(key) for key in _RUN_KEYS]
        keys = (_digest(identity, choices, first_seed, seed) for identity in self._identities[:1])
        return next((key for key in keys if key in self.folder.runs), None)

    def fits(self, specs: Sequence[FitSpec], earlier: Sequence[Fit]) -> list[str]:
        """For what a run asks at once, after the fits that it has had."""
        for place, identity in enumerate(self._identities):
            for training in self._trainings(specs, earlier):
                if self.folder.has_begun(key := _digest(identity, training)):
                    self._scored.update([key] if place == 0 else [])
                    return _member_keys(key, len(specs))
        return []

    def evaluation(self, first_fit: str) -> str | None:
        return first_fit if first_fit in self._scored & self.folder.evaluations.keys() else None

    def _trainings(self, specs: Sequence[FitSpec], earlier: Sequence[Fit]) -> list[str]:
        """As they were written. Whether a search was by layer is not in the settings."""
        spec, settings, trial, to_beat = specs[0], self.settings, None, None
        if len(earlier) < settings.get("search.trials", 0):
            trial, lineage = len(earlier), ""
            for fit in earlier:
                curve = {check.step: check.loss for check in fit.checks if check.loss is not None}
                past = f"PastTrial(status={fit.status!r}, rates={fit.start_rates}, curve={curve})"
                lineage = hashlib.sha256(f"{lineage}{past}".encode()).hexdigest()
            losses = (fit.validation_loss for fit in earlier if fit.status == "ok")
            to_beat = min((loss for loss in losses if loss is not None), default=None)
            low, high, first, startup, warmup, prune = (
                settings[f"search.{name}"]
                for name in ("low", "high", "first", "startup", "warmup", "prune")
            )
            warmup = math.ceil(warmup * settings["train.steps"]) if prune else None
            rates = [
                f"Trial(seed={spec.seed}, space=Space(low={low}, high={high}, first={first}, "
                f"layerwise={layerwise}, startup={startup}, warmup_steps={warmup}), "
                f"lineage={lineage!r})"
                for layerwise in (False, True)
            ]
        elif isinstance(spec.rates, Given):
            given = spec.rates.rates
            rates = [f"Given(rates={tuple(given) if isinstance(given, Sequence) else (given,)})"]
        else:
            rates = [f"RandomStart(seed={spec.seed})"]
        steps = tuple(member.last_step for member in specs) if spec.refit else None
        return [
            f"Training(seed={spec.seed}, learning={spec.rule!r}, rates={written}, "
            f"networks={len(specs)}, refit_steps={steps}, trial={trial}, to_beat={to_beat})"
            for written in rates
        ]


def _member_keys(key: str, count: int) -> list[str]:
    return [key, *(f"{key}.{replica}" for replica in range(1, count))]


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]
