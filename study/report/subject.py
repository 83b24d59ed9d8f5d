"""One dataset with one model: what a figure, or a group of table rows, is about."""

from dataclasses import dataclass

import pandas as pd

from datamodules.base import Facts
from study.running.records import BASE, Arm, Run
from study.running.tidy import Tidy


@dataclass(frozen=True)
class Subject:
    tidy: Tidy
    dataset: str
    model: str

    @property
    def name(self) -> str:
        """The dataset's name, with the model's where the study has several for it."""
        models = {arm.model for arm in self.tidy.manifest.arms if arm.dataset == self.dataset}
        return self.dataset if len(models) == 1 else f"{self.dataset} {self.model}"

    @property
    def facts(self) -> Facts:
        return self.tidy.manifest.datasets[self.dataset]

    @property
    def arms(self) -> list[Arm]:
        arms = self.tidy.manifest.arms
        return [arm for arm in arms if (arm.dataset, arm.model) == (self.dataset, self.model)]

    @property
    def base_arms(self) -> list[Arm]:
        return [arm for arm in self.arms if arm.condition == BASE]

    @property
    def base_runs(self) -> list[Run]:
        own = self.dataset, self.model, BASE
        return [r for r in self.tidy.runs if (r.arm.dataset, r.arm.model, r.arm.condition) == own]

    @property
    def feature_seconds(self) -> float | None:
        pretrained = "backbone.source" in self.arms[0].settings
        return self.tidy.manifest.feature_seconds.get(self.dataset) if pretrained else None

    def own(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[(table.dataset == self.dataset) & (table.model == self.model)]

    def base(self, table: pd.DataFrame) -> pd.DataFrame:
        """Its rows in the base condition, under MC inference where the table has both kinds."""
        table = self.own(table[table.condition == BASE])
        return table[table.inference == "mc"] if "inference" in table else table

    def chosen_rates(self) -> pd.DataFrame:
        """The base condition's rates, of the methods that learn them or search for them."""
        methods = {run.arm.method for run in self.base_runs if run.learns_rates or run.trials}
        rates = self.base(self.tidy.dropout)
        return rates[rates.method.isin(methods)].dropna(subset="p")


def subjects(tidy: Tidy) -> list[Subject]:
    pairs = dict.fromkeys((arm.dataset, arm.model) for arm in tidy.manifest.arms)
    return [Subject(tidy, *pair) for pair in pairs]


def spaced(layers: list[str], most: int) -> list[str]:
    """At most this many layers, evenly from the first to the last."""
    count = min(most, len(layers))
    return [layers[round(i * (len(layers) - 1) / max(1, count - 1))] for i in range(count)]
