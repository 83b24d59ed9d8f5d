"""The recommendation for one dataset and model, in plain sentences."""

import math
from typing import NamedTuple

from study.analysis.problem import Problem
from study.analysis.recommendation import Recommendation, recommend
from study.methods import CHANCE, is_own, method_for, split_name
from study.metrics import METRICS
from study.posthoc import STEPS
from study.report.numbers import amount, listed, significant

_MOST_RATES = 6
_NO_DROPOUT_BELOW = 0.001
_TOO_SMALL_TO_QUOTE = 0.1  # Of the tolerance.


class Advice(NamedTuple):
    """What to use, and then why and what to expect of it."""

    headline: str
    sentences: list[str]

    @property
    def text(self) -> str:
        """The headline and the sentences as one paragraph."""
        return " ".join([self.headline, *self.sentences])


def advice(problem: Problem) -> Advice:
    """Put the problem's recommendation into words."""
    if not (found := recommend(problem)):
        return Advice("No recommendation yet.", ["No training has ended with a test score."])
    problem = problem.with_controls
    if found.learned:
        headline = f"Use the method {_quoted(problem, found.method)}: {_summary(found.method)}."
        sentences = [_rates(found.rates)] if found.rates else []
        sentences += chosen_settings(problem, found.method)
        sentences += [_reason(problem, found), _expectation(found)]
        if found.noise_shape_only:
            sentences.append(
                "But its RMSE is no better than that of a constant prediction, so it has learned "
                "little more than the shape of the noise."
            )
    else:
        headline, sentences = "Nothing was learned.", _nothing_learned(problem, found)
    return Advice(headline, [*sentences, *_left_out(problem, found)])


def chosen_settings(problem: Problem, method: str) -> list[str]:
    """Return a sentence on the settings that a method chose for itself, if it chose any."""
    results = problem.results[problem.results.method == method]
    commonest = results.settings.dropna().mode()[:1]
    label = problem.selection.label(method)
    return [f"{label} most often chose {settings}." for settings in commonest]


def _quoted(problem: Problem, method: str) -> str:
    """Return a method's name in quotes, since `none` and `fixed` would read as ordinary words."""
    return f'"{problem.selection.label(method)}"'


def _summary(method: str) -> str:
    """Return what a method is, in a few words."""
    summary = method_for(method).summary.removesuffix(", for tables")
    if is_own(method):
        summary = "your own"
    _, step = split_name(method)
    if step in STEPS:
        summary += f", calibrated after training by {STEPS[step].summary}"
    return summary


def _rates(rates: dict[str, float]) -> str:
    texts = {layer: _rate(rate) for layer, rate in rates.items()}
    lowest, highest = _rate(min(rates.values())), _rate(max(rates.values()))
    if lowest == highest:
        return f"Its dropout rate is {lowest} in every layer."
    if len(rates) > _MOST_RATES:
        return f"Its dropout rates are from {lowest} to {highest}; dropout.csv has each layer's."
    names = (f"layer {layer}" if layer.isdecimal() else layer for layer in rates)
    parts = (f"{text} ({name})" for name, text in zip(names, texts.values(), strict=True))
    return f"Its dropout rates are {listed(list(parts))}."


def _rate(rate: float) -> str:
    return "0" if rate < _NO_DROPOUT_BELOW else f"{rate:.2g}"


def _reason(problem: Problem, found: Recommendation) -> str:
    name, count = METRICS[found.metric].label, len(found.ranking)
    if count == 1:
        return "There is no other method to compare it with."
    seeds = "on one seed" if len(found.seeds) == 1 else f"over {len(found.seeds)} seeds"
    if found.method == found.leader or not found.gap:
        return f"Of {count} methods, it has the best test {name} {seeds}."
    return (
        f"Of {count} methods, it is the cheapest and simplest that is about as good as the best: "
        f"{seeds}, its test {name} is {amount(found.gap, found.metric)} behind that of "
        f"{_quoted(problem, found.leader)}."
    )


def _expectation(found: Recommendation) -> str:
    name, score = METRICS[found.metric].label, _score(found)
    if len(found.ranking) == 1:
        return f"Its test {name} is {score}."
    if math.isnan(found.expected_loss):
        return f"It scored {score}, but one seed cannot tell luck from merit: run more seeds."
    least = _TOO_SMALL_TO_QUOTE * found.tolerance
    loss = amount(found.expected_loss, found.metric)
    if found.expected_loss < least:
        loss = f"under {amount(least, found.metric, digits=1)}"
    return (
        f"Allowing for the luck of that choice, expect a test {name} of about {score}, and to be "
        f"{loss} behind whichever method is truly best."
    )


def _score(found: Recommendation) -> str:
    return significant(found.score, 3)


def _nothing_learned(problem: Problem, found: Recommendation) -> list[str]:
    name = METRICS[problem.learning_metric].label
    reason = f"No method has a clearly better test {name} than a prediction that ignores the inputs"
    if found.method == CHANCE:
        reason += f", so use that: the method {_quoted(problem, CHANCE)}"
        reason += f", whose test {METRICS[found.metric].label} is {_score(found)}"
    return [
        f"{reason}.",
        "The inputs may say little about the target, or the models may need more rows or steps.",
    ]


def _left_out(problem: Problem, found: Recommendation) -> list[str]:
    """Return sentences on the runs that the choice could not use."""
    sentences = []
    if found.unreliable:
        names = listed([_quoted(problem, method) for method in found.unreliable])
        sentences.append(f"Left out for diverging or crashing: {names}.")
    if lost := problem.lost_seeds(found.method):
        total = problem.finished_seeds(found.method)
        sentences.append(f"It diverged or crashed on {lost} of {total} seeds, which do not count.")
    if missing := sum(len(arm.runs) for arm in problem.base_arms) - len(problem.results):
        runs = "1 run has" if missing == 1 else f"{missing} runs have"
        sentences.append(f"This may change, since {runs} yet to finish.")
    return sentences
