"""One dataset with one model: what a figure, or a group of table rows, is about."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from datamodules.core.descriptions import DatasetInfo
from study.analysis.selection import Selection
from study.analysis.statistics import Comparison
from study.methods import method_for, rank
from study.methods.base import Role
from study.metrics import METRICS
from study.store.runs import BASE, Arm, Run


@dataclass(frozen=True)
class Problem:
    selection: Selection
    dataset: str
    model: str

    @cached_property
    def _names(self) -> list[str]:
        """The dataset, with the model where the study has several for it."""
        models = {arm.model for arm in self.selection.manifest.arms if arm.dataset == self.dataset}
        return [self.dataset] if len(models) == 1 else [self.dataset, self.model]

    @property
    def name(self) -> str:
        return " ".join(map(self.selection.label, self._names))

    @property
    def stem(self) -> str:
        """For file names, which labels do not change. A digest keeps unusual names apart."""
        name = "-".join(self._names)
        safe = re.sub(r"[^A-Za-z0-9_.-]+", "-", name)[:60]
        return name if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"

    @property
    def info(self) -> DatasetInfo:
        return self.selection.manifest.datasets[self.dataset]

    @cached_property
    def arms(self) -> list[Arm]:
        arms = self.selection.manifest.arms
        return [arm for arm in arms if (arm.dataset, arm.model) == (self.dataset, self.model)]

    @property
    def base_arms(self) -> list[Arm]:
        return [arm for arm in self.arms if arm.condition == BASE]

    @cached_property
    def runs(self) -> list[Run]:
        pair = self.dataset, self.model
        return [run for run in self.selection.runs if run.arm.series[:2] == pair]

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row per finished run of the base condition."""
        return self.base(self.selection.results)

    @property
    def metric(self) -> str:
        """What the study goes by."""
        return self.base_arms[0].metric

    @property
    def inference(self) -> str:
        return self.base_arms[0].inference

    @property
    def learned(self) -> list[str]:
        return sorted(self.methods("learned"), key=lambda method: (rank(method), method))

    @property
    def searched(self) -> list[str]:
        return sorted(self.methods("searched"), key=lambda method: (rank(method), method))

    def methods(self, role: Role) -> list[str]:
        """Those that have finished a run, in the study's order."""
        return [name for name in self.results.method.unique() if method_for(name).role == role]

    def lost_seeds(self, method: str) -> int:
        return int(((self.results.method == method) & (self.results.status != "ok")).sum())

    def rows(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[(table.dataset == self.dataset) & (table.model == self.model)]

    def base(self, table: pd.DataFrame) -> pd.DataFrame:
        """Its rows in the base condition, under its inference where the table has both kinds."""
        table = self.rows(table[table.condition == BASE])
        return table[table.inference == self.inference] if "inference" in table else table

    def chosen_rates(self) -> pd.DataFrame:
        """The base condition's rates, of the methods that learn them or search for them."""
        rates = without_posthoc(self.base(self.selection.dropout))
        return rates[rates.method.isin(self.learned + self.searched)].dropna(subset="p")

    def compare(self, method: str, against: str, metric: str) -> Comparison | None:
        runs, baseline = (self.results[self.results.method == name] for name in (method, against))
        return self.paired(runs, baseline, metric)

    def paired(self, runs: pd.DataFrame, against: pd.DataFrame, metric: str) -> Comparison | None:
        """Over the seeds for which both have the metric, if there are any."""
        scores, baseline = (table[metric].set_axis(table.seed) for table in (runs, against))
        differences = (scores - baseline).dropna()
        if differences.empty:
            return None
        info, rope = self.info, getattr(self.selection.options.rope, metric, 0.0)
        return Comparison.of(
            differences,
            correlation=info.test_rows / info.rows if info.resampled else 0.0,
            rope=rope * baseline.mean() if METRICS[metric].relative else rope,
            lower_is_better=METRICS[metric].better == "lower",
        )


def problems(selection: Selection) -> list[Problem]:
    pairs = dict.fromkeys((arm.dataset, arm.model) for arm in selection.manifest.arms)
    return [Problem(selection, *pair) for pair in pairs]


def without_posthoc(table: pd.DataFrame) -> pd.DataFrame:
    """For rates and trials, which a post-hoc step shares with its base."""
    return table[table.method.isin([name for name in table.method.unique() if not rank(name)[0]])]


def spaced(layers: list[str], most: int) -> list[str]:
    """At most this many layers, evenly from the first to the last."""
    count = min(most, len(layers))
    return [layers[round(i * (len(layers) - 1) / max(1, count - 1))] for i in range(count)]
