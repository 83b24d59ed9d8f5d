"""A problem, which is one dataset with one model, and the comparisons of its methods."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from datamodules.core.descriptions import DatasetInfo
from study.analysis.labels import method_explanation
from study.analysis.means import mean_or_nan, paired_differences, scores_by_seed
from study.analysis.options import CLASS_NLL_SHARE
from study.analysis.selection import Selection
from study.analysis.statistics import Comparison, Looks, Verdict, interval_level
from study.core.keys import file_stem
from study.methods import is_own, rank, split_name
from study.methods.base import Role
from study.metrics import METRICS
from study.posthoc import STEPS
from study.store.runs import BASE, Arm, Run

_HEADLINES = ("miou", "accuracy", "rmse")
_CALIBRATION = ("ece", "calibration_rmse")


@dataclass(frozen=True)
class Problem:
    """The runs of one dataset and model, with the paired comparisons of their methods."""

    selection: Selection
    dataset: str
    model: str
    seeds: dict[str, int] | None = None
    """If given, each method has only its seeds below this number, as after an earlier round."""

    @cached_property
    def shares_dataset(self) -> bool:
        """Whether the study has another model for the same dataset."""
        arms = self.selection.manifest.arms
        return any(arm.dataset == self.dataset and arm.model != self.model for arm in arms)

    @property
    def _names(self) -> list[str]:
        return [self.dataset, self.model] if self.shares_dataset else [self.dataset]

    @property
    def name(self) -> str:
        """The name that readers see, with the user's labels."""
        return " ".join(map(self.selection.label, self._names))

    @property
    def stem(self) -> str:
        """The name in file names, which labels do not change."""
        return file_stem("-".join(self._names))

    @property
    def info(self) -> DatasetInfo:
        return self.selection.manifest.datasets[self.dataset]

    @cached_property
    def arms(self) -> list[Arm]:
        """Its arms under every condition."""
        arms = self.selection.manifest.arms
        return [arm for arm in arms if (arm.dataset, arm.model) == (self.dataset, self.model)]

    @property
    def base_arms(self) -> list[Arm]:
        """Its arms under the base condition: one for each method."""
        return [arm for arm in self.arms if arm.condition == BASE]

    @cached_property
    def runs(self) -> list[Run]:
        """Its finished runs under every condition."""
        pair = self.dataset, self.model
        runs = [run for run in self.selection.runs if run.arm.series[:2] == pair]
        if self.seeds is None:
            return runs
        return [run for run in runs if run.seed < self.seeds.get(run.arm.method, 0)]

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row per finished run of the base condition."""
        results = self.base(self.selection.results)
        if self.seeds is None:
            return results
        return results[results.seed < results.method.map(self.seeds)]

    @cached_property
    def _by_method(self) -> dict[object, pd.DataFrame]:
        return dict(iter(self.results.groupby("method")))

    @property
    def metric(self) -> str:
        """The metric that the study optimises."""
        return self.base_arms[0].metric

    @property
    def ranking_metric(self) -> str:
        """The metric that ranks the methods: an agent's return, and otherwise the study's."""
        return "return" if self.info.task == "control" else self.metric

    @property
    def learning_metric(self) -> str:
        """The metric that shows whether anything was learned. A constant is well calibrated."""
        return "nll" if self.metric in _CALIBRATION else self.metric

    @property
    def inference(self) -> str:
        """Whether the study scores with MC dropout (`mc`) or with dropout off (`mean`)."""
        return self.base_arms[0].inference

    @property
    def correlation(self) -> float:
        """The correlation between seeds' scores: the test share, or 0 on a fixed split."""
        return self.info.test_rows / self.info.rows if self.info.resampled else 0.0

    @property
    def looks(self) -> Looks:
        """How often the answers can be looked at, which sets the level of their intervals."""
        if self.dataset in self.selection.manifest.extended:
            return "extended"
        return "rounds" if self.dataset in self.selection.manifest.auto_seeds else "once"

    @cached_property
    def with_controls(self) -> "Problem":
        """The problem with the controls that the answers need, even if the report hides them."""
        whole = self.selection.with_controls
        return self if whole is self.selection else replace(self, selection=whole)

    @property
    def unfiltered(self) -> "Problem":
        """The problem as the study itself saw it, whatever the report's options are."""
        return replace(self, selection=self.selection.unfiltered)

    @cached_property
    def finished(self) -> list[str]:
        """The methods that have finished a run, in the study's order."""
        return list(self.results.method.unique())

    @property
    def pair(self) -> list[str]:
        """The learned and the searched method that the answers test, if the study has them."""
        return self.learned[:1] + self.searched[:1]

    @property
    def learned(self) -> list[str]:
        """The finished methods that learn their rates, in the order of the registry."""
        return sorted(self.methods("learned"), key=lambda method: (rank(method), method))

    @property
    def searched(self) -> list[str]:
        """The finished methods that search for their rates, in the order of the registry."""
        return sorted(self.methods("searched"), key=lambda method: (rank(method), method))

    @property
    def own(self) -> list[str]:
        """The user's own methods that have finished a run, whatever their roles."""
        return [method for method in self.finished if is_own(method)]

    def methods(self, role: Role) -> list[str]:
        """Return the methods of this role that have finished a run."""
        roles = {arm.method: arm.role for arm in self.arms}
        return [name for name in self.finished if roles[name] == role]

    def planned(self, role: Role) -> list[str]:
        """Return the methods of this role, whether or not they have finished a run."""
        return sorted((arm.method for arm in self.base_arms if arm.role == role), key=rank)

    def is_echo(self, method: str) -> bool:
        """Return whether the method repeats another's predictions, as a conformal step does."""
        base, step = split_name(method)
        refit = any(arm.settings.get("refit") for arm in self.base_arms)
        return step in STEPS and STEPS[step].calibrates and base in self.finished and not refit

    def validation_loss(self, method: str) -> float:
        """Return the mean over seeds: infinity if one diverged, and NaN without runs."""
        fits = (r.chosen for r in self.runs if (r.arm.method, r.arm.condition) == (method, BASE))
        losses = [fit.validation_loss if fit.status == "ok" else math.inf for fit in fits]
        return float(pd.Series(losses, dtype=float).mean())

    def scores(self, metric: str) -> pd.DataFrame:
        """Return the finite test scores, with a row for each method and a column for each seed."""
        scored = self.results[(self.results.status == "ok") & np.isfinite(self.results[metric])]
        table: pd.DataFrame = scored.pivot_table(metric, index="method", columns="seed", sort=False)
        return table

    def finished_seeds(self, method: str) -> int:
        """Return on how many seeds the method has ended, well or not."""
        return int((self.results.method == method).sum())

    def lost_seeds(self, method: str) -> int:
        """Return on how many seeds the method diverged or crashed."""
        return int(((self.results.method == method) & (self.results.status != "ok")).sum())

    def methods_with_diagnostic(self, diagnostic: str) -> list[str]:
        """Return the methods that show a diagnostic on half of their seeds or more."""
        flagged = self.results.diagnostics.map(lambda names: diagnostic in names.split(";"))
        shares = flagged.astype(float).groupby(self.results.method, sort=False).mean()
        return list(shares.index[shares >= 0.5])

    def rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of a table that belong to this dataset and model."""
        return table[(table.dataset == self.dataset) & (table.model == self.model)]

    def base(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the problem's rows in the base condition, under the study's inference."""
        table = self.rows(table[table.condition == BASE])
        return table[table.inference == self.inference] if "inference" in table else table

    def chosen_rates(self) -> pd.DataFrame:
        """Return the base condition's rates for learned, searched and the user's own methods."""
        rates = without_posthoc(self.base(self.selection.dropout))
        return rates[rates.method.isin(self.learned + self.searched + self.own)].dropna(subset="p")

    def saved_rates(self, method: str) -> dict[str, float]:
        """Return each layer's median rate over the saved models, or nothing if all are 0."""
        medians = {layer: p for (name, layer), p in self._median_rates.items() if name == method}
        return medians if any(medians.values()) else {}

    @cached_property
    def _median_rates(self) -> dict[Any, float]:
        """The saved models' median rate, by method and layer."""
        rates = self.base(self.selection.dropout).dropna(subset="p")
        return rates.groupby(["method", "layer"], sort=False).p.median().to_dict()

    def explanation(self, method: str) -> str:
        """Return one sentence on what a method does, with its rate or its trials here."""
        settings = next((arm.settings for arm in self.base_arms if arm.method == method), None)
        return method_explanation(method, settings)

    def compare(self, method: str, against: str, metric: str) -> Comparison | None:
        """Return the paired comparison of two methods, or None if they share no seed."""
        if method not in self._by_method or against not in self._by_method:
            return None
        return self.paired(self._by_method[method], self._by_method[against], metric)

    def worse_headline(self, method: str, against: str) -> str | None:
        """Return mIoU, accuracy or RMSE if the method's mean is worse in it by more than a tie."""
        for metric in _HEADLINES:
            comparison = self.compare(method, against, metric)
            if metric != self.metric and comparison and comparison.gain < -comparison.rope:
                return metric
        return None

    def verdict(self, method: str, against: str, metric: str | None = None) -> Verdict:
        """Return the comparison's verdict. A worse headline metric rules out an equivalence."""
        comparison = self.compare(method, against, metric or self.metric)
        if not comparison or (
            comparison.verdict == "equivalent" and self.worse_headline(method, against)
        ):
            return "undecided"
        return comparison.verdict

    def paired(self, runs: pd.DataFrame, against: pd.DataFrame, metric: str) -> Comparison | None:
        """Compare two sets of results on the seeds where both have the metric, if there are any."""
        baseline = scores_by_seed(against, metric)
        if not (differences := paired_differences(scores_by_seed(runs, metric), baseline)):
            return None
        baseline_mean = mean_or_nan(baseline.values())
        info, ropes = self.info, self.selection.options.rope
        rope = getattr(ropes, metric, 0.0)
        if METRICS[metric].relative:
            rope *= baseline_mean
        is_default = metric not in ropes.model_fields_set  # type: ignore[attr-defined]
        if metric == "nll" and info.classes and is_default:
            rope = min(rope, CLASS_NLL_SHARE * baseline_mean)
        lower_is_better = METRICS[metric].better == "lower"
        comparison = Comparison.of(differences, self.correlation, float(rope), lower_is_better)
        return replace(
            comparison, level=interval_level(self.looks, info.resampled, comparison.seeds)
        )


def problems(selection: Selection) -> list[Problem]:
    """Return each dataset and model of the selection, in its order."""
    pairs = dict.fromkeys((arm.dataset, arm.model) for arm in selection.manifest.arms)
    return [Problem(selection, *pair) for pair in pairs]


def compute_column(results: pd.DataFrame) -> str:
    """Return the column that measures compute: `passes`, or `steps` if a run lacks those."""
    return "passes" if results.passes.notna().all() else "steps"


def without_posthoc(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out the rates or trials that a post-hoc step shares with its base.

    Where the base is not in the study, its first such step stands for it.
    """
    by_base: dict[str, str] = {}
    for name in sorted(table.method.unique(), key=rank):
        by_base.setdefault(split_name(name)[0], name)
    return table[table.method.isin(by_base.values())]
