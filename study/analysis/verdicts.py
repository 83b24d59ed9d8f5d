"""The three questions, in order: does it learn, does dropout help, is learning p as good?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import nan
from typing import Literal, NamedTuple

import pandas as pd

from study.analysis.options import AGENT_ROPE
from study.analysis.problem import Problem, problems
from study.analysis.recommendation import recommend
from study.analysis.selection import Selection
from study.analysis.statistics import LEAST_SEEDS, Comparison, Forecast, interval_level
from study.methods import CHANCE, FIRST_LEARNED, FIRST_SEARCHED, NO_DROPOUT, SLOWER, method_for
from study.store.diagnostics import OVERFIT_EARLY

Reason = Literal[
    "missing",
    "unfinished",
    "unlearned",
    "noise-shape",
    "learning-rate",
    "overfit-early",
    "headline",
    "lost",
    "agent",
]
# These reasons go by means, which further seeds may overturn.
_OPEN_TO_SEEDS = (None, "learning-rate", "headline")


@dataclass(frozen=True)
class Answer:
    """The answer to one question, with the comparison that is its evidence."""

    value: str = "undecided"
    reason: Reason | None = None
    """The reason for the answer, where that is something other than the interval."""
    names: tuple[str, ...] = ()
    """The methods that are missing or unfinished, or the headline metric that is worse."""
    method: str | None = None
    against: str | None = None
    metric: str | None = None
    comparison: Comparison | None = None
    edge: float = 0.0
    """The edge of the region of equivalence, as a gain, that the interval has to clear."""
    candidates: Mapping[str, Comparison] = field(default_factory=dict)
    """The methods that were compared, of which `method` shows the answer best."""

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The least and the most that the best of the candidates gains. One seed gives none."""
        found = [each for each in self.candidates.values() if each.seeds > 1]
        if not found:
            return None
        return max(c.gain - c.margin for c in found), max(c.gain + c.margin for c in found)

    @property
    def needs_seeds(self) -> bool:
        """Whether its interval is too wide, and more seeds could also lift any other obstacle."""
        found = self.comparison
        if not found or self.value != "undecided" or self.reason not in _OPEN_TO_SEEDS:
            return False
        return found.seeds < LEAST_SEEDS or abs(found.gain - self.edge) < found.margin

    @property
    def forecast(self) -> Forecast | None:
        """How many seeds, added by hand, would decide it."""
        found = self.comparison
        if not (found and self.needs_seeds):
            return None
        level = interval_level("extended", found.correlation > 0, found.seeds)
        return found.forecast(self.edge, level)

    def withheld(self, reason: Reason, *names: str) -> "Answer":
        """Return the answer as undecided, for a reason other than its interval."""
        return replace(self, value="undecided", reason=reason, names=names)


class Answers(NamedTuple):
    """The answers to the three questions, by their column names in verdicts.csv."""

    learns: Answer
    dropout_helps: Answer
    verdict: Answer


def decide(problem: Problem) -> Answers:
    """Answer the three questions for one dataset and model."""
    problem = problem.with_controls
    if problem.info.task == "control":
        return Answers(_agent_learns(problem), Answer(reason="agent"), Answer(reason="agent"))
    learns, helps, verdict = _learns(problem), _dropout_helps(problem), _verdict(problem)
    if learns.reason == "noise-shape" or (learns.comparison and not _gains(learns)):
        verdict = replace(verdict.withheld("unlearned"), value="void")
        return Answers(learns, helps.withheld("unlearned"), verdict)
    if learns.value != "yes" and verdict.reason != "missing":
        verdict = verdict.withheld(learns.reason or "unlearned", *learns.names)
    return Answers(learns, helps, verdict)


def either_is_better(comparisons: Sequence[Comparison]) -> tuple[str, int, Comparison]:
    """Return whether any comparison shows a clear gain: `yes`, `no` or `undecided`.

    The result also has the index of the comparison that shows it best, and that comparison.
    """
    places = range(len(comparisons))
    if better := [place for place in places if comparisons[place].verdict == "better"]:
        return "yes", better[0], comparisons[better[0]]
    unclear = [place for place in places if not comparisons[place].no_better]
    best = max(unclear or places, key=lambda place: comparisons[place].gain)
    return "undecided" if unclear else "no", best, comparisons[best]


def is_as_good(comparison: Comparison) -> str:
    """Return whether to stop searching, given the learned rates' comparison with the search."""
    if comparison.no_worse:
        return "stop-searching"
    return "keep-searching" if comparison.verdict == "worse" else "undecided"


def _learns(problem: Problem) -> Answer:
    networks = [m for m in problem.finished if not method_for(m).estimator]
    methods = problem.pair or networks[:2]
    answer = _beats(problem, methods, CHANCE, problem.learning_metric)
    # A network's noise can take a skewed target's shape, and so gain without reading its inputs.
    errors = [each for m in methods if (each := problem.compare(m, CHANCE, "rmse"))]
    if _gains(answer) and errors and all(each.gain <= each.rope for each in errors):
        return answer.withheld("noise-shape")
    return answer


def _dropout_helps(problem: Problem) -> Answer:
    """Answer against the control without dropout that does better on the validation data."""
    methods = problem.pair or [m for m in problem.finished if method_for(m).rule != "off"][:2]
    plain = _beats(problem, methods, NO_DROPOUT, problem.metric)
    slower = _beats(problem, methods, SLOWER, problem.metric)
    answer, other = plain, slower
    if problem.validation_loss(SLOWER) < problem.validation_loss(NO_DROPOUT):
        answer, other = slower, plain
        if _gains(plain) and not _gains(slower) and 2 * _gain(slower) < _gain(plain):
            return replace(slower, reason="learning-rate")
    # The validation loss is from before the scaling, so it may have chosen the weaker control.
    if answer.value == "yes" and other.comparison and other.value != "yes":
        return replace(other, value="undecided")
    runs = problem.results[problem.results.method == answer.against]
    suspect = runs.diagnostics.str.contains(OVERFIT_EARLY) | (runs.status == "diverged")
    # Where both rates were tried and the higher did better, it is not too high.
    untested = answer.against == SLOWER or SLOWER not in problem.finished
    if _gains(answer) and untested and 2 * suspect.sum() >= len(runs):
        return answer.withheld("overfit-early")
    return answer


def _gain(answer: Answer) -> float:
    return answer.comparison.gain if answer.comparison else 0.0


def _gains(answer: Answer) -> bool:
    """Return whether the mean gain is larger than a tie, whatever its interval."""
    return bool(answer.comparison and answer.comparison.gain > answer.comparison.rope)


def _beats(problem: Problem, methods: Sequence[str], against: str, metric: str) -> Answer:
    """Answer whether any of the methods is better than the one that they are set against."""
    found = {m: each for m in methods if (each := problem.compare(m, against, metric))}
    if not found:
        if not methods:
            return _lacking(problem, FIRST_LEARNED, against)
        return _lacking(problem, against)
    value, place, comparison = either_is_better(list(found.values()))
    return Answer(
        value,
        method=list(found)[place],
        against=against,
        metric=metric,
        comparison=comparison,
        edge=comparison.rope,
        candidates=found,
    )


def _verdict(problem: Problem) -> Answer:
    """Answer whether the learned rates are as good as the search."""
    # Fixed beforehand. Taking whichever scored best on the test rows would flatter learned rates.
    learned = next(iter(problem.learned or problem.planned("learned")), FIRST_LEARNED)
    searched = next(iter(problem.searched or problem.planned("searched")), FIRST_SEARCHED)
    if not (comparison := problem.compare(learned, searched, problem.metric)):
        return _lacking(problem, learned, searched)
    value = is_as_good(comparison)
    answer = Answer(
        value,
        method=learned,
        against=searched,
        metric=problem.metric,
        comparison=comparison,
        edge=-comparison.rope,
        candidates={learned: comparison},
    )
    if value != "keep-searching" and (worse := problem.worse_headline(learned, searched)):
        return answer.withheld("headline", worse)
    if value == "stop-searching" and problem.lost_seeds(learned) > problem.lost_seeds(searched):
        return answer.withheld("lost")
    return answer


def _lacking(problem: Problem, *needed: str) -> Answer:
    """Return an undecided answer, for methods that are missing or have not finished."""
    planned = {arm.method for arm in problem.base_arms}
    if missing := tuple(method for method in needed if method not in planned):
        return Answer(reason="missing", names=missing)
    return Answer(reason="unfinished")


def _agent_learns(problem: Problem) -> Answer:
    method = next(iter(problem.learned or problem.finished), None)
    runs = problem.results[problem.results.method == method].dropna(subset="return")
    if runs.empty:
        return Answer(reason="unfinished")
    rope = AGENT_ROPE * abs(runs.random_return.mean())
    comparison = Comparison.of(
        runs["return"] - runs.random_return, 0.0, rope, lower_is_better=False
    )
    comparison = replace(
        comparison, level=interval_level(problem.looks, resampled=False, seeds=len(runs))
    )
    value, *_ = either_is_better([comparison])
    return Answer(
        value,
        method=method,
        against="a random policy",
        metric="return",
        comparison=comparison,
        edge=rope,
        candidates={str(method): comparison},
    )


_FIELDS = ("method", "against", "metric", "difference", "low", "high", "rope", "seeds", "reason")


def verdicts(selection: Selection) -> pd.DataFrame:
    """Return the rows of verdicts.csv, whose columns docs/study-folder.md describes."""
    rows = []
    for problem in problems(selection):
        answers = decide(problem)
        missing = (name for a in answers if a.reason == "missing" for name in a.names)
        row = [problem.dataset, problem.model, *(answer.value for answer in answers)]
        row.append(",".join(dict.fromkeys(missing)) or None)  # type: ignore[arg-type]
        evidence = (value for answer in answers for value in _evidence(answer))
        found = recommend(problem)
        advice = (found.method, found.expected_loss, found.score) if found else (None, nan, nan)
        rows.append([*row, *evidence, *advice])
    columns = ["dataset", "model", *Answers._fields, "missing"]
    columns += [f"{question}_{name}" for question in Answers._fields for name in _FIELDS]
    columns += ["recommended", "expected_loss", "recommended_score"]
    return pd.DataFrame(rows, columns=columns)


def _evidence(answer: Answer) -> list[object]:
    found = answer.comparison
    numbers = (found.mean, *found.interval, found.rope) if found else (nan,) * 4
    seeds = found.seeds if found else 0
    return [answer.method, answer.against, answer.metric, *numbers, seeds, answer.reason]
