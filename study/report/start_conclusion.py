"""The finding that opens the page's section on robustness: whether the starting rate matters."""

from typing import NamedTuple

import pandas as pd

from study.analysis.problem import Problem
from study.analysis.robustness import robustness, varies_start
from study.analysis.statistics import Comparison
from study.report.conclusions import Boards, Conclusion, conclude, datasets_named
from study.report.early_models import saved_too_early
from study.report.numbers import counted, rate_range
from study.report.recommendation import quoted
from study.report.tables import least_agreeing

_RATES_AGREE_WITHIN = 0.05


class _Effect(NamedTuple):
    """What the start did to one learned method on one dataset."""

    problem: Problem
    method: str
    layers: pd.DataFrame
    """Its rows of `robustness`."""
    gap: Comparison
    """The test NLL from its best start against that from its worst."""

    @property
    def matters(self) -> bool:
        return self.gap.verdict == "better"

    @property
    def is_tie(self) -> bool:
        return self.gap.seeds > 1 and self.gap.gain <= self.gap.rope


def starting_rate(boards: Boards) -> Conclusion:
    """Return whether a learned method's score and rates depend on where the rates start."""
    table = robustness(boards[0][0].selection)
    effects, details, untested = [], [], []
    for problem, _ in boards:
        if found := _effects(problem, table):
            details.append((problem.name, [_verdict(found), *map(_rates, found)]))
        else:
            untested.append(problem.name)
            details.append((problem.name, ["No two starting rates were compared here."]))
        effects += found
    if not effects:
        return conclude(boards, _why_untested(boards), [])
    summary = _verdict(effects, name_datasets=True)
    if untested:
        summary += f" It was not tested on {datasets_named(untested)}."
    return conclude(boards, summary, details)


def start_matters(problem: Problem, table: pd.DataFrame) -> dict[str, bool]:
    """Return for each method in this table of `robustness` whether its start clearly matters."""
    return {effect.method: effect.matters for effect in _effects(problem, table)}


def _effects(problem: Problem, table: pd.DataFrame) -> list[_Effect]:
    """Compare each method's best start with its worst, on the runs that `robustness` uses."""
    results = problem.rows(problem.selection.results).query("inference == 'mc' and status == 'ok'")
    results = results[varies_start(results.condition)]
    effects = []
    for method, layers in problem.rows(table).groupby("method", sort=False):
        runs = results[results.method == method]
        nll = runs.pivot(index="seed", columns="condition", values="nll").dropna()
        runs, means = runs[runs.seed.isin(nll.index)], nll.mean()
        best, worst = (runs[runs.condition == end] for end in (means.idxmin(), means.idxmax()))
        if found := problem.paired(best, worst, "nll"):
            effects.append(_Effect(problem, str(method), layers, found))
    return effects


def _verdict(effects: list[_Effect], name_datasets: bool = False) -> str:
    """Return one sentence on the largest effect that is clear, or else no tie, or else any."""
    largest = max(effects, key=lambda effect: (effect.matters, not effect.is_tie, effect.gap.gain))
    gap = largest.gap
    place = f" on {largest.problem.name}" if name_datasets else ""
    if largest.matters:
        return (
            "The starting rate matters: it moved the mean test NLL of "
            f"{quoted(largest.problem, largest.method)}{place} by {gap.gain:.3f} nats, which is "
            "clearly more than a tie."
        )
    names = list(dict.fromkeys(effect.problem.name for effect in effects))
    places = f" on {datasets_named(names)}" if name_datasets else ""
    size = f"{gap.gain:.3f}" if gap.gain >= 0.001 else "under 0.001"
    if not largest.is_tie:
        return (
            f"The starting rate has no clear effect on the score{places}: it moved the mean test "
            f"NLL of {quoted(largest.problem, largest.method)}{place} by {size} nats, which "
            f"{counted(gap.seeds, 'seed')} cannot tell from a tie (under {gap.rope:.2g})."
        )
    most = "at most " if gap.gain >= 0.001 else ""
    return (
        f"The starting rate hardly matters for the score{places}: it moved a learned method's mean "
        f"test NLL by {most}{size} nats, which is a tie (under {gap.rope:.2g})."
    )


def _rates(effect: _Effect) -> str:
    conditions = pd.Series([arm.condition for arm in effect.problem.arms]).drop_duplicates()
    early = saved_too_early(effect.problem, effect.method, conditions[varies_start(conditions)])
    return " ".join([_agreement(effect), *early])


def _agreement(effect: _Effect) -> str:
    layer, name = least_agreeing(effect.layers), quoted(effect.problem, effect.method)
    opening = f"From {layer.starts} starts, the saved rates of {name}"
    if rate_range([0, effect.layers.saved_high.max()]) == "0":
        return f"{opening} all fell to 0."
    if layer.saved_high - layer.saved_low <= _RATES_AGREE_WITHIN:
        return f"{opening} agree to within {_RATES_AGREE_WITHIN}."
    ends = rate_range([layer.saved_low, layer.saved_high])
    return f"{opening} differ: in the layer {layer.layer} they range from {ends}."


def _why_untested(boards: Boards) -> str:
    arms = boards[0][0].selection.manifest.arms
    if any(arm.swept_key == "init_p" for arm in arms):
        return "No seed has ended well from every starting rate, so its effect is unknown."
    if any(arm.role == "learned" for arm in arms):
        return (
            "This study used one starting rate, so it does not show whether the start matters; "
            "sweep.init_p=0.01,0.1,0.5 would test that."
        )
    return "No method here learns its dropout rates, so there is no starting rate to vary."
