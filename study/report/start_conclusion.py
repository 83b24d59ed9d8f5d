"""The finding that opens the page's section on robustness: whether the starting rate matters."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from study.analysis.leaderboard import Leaderboard
from study.analysis.problem import Problem
from study.analysis.robustness import robustness, start_effects, varies_start
from study.analysis.statistics import Comparison
from study.config.keys import as_typed
from study.report.caveats import saved_too_early, start_sensitivity
from study.report.conclusions import Boards, Conclusion, conclude, datasets_named
from study.report.numbers import amount, listed, rate_range
from study.report.recommendation import quoted
from study.report.sweep_table import swept_arms
from study.report.tables import least_agreeing
from study.store.runs import BASE

_RATES_AGREE_WITHIN = 0.05


class _Effect(NamedTuple):
    """The effect of the starting rate on one learned method, on one dataset."""

    problem: Problem
    method: str
    difference: Comparison
    """The test NLL from its best start, compared with that from its worst."""

    @property
    def matters(self) -> bool:
        """Whether the whole interval of the difference lies beyond a tie."""
        return self.difference.verdict == "better"

    @property
    def is_tie(self) -> bool:
        """Whether the interval rules out a difference that is larger than a tie."""
        return self.difference.no_better


def starting_rate(boards: Boards) -> Conclusion:
    """Return whether a learned method's score and rates depend on where the rates start."""
    table = robustness(boards[0][0].selection)
    every_effect, details, untested, sensitive = [], [], [], []
    for problem, board in boards:
        if not (effects := _effects(problem)):
            untested.append(problem.name)
            finding = "No two starting rates were compared here."
            details.append((problem.name, [finding, *_saved_early(problem)]))
            continue
        every_effect += effects
        finding = _verdict(effects)
        if warning := _could_change_the_choice(problem, board):
            sensitive.append(problem.name)
            finding += f" {warning}"
        rates = [sentence for effect in effects for sentence in _about_rates(effect, table)]
        details.append((problem.name, [finding, _starts(problem), *rates]))
    if not every_effect:
        conclusion = conclude(boards, _why_untested(boards), [])
        return conclusion._replace(details=_unlearned_rates(boards))
    summary = _verdict(every_effect, name_datasets=True)
    if sensitive:
        summary += f" On {datasets_named(sensitive)} it could change the recommendation."
    if untested:
        summary += f" It was not tested on {datasets_named(untested)}."
    return conclude(boards, summary, details)


def start_tags(problem: Problem, board: Leaderboard) -> dict[str, str]:
    """Return the finding in a few words, for each method that ran from several starting rates."""
    tags = {}
    for effect in _effects(problem):
        is_recommended = board.row(effect.method).recommended
        if effect.matters:
            tags[effect.method] = "score depends on start"
        elif is_recommended and start_sensitivity(problem, board.recommendation):
            tags[effect.method] = "start may change the choice"
        elif effect.is_tie:
            tags[effect.method] = "score robust to start"
        else:
            tags[effect.method] = "effect of start undecided"
    return tags


def _effects(problem: Problem) -> list[_Effect]:
    return [_Effect(problem, *pair) for pair in start_effects(problem).items()]


def _verdict(effects: Sequence[_Effect], name_datasets: bool = False) -> str:
    """Return one sentence on the largest effect. Clear effects come first, and ties last."""
    clear = [effect for effect in effects if effect.matters]
    undecided = [effect for effect in effects if not effect.matters and not effect.is_tie]
    shown = clear or undecided or effects
    largest = max(shown, key=lambda effect: effect.difference.gain)
    gain, seeds = largest.difference.gain, largest.difference.seeds
    names = list(dict.fromkeys(effect.problem.name for effect in shown))
    places = f" on {datasets_named(names)}" if name_datasets else ""
    subject = f"the mean test NLL of {quoted(largest.problem, largest.method)}"
    if len(names) > 1:
        subject += f" on {largest.problem.name}"
    size = f"{gain:.3f} nats" if gain >= 0.001 else "under 0.001 nats"
    if clear:
        return f"The starting rate matters{places}: it moved {subject} by {size}."
    if undecided:
        too_few = "one seed is too few" if seeds == 1 else f"{seeds} seeds are too few"
        return (
            f"It is undecided whether the starting rate matters{places}: it moved {subject} by "
            f"{size}, but {too_few} to tell."
        )
    return (
        f"The starting rate has little effect on the score{places}: at most, it moved {subject} "
        f"by {size}, which is treated as a tie."
    )


def _could_change_the_choice(problem: Problem, board: Leaderboard) -> str:
    """Return a warning if the start moves the recommended method by more than the tolerance."""
    recommendation = board.recommendation
    if not recommendation or not (spread := start_sensitivity(problem, recommendation)):
        return ""
    return (
        f"It could change the recommendation, since it moves "
        f"{quoted(problem, recommendation.method)} by {amount(spread, 'nll')} and the tolerance is "
        f"{amount(recommendation.tolerance, 'nll')}."
    )


def _unlearned_rates(boards: Boards) -> list[tuple[str, str]]:
    """Return the datasets whose models were saved before their rates had moved, with sentences."""
    sentences = {problem.name: _saved_early(problem) for problem, _ in boards}
    return [(name, " ".join(said)) for name, said in sentences.items() if said]


def _saved_early(problem: Problem) -> list[str]:
    sentences = []
    for method in problem.learned:
        if early := saved_too_early(problem, method, [BASE]):
            sentences += [f"Do not copy the rates of {quoted(problem, method)}.", *early]
    return sentences


def _starts(problem: Problem) -> str:
    values = (as_typed(arm.settings["init_p"]) for arm in swept_arms(problem, "init_p"))
    return f"The starting rates were {listed(list(dict.fromkeys(values)))}."


def _about_rates(effect: _Effect, table: pd.DataFrame) -> list[str]:
    """Return sentences on how the method's saved rates depend on the start."""
    problem = effect.problem
    layers = problem.rows(table[table.method == effect.method])
    if layers.empty:
        return []
    conditions = pd.Series([arm.condition for arm in problem.arms]).drop_duplicates()
    early = saved_too_early(problem, effect.method, conditions[varies_start(conditions)])
    return [f"The saved rates of {quoted(problem, effect.method)} {_agreement(layers)}.", *early]


def _agreement(layers: pd.DataFrame) -> str:
    layer = least_agreeing(layers)
    if rate_range([0, layers.saved_high.max()]) == "0":
        return "all fell to 0"
    if layer.saved_high - layer.saved_low <= _RATES_AGREE_WITHIN:
        return f"agree to within {_RATES_AGREE_WITHIN}"
    ends = rate_range([layer.saved_low, layer.saved_high])
    return f"differ: in the layer {layer.layer} they range from {ends}"


def _why_untested(boards: Boards) -> str:
    arms = boards[0][0].selection.manifest.arms
    if any(arm.swept_key == "init_p" for arm in arms):
        return "No seed has a score from every starting rate, so its effect is unknown."
    if any(arm.role == "learned" for arm in arms):
        return (
            "This study used one starting rate, so it does not show whether the start matters; "
            "sweep.init_p=0.01,0.1,0.5 would test that."
        )
    return "No method here learns its dropout rates, so there is no starting rate to vary."
