"""One dataset with one model: what a figure, or a group of table rows, is about."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from datamodules.core.dataset import DatasetInfo
from study.analysis.selection import Selection
from study.analysis.statistics import Comparison
from study.metrics.registry import METRICS
from study.report import style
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
    def base_runs(self) -> list[Run]:
        own = self.dataset, self.model, BASE
        runs = self.selection.runs
        return [run for run in runs if (run.arm.dataset, run.arm.model, run.arm.condition) == own]

    @property
    def metric(self) -> str:
        """What the study goes by."""
        return self.base_arms[0].metric

    @property
    def inference(self) -> str:
        return self.base_arms[0].inference

    @property
    def baselines(self) -> list[str]:
        """What learned rates are set against: the searches, and what the user brought."""
        own = [arm.method for arm in self.base_arms if arm.method == "as-is" or arm.is_own_method]
        return self.searches + own

    @property
    def learned(self) -> list[str]:
        """The methods that learn their rates, `concrete-heldout` first."""
        methods = {run.arm.method for run in self.base_runs if run.learns_rates}
        return sorted(methods, key=lambda method: (method != "concrete-heldout", method))

    @property
    def searches(self) -> list[str]:
        return sorted({run.arm.method for run in self.base_runs if run.trials})

    @property
    def feature_seconds(self) -> float | None:
        pretrained = "backbone.source" in self.arms[0].settings
        return self.selection.manifest.feature_seconds.get(self.dataset) if pretrained else None

    def arm(self, method: str) -> Arm:
        return next(arm for arm in self.base_arms if arm.method == method)

    def settings(self, method: str) -> dict[str, Any]:
        return self.arm(method).settings

    def rows(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[(table.dataset == self.dataset) & (table.model == self.model)]

    def base(self, table: pd.DataFrame) -> pd.DataFrame:
        """Its rows in the base condition, under its inference where the table has both kinds."""
        table = self.rows(table[table.condition == BASE])
        return table[table.inference == self.inference] if "inference" in table else table

    def chosen_rates(self) -> pd.DataFrame:
        """The base condition's rates, of the methods that learn them or search for them."""
        rates = self.base(self.selection.dropout)
        return rates[rates.method.isin(self.learned + self.searches)].dropna(subset="p")

    def compare(self, method: str, against: str, metric: str) -> Comparison | None:
        results = self._results
        return self.paired(
            results[results.method == method], results[results.method == against], metric
        )

    def paired(self, runs: pd.DataFrame, against: pd.DataFrame, metric: str) -> Comparison | None:
        """Over the seeds for which both have the metric, if there are any."""
        own, other = (table[metric].set_axis(table.seed) for table in (runs, against))
        differences = (own - other).dropna()
        if differences.empty:
            return None
        info, rope = self.info, getattr(self.selection.options.rope, metric, 0.0)
        return Comparison.of(
            differences,
            correlation=info.test_rows / info.rows if info.resampled else 0.0,
            rope=rope * other.mean() if METRICS[metric].relative else rope,
            lower_is_better=METRICS[metric].better == "lower",
        )

    def figure(
        self, rows: int = 1, columns: int = 1, height: float = 2.6
    ) -> tuple[Figure, list[Axes]]:
        return style.new_figure(self.name, (self.selection.options.width, height), rows, columns)

    def legend(self, figure: Figure, methods: Sequence[str], extra: Sequence[Artist] = ()) -> None:
        style.method_legend(figure, {m: self.selection.label(m) for m in methods}, extra)

    @cached_property
    def _results(self) -> pd.DataFrame:
        return self.base(self.selection.results)


def problems(selection: Selection) -> list[Problem]:
    pairs = dict.fromkeys((arm.dataset, arm.model) for arm in selection.manifest.arms)
    return [Problem(selection, *pair) for pair in pairs]


def spaced(layers: list[str], most: int) -> list[str]:
    """At most this many layers, evenly from the first to the last."""
    count = min(most, len(layers))
    return [layers[round(i * (len(layers) - 1) / max(1, count - 1))] for i in range(count)]
