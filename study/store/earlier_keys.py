"""Finds a plan's work under the keys that an earlier release recorded it by.

Records are never rewritten, and their keys cannot be converted ahead of time, since a key does not
say what it is the digest of. So a folder that began in an earlier format translates each key that
it is asked for. A plan sees nothing of this: it gets an `Identity` either way.
"""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from datamodules.core.dataset import Dataset
from datamodules.tables.table import Table
from datamodules.text.texts import Texts
from study.config.schema import Settings
from study.core.keys import digest
from study.core.records import FORMAT, Fit
from study.core.requests import FitRequest
from study.core.specs import FitSpec, Given, Setup
from study.identity import HELDOUT_RULE, Identity, Json
from study.store.configs import FIRST_HELDOUT_RULE, Config
from study.store.earlier_digests import earlier_data_digest, earlier_model_digest
from study.store.folder import StudyFolder
from study.store.migrations import member_keys
from study.store.predictions import stored_row_numbers

_RUN_KEYS = ("refit", "search.trials", "search.shared")
_RELAXED_RULE_ROWS = 32  # What `heldout.rows=auto` meant on a table.


class FolderKeys:
    """A translator from an arm's identity to the keys under which one folder records its work."""

    def __init__(self, folder: StudyFolder, config: Config) -> None:
        self._folder, self._config = folder, config
        self.earlier_digests: dict[str, str] = {}
        """By present digest, what the data and models so far were called in formats 1 and 2."""
        self._seen: set[Dataset] = set()

    def __call__(self, identity: Identity, dataset: str, requested: Settings) -> Identity:
        """Return the identity as this folder knows it.

        Args:
            identity: An arm's identity in the present format.
            dataset: The name of its dataset.
            requested: Its settings as the config has them, before any `auto` is resolved.
        """
        earlier_model = self._note_digests(identity.setup)
        rule: Json = self._config.heldout_rule(dataset)
        began_in = self._folder.began_in
        if began_in.format == FORMAT and rule == HELDOUT_RULE:
            return identity

        info = identity.setup.network.info
        is_table = info.layout in ("rows", "other") and info.task != "segmentation"
        if rule["heldout.noise"] == "relaxed" and requested.heldout.rows == "auto" and is_table:
            rule["heldout.rows"] = _RELAXED_RULE_ROWS
        digests = {}
        if began_in.format < FORMAT and info.digest in self.earlier_digests:
            digests["data"] = self.earlier_digests[info.digest]
        if began_in.format < FORMAT and earlier_model:
            digests["model.digest"] = earlier_model
        given = {each.name: getattr(identity, each.name) for each in fields(identity) if each.init}
        kind = _Format1 if began_in.format == 1 else _Format2
        return kind(**given, digests=digests, rule=rule, folder=self._folder)

    def _note_digests(self, setup: Setup) -> str | None:
        """Note the setup's earlier digests, and return that of its pretrained model, if any."""
        if setup.dataset not in self._seen:
            self._seen.add(setup.dataset)
            if earlier_data := earlier_data_digest(setup.dataset):
                self.earlier_digests[setup.dataset.info.digest] = earlier_data
        pretrained, earlier_model = setup.network.code.pretrained, earlier_model_digest(setup)
        if pretrained and earlier_model:
            self.earlier_digests[pretrained.digest] = earlier_model
        return earlier_model


@dataclass(frozen=True, eq=False, kw_only=True)
class _Format2(Identity):
    """An identity with the keys of format 2.

    They differ from today's in some digests, in the held-out rule, and in not covering row numbers.
    """

    digests: Mapping[str, str]
    rule: Mapping[str, Any]
    folder: StudyFolder

    @cached_property
    def origin(self) -> Json:
        return {**super().origin, **self.digests}

    @cached_property
    def row_numbers(self) -> Json:
        return {}

    def run_key(self, seed: int) -> str:
        key = self._earlier_run_key(seed)
        record = self.folder.runs.get(key)
        return self._for_present_rows(key, record.evaluation if record else None, seed)

    def evaluation_key(
        self,
        seed: int,
        fits: Sequence[FitRequest],
        step: str | None,
        step_fitted_to: Sequence[FitRequest],
    ) -> str:
        key = self._earlier_evaluation_key(seed, fits, step, step_fitted_to)
        return self._for_present_rows(key, key, seed)

    def _earlier_run_key(self, seed: int) -> str:
        return super().run_key(seed)

    def _earlier_evaluation_key(
        self,
        seed: int,
        fits: Sequence[FitRequest],
        step: str | None,
        step_fitted_to: Sequence[FitRequest],
    ) -> str:
        return super().evaluation_key(seed, fits, step, step_fitted_to)

    def _for_present_rows(self, key: str, evaluation: str | None, seed: int) -> str:
        """Return another key if the evaluation's test rows have since moved in the user's file.

        These formats' keys do not tell, but the stored predictions do.
        """
        dataset, path = self.setup.dataset, self.folder.weights.rows(evaluation)
        if not (path and isinstance(dataset, Table | Texts) and dataset.file_rows is not None):
            return key
        present = dataset.file_rows[dataset.split(len(dataset.targets), [seed]).test[0]].tolist()
        return key if stored_row_numbers(path) in (None, present) else digest([key, present])

    def values_of(self, keys: Sequence[str], settings: Settings) -> Json:
        values = super().values_of(keys, settings)
        return values | {key: value for key, value in self.rule.items() if key in values}

    def determining(self, values: Mapping[str, Any]) -> Json:
        items = super().determining(values).items()
        return {
            key: value for key, value in items if (key, value) not in FIRST_HELDOUT_RULE.items()
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class _Format1(_Format2):
    """An identity that finds work under the keys of format 1. New work gets those of format 2."""

    _with_same_samples: set[str] = field(default_factory=set, init=False)
    """The fits whose stored test scores are from as many samples as the arm asks for."""

    def _earlier_run_key(self, seed: int) -> str:
        choices = [self.settings.get(key) for key in _RUN_KEYS]
        key = _digest(self._arm_digests[0], choices, self.searching_seed, seed)
        if key in self.folder.runs and not self.step and not self.settings.get("shift"):
            return key
        return super()._earlier_run_key(seed)

    def fit_keys(self, specs: Sequence[FitSpec], earlier: Sequence[Fit]) -> list[str]:
        for index, arm_digest in enumerate(self._arm_digests):
            for training in self._trainings(specs, earlier):
                key = _digest(arm_digest, training)
                if self.folder.has_begun(key):
                    if index == 0:
                        self._with_same_samples.add(key)
                    return member_keys(key, len(specs))
        return super().fit_keys(specs, earlier)

    def _earlier_evaluation_key(
        self,
        seed: int,
        fits: Sequence[FitRequest],
        step: str | None,
        step_fitted_to: Sequence[FitRequest],
    ) -> str:
        key = fits[0].key  # A fit and its test scores were one record.
        if not step and key in self._with_same_samples and key in self.folder.evaluations:
            return key
        return super()._earlier_evaluation_key(seed, fits, step, step_fitted_to)

    @cached_property
    def _arm_digests(self) -> list[str]:
        """The arm's digest for each number of test samples, beginning with the arm's own.

        In format 1, a fit's key depended on that number.
        """
        model = self.setup.network.model
        origin = self.versions, self.origin["data"], model, self.base_method, self.redone
        settings = self.determining(self.settings)
        shared = {key: settings[key] for key in settings.keys() - {"shift", *_RUN_KEYS}}
        counts = self.settings.get("test.samples"), *self.folder.began_in.test_samples
        return [_digest(*origin, shared | {"test.samples": count}) for count in counts]

    def _trainings(self, specs: Sequence[FitSpec], earlier: Sequence[Fit]) -> list[str]:
        """Return the texts by which format 1 may have described these fits in their key.

        A trial has two, since the settings do not tell whether its search was by layer.
        """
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


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]
