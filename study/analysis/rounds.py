"""Decides which methods get more seeds under `seeds=auto`, from the records alone."""

from dataclasses import dataclass, replace
from typing import Literal

from study.analysis.problem import Problem, problems
from study.analysis.recommendation import recommend
from study.analysis.selection import Selection
from study.analysis.verdicts import Answer, decide
from study.methods import NO_DROPOUT, SLOWER

ROUNDS = (5, 10, 20)
"""The number of seeds after each round. On resampled splits, more would barely narrow an interval.

The levels in `statistics.py` hold for these looks, and benchmarks/verdicts.py checks that they do.
"""
_LEAST_CHANCE = 0.2
"""The chance to decide an answer that the remaining rounds need, for it to get another."""


@dataclass(frozen=True)
class SeedPlan:
    """The seeds that one dataset and model should have, given the rounds that have finished."""

    seeds: dict[str, int]
    """Each method's total number of seeds."""
    reason: Literal["running", "decided", "cannot-help", "last-round"]
    """Why no further round follows, or `running` while one is due."""
    methods: tuple[str, ...] = ()
    """The methods of the round that is due."""

    @property
    def done(self) -> bool:
        """Whether all of these runs have finished, and no further round follows."""
        return self.reason != "running"


def plan_all_seeds(selection: Selection) -> dict[tuple[str, str], SeedPlan]:
    """Return the plan of each dataset and model."""
    return {(each.dataset, each.model): plan_seeds(each) for each in problems(selection)}


def plan_seeds(problem: Problem) -> SeedPlan:
    """Replay the rounds, up to the first that is unfinished or after which none is needed.

    Each round is decided from the seeds of the rounds before it. So whatever else the folder
    holds, and wherever a run was interrupted, the same rounds follow.
    """
    finished = set(zip(problem.results.method, problem.results.seed, strict=True))
    seeds = {arm.method: 0 for arm in problem.base_arms}
    due = tuple(seeds)
    for count in ROUNDS:
        seeds = seeds | dict.fromkeys(due, count)
        if any((method, seed) not in finished for method in due for seed in range(count)):
            return SeedPlan(seeds, "running", due)
        so_far = replace(problem, seeds=seeds)
        open_answers = [answer for answer in decide(so_far) if answer.needs_seeds]
        if count == ROUNDS[-1]:
            break
        in_question = _in_question(so_far, open_answers)
        due = tuple(method for method in seeds if method in in_question)
        if not due:
            return SeedPlan(seeds, "cannot-help" if open_answers else "decided")
    return SeedPlan(seeds, "last-round" if open_answers else "decided")


def _in_question(problem: Problem, open_answers: list[Answer]) -> set[str]:
    """Return the methods whose further seeds could decide an answer or change the choice."""
    methods: set[str] = set()
    for answer in filter(_can_be_decided, open_answers):
        methods |= {*answer.candidates, str(answer.method), str(answer.against)}
    if methods & {NO_DROPOUT, SLOWER}:
        methods |= {NO_DROPOUT, SLOWER}  # Dropout has to beat both, on the same seeds.
    if found := recommend(problem):
        methods |= set(found.rivals)
        if methods:
            methods.add(found.method)
    return methods


def _can_be_decided(answer: Answer) -> bool:
    found = answer.comparison
    if not found or found.seeds < 2:  # The other seeds failed, and further ones would too.
        return False
    return found.chance_to_decide(answer.edge, ROUNDS[-1], found.level) >= _LEAST_CHANCE
