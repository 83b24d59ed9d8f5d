"""Converts the configs that study folders and saved models hold, on reading.

A stored config lists every key that its release had. Keys that came later take the value at which
all is as it was. The keys `heldout.noise` and `heldout.pool` are gone, with the first release's
held-out rule. A folder that used that rule keeps them in its config.yaml, so that it goes on
finding its results, but they are taken out before the config reaches a plan.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from datamodules.core.errors import InputError
from study.config.keys import Flat, flatten
from study.config.loading import Override, Source, read_document, resolve
from study.config.parsing import parse_override
from study.config.schema import Study
from study.identity import HELDOUT_RULE, LATER_KEYS
from study.store.runs import Arm

FIRST_HELDOUT_RULE = {"heldout.noise": "relaxed", "heldout.pool": "all"}


@dataclass(frozen=True)
class Config:
    """A study's config in the present format, with the held-out rule that a stored one names.

    Attributes:
        study: The config.
        rule: The values of the removed keys `heldout.noise` and `heldout.pool`.
        rule_by_dataset: Their values for single datasets, where those are set.
    """

    study: Study
    rule: Mapping[str, str] = field(default_factory=HELDOUT_RULE.copy)
    rule_by_dataset: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def heldout_rule(self, dataset: str) -> dict[str, str]:
        """Return the values of the removed keys that hold for this dataset."""
        return {**self.rule, **self.rule_by_dataset.get(dataset, {})}

    def to_store(self) -> Flat:
        """Return the config as the folder is to keep it."""
        per_dataset = dict(self.study.per_dataset)
        for dataset, rule in self.rule_by_dataset.items():
            if self.heldout_rule(dataset) != self.rule:
                per_dataset[dataset] = {**per_dataset.get(dataset, {}), **rule}
        removed = {} if self.rule == HELDOUT_RULE else self.rule
        return {**flatten(self.study), "per_dataset": per_dataset, **removed}

    def refuse_removed_rule(self, arm: Arm) -> None:
        """Raise an InputError if this arm would have to train with the removed held-out rule."""
        if (rule := self.heldout_rule(arm.dataset)) != HELDOUT_RULE:
            raise InputError(
                f"{arm.method} on {arm.dataset} would have to train with {_as_settings(rule)}, "
                "a rule that has been removed. Nothing was changed, and stored results still open. "
                f"Add {_as_settings(HELDOUT_RULE)} to train it anew with today's rule, or leave "
                "the method out."
            )


def load_config(source: Source, overrides: Sequence[Override] = ()) -> Config:
    """Load a study's config as `load_study` does, or that of a study folder of any release."""
    document = read_document(source)
    if not document.is_stored:
        return Config(resolve(document, overrides))
    pairs = [parse_override(item) if isinstance(item, str) else item for item in overrides]
    typed_rule = _rule_in(dict(pairs))
    others = [pair for pair in pairs if pair[0] not in HELDOUT_RULE]
    study = resolve(replace(document, values=upgrade_config(document.values)), others)

    is_first = _is_of_first_release(document.values)
    general = (FIRST_HELDOUT_RULE if is_first else HELDOUT_RULE) | _rule_in(document.values)
    per_dataset = document.values.get("per_dataset") or {}
    by_dataset = {name: _rule_in(entry) | typed_rule for name, entry in per_dataset.items()}
    return Config(study, general | typed_rule, by_dataset)


def upgrade_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a folder's or a saved model's config with the present keys, and the same meaning."""
    config = LATER_KEYS | without_removed_keys(stored)
    if _is_of_first_release(stored):  # It took no logarithms.
        config["data"] = {
            name: {"logarithmic": [], **entry} if "table" in entry else entry
            for name, entry in stored.get("data", {}).items()
        }
    return config


def without_removed_keys(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config without the removed keys, also within `sweep`, `tune` and `per_dataset`."""
    return {
        key: without_removed_keys(value) if isinstance(value, Mapping) else value
        for key, value in stored.items()
        if key not in HELDOUT_RULE
    }


def implied_settings(arm: Arm, config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that later config keys implicitly had for an earlier release's arm.

    Only the keys in sections that the arm read are included.
    """
    sections = {key.rpartition(".")[0] for key in arm.settings}
    implied = {
        key: value
        for key, value in (LATER_KEYS | FIRST_HELDOUT_RULE).items()
        if key not in config and key.rpartition(".")[0] in sections
    }
    if arm.metric == "calibration_rmse":  # Unless the arm says otherwise, it chose by the old one.
        implied["metric.version"] = 1
    return implied


def _is_of_first_release(stored: Mapping[str, Any]) -> bool:
    return "likelihood" not in stored


def _rule_in(values: Mapping[str, Any]) -> dict[str, str]:
    rule = {key: values[key] for key in HELDOUT_RULE if key in values}
    for key, value in rule.items():
        if value not in (HELDOUT_RULE[key], FIRST_HELDOUT_RULE[key]):
            raise InputError(
                f"{key}={value} is not valid. Today's rule is {_as_settings(HELDOUT_RULE)}."
            )
    return rule


def _as_settings(rule: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in rule.items())
