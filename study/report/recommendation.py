"""The recommendation for one dataset and model, in plain sentences."""

from typing import NamedTuple

from study.analysis.deployment import deployment
from study.analysis.leaderboard import leaderboard
from study.analysis.problem import Problem
from study.analysis.recommendation import Recommendation, recommend
from study.analysis.statistics import LEAST_SEEDS
from study.methods import CHANCE
from study.metrics import METRICS
from study.report.caveats import caveats, saved_too_early
from study.report.numbers import amount, listed, rate, significant, zero_if_negligible
from study.store.runs import BASE

_MOST_RATES = 6
_TOO_SMALL_TO_QUOTE = 0.1  # An expected loss under this share of the tolerance is not quoted.


class Advice(NamedTuple):
    """A recommendation in words."""

    headline: str
    """What to use."""
    sentences: list[str]
    """Why, and what to expect of it."""
    caveats: list[str]
    """The reasons to doubt it. A view that shows the headline shows these too."""

    @property
    def text(self) -> str:
        """All of it as one paragraph."""
        return " ".join([self.headline, *self.sentences, *self.caveats])


def advice(problem: Problem, brief: bool = False) -> Advice:
    """Put the problem's recommendation into words.

    Args:
        brief: Whether to give only the method, the reason and any caveats.
    """
    if not (recommendation := recommend(problem)):
        return Advice("No recommendation yet.", ["No training has ended with a test score."], [])
    problem = problem.with_controls
    if recommendation.learned:
        headline = f"Use {_with_config_name(problem, recommendation.method)}."
        sentences = (
            [_reason(problem, recommendation, brief)]
            if brief
            else _in_full(problem, recommendation)
        )
    else:
        headline, sentences = "Nothing was learned.", _nothing_learned(problem, recommendation)
    if recommendation.unreliable:
        names = listed([quoted(problem, method) for method in recommendation.unreliable])
        sentences.append(f"Passed over for diverging or crashing: {names}.")
    return Advice(headline, sentences, caveats(problem, recommendation))


def how_to_deploy(problem: Problem) -> tuple[str, str] | None:
    """Return what the model to deploy is, and Python that loads it, if one is saved.

    A report that joins several folders has none, since each folder deploys only its own seeds.
    """
    if len(problem.selection.sources) > 1 or problem.info.task == "control":
        return None
    if not (deployed := deployment(problem.with_controls)):
        return None
    what = f"is the saved model of seed {deployed.runs[0].seed}"
    if len(deployed.runs) > 1:
        what = (
            f"averages the predictions of the saved models of {len(deployed.runs)} seeds, so "
            "it is likely a little better than the single models that are scored here"
        )
    names = f"dataset={problem.dataset!r}, method={deployed.card.method!r}"
    if problem.shares_dataset:
        names += f", model={problem.model!r}"
    return f"The model to deploy {what}.", f"study.load_model(folder, {names}).predict(inputs)"


def chosen_settings(problem: Problem, method: str) -> list[str]:
    """Return a sentence on the settings that a method chose for itself, if it chose any."""
    results = problem.results[problem.results.method == method]
    commonest = results.settings.dropna().mode()[:1]
    return [f"{quoted(problem, method)} most often chose {settings}." for settings in commonest]


def quoted(problem: Problem, method: str) -> str:
    """Return a method's label in quotes, without which it would run into the sentence around it."""
    return f'"{problem.selection.method_label(method)}"'


def _in_full(problem: Problem, recommendation: Recommendation) -> list[str]:
    sentences = [problem.explanation(recommendation.method)]
    if recommendation.rates:
        sentences.append(_rates(recommendation.rates))
        sentences += saved_too_early(problem, recommendation.method, [BASE])
    sentences += chosen_settings(problem, recommendation.method)
    sentences += [_reason(problem, recommendation), _expectation(recommendation)]
    return [*sentences, *_cheaper_near_tie(problem, recommendation)]


def _with_config_name(problem: Problem, method: str) -> str:
    """Return the label, and the name that commands and CSV files use if that is another."""
    if problem.selection.method_label(method) == method:
        return quoted(problem, method)
    return f"{quoted(problem, method)} (method {method})"


def _rates(rates: dict[str, float]) -> str:
    texts = {layer: rate(p) for layer, p in rates.items()}
    lowest, highest = rate(min(rates.values())), rate(max(rates.values()))
    if highest == "0":
        return "Its dropout rates fell to 0, so in effect it has no dropout."
    if lowest == highest:
        return f"Its dropout rate is {lowest} in every layer."
    if len(rates) > _MOST_RATES:
        return f"Its dropout rates are from {lowest} to {highest}; dropout.csv has each layer's."
    names = (f"layer {layer}" if layer.isdecimal() else layer for layer in rates)
    parts = (f"{text} ({name})" for name, text in zip(names, texts.values(), strict=True))
    return f"Its dropout rates are {listed(list(parts))}."


def _reason(problem: Problem, recommendation: Recommendation, brief: bool = False) -> str:
    """Return one sentence on why the method was chosen."""
    name, count = METRICS[recommendation.metric].label, len(recommendation.ranking)
    if count == 1:
        return "There is no other method to compare it with."
    seed_count = len(recommendation.seeds)
    seeds = "on one seed" if seed_count == 1 else f"over {seed_count} seeds"
    if recommendation.method == recommendation.leader or not recommendation.gap:
        return f"Of {count} methods, it has the best mean test {name} {seeds}."
    gap = f"{amount(recommendation.gap, recommendation.metric)} behind"
    if not zero_if_negligible(recommendation.gap, recommendation.tolerance):
        gap = "the same as"
    merit = "cheapest and simplest"
    if recommendation.leader in recommendation.unreliable:
        merit = "most reliable"
    tolerance = amount(recommendation.tolerance, recommendation.metric)
    if brief:
        return f"Of {count} methods, it is the {merit} within {tolerance} of the best test {name}."
    return (
        f"Of {count} methods, it is the {merit} within the tolerance ({tolerance}) of the best: "
        f"{seeds}, its test {name} is {gap} that of {quoted(problem, recommendation.leader)}."
    )


def _cheaper_near_tie(problem: Problem, recommendation: Recommendation) -> list[str]:
    """Return why the best of the cheaper methods was passed over, if it is within a tie."""
    compute = {row.method: row.compute for row in leaderboard(problem).rows}
    cheaper = (
        method
        for method in recommendation.ranking
        if round(compute[method], 1) < round(compute[recommendation.method], 1)
        and method not in recommendation.unreliable
    )
    if not (method := next(cheaper, None)):
        return []
    lead = problem.compare(recommendation.method, method, recommendation.metric)
    if not lead or lead.gain > max(lead.rope, recommendation.tolerance):
        return []
    opening = f"{quoted(problem, method)} takes less compute and scores nearly the same"
    if recommendation.shortfalls[method] <= recommendation.tolerance:
        return [
            f"{opening}. It saves less than half, which is too little to pass over the simpler "
            "method."
        ]
    shortfall = amount(recommendation.shortfalls[method], recommendation.metric)
    behind = f"it is {shortfall} behind the best"
    if recommendation.expected_loss < recommendation.tolerance:
        behind = f"it is expected to be {shortfall} behind the truly best"
    tolerance = amount(recommendation.tolerance, recommendation.metric)
    return [f"{opening}, but {behind}, which is over the tolerance of {tolerance}."]


def _expectation(recommendation: Recommendation) -> str:
    """Return the score to expect on new data, and the expected loss against the best method."""
    name, score = METRICS[recommendation.metric].label, _score(recommendation)
    if len(recommendation.ranking) == 1 or len(recommendation.seeds) == 1:
        return f"Its test {name} is {score}."
    expected_score = (
        f"Picking a method by its test score flatters it, so on new data expect a test {name} of "
        f"about {score}."
    )
    # Fewer seeds say too little about their own noise for an expected loss to be quoted.
    if len(recommendation.seeds) < LEAST_SEEDS:
        return expected_score
    least = _TOO_SMALL_TO_QUOTE * recommendation.tolerance
    loss = amount(recommendation.expected_loss, recommendation.metric)
    if recommendation.expected_loss < least:
        loss = f"under {amount(least, recommendation.metric, digits=1)}"
    return (
        f"{expected_score} Given the noise between seeds, expect it to be {loss} behind whichever "
        "method is truly best."
    )


def _score(recommendation: Recommendation) -> str:
    return significant(recommendation.score, 3)


def _nothing_learned(problem: Problem, recommendation: Recommendation) -> list[str]:
    name = METRICS[problem.learning_metric].label
    reason = f"No method has a clearly better test {name} than a prediction that ignores the inputs"
    if recommendation.method == CHANCE:
        reason += f", so use that: {_with_config_name(problem, CHANCE)}"
        label = METRICS[recommendation.metric].label
        reason += f", whose test {label} is {_score(recommendation)}"
    return [
        f"{reason}.",
        "The inputs may say little about the target, or the models may need more rows or steps.",
    ]
