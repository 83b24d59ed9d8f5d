"""Expands a study's per-dataset settings and its sweep. Needs no data, so errors come at once."""

from collections.abc import Iterator
from typing import NamedTuple

from datamodules.catalog import DATASETS
from datamodules.errors import unknown
from study.config.keys import SETTING_KEYS, as_typed, flatten, validate
from study.config.schema import Settings, Study
from study.methods import METHODS, reads
from study.running.records import BASE


class Variant(NamedTuple):
    dataset: str
    method: str
    condition: str
    settings: Settings
    seeds: list[int]


def variants(study: Study) -> Iterator[Variant]:
    for name in (*study.datasets, *study.per_dataset):
        if name not in DATASETS:
            raise unknown("dataset", name, DATASETS)
    for dataset in study.datasets:
        flat = flatten(study) | study.per_dataset.get(dataset, {})
        own = validate(Study, flat, f" (in per_dataset.{dataset})")
        conditions = list(_conditions(own))
        for method in own.methods:
            if method not in METHODS:
                raise unknown("method", method, METHODS)
            for key, condition, settings in conditions:
                if key is None or reads(method, key):
                    yield Variant(dataset, method, condition, settings, own.seeds)


def _conditions(study: Study) -> Iterator[tuple[str | None, str, Settings]]:
    """The base, then each swept value that differs from it, with the key that was varied."""
    base = {key: value for key, value in flatten(study).items() if key in SETTING_KEYS}
    yield None, BASE, validate(Settings, base)
    for key, values in study.sweep.items():
        seen = [base[key]]
        for value in values:
            settings = validate(Settings, base | {key: value}, " (in the sweep)")
            if (checked := flatten(settings)[key]) not in seen:
                seen.append(checked)
                yield key, f"{key}={as_typed(checked)}", settings
