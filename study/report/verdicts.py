"""The three answers for each dataset, in plain sentences."""

import math
from functools import partial
from typing import NamedTuple

from datamodules.core.names import counted
from study.analysis.breakeven import BreakEven, break_even
from study.analysis.problem import Problem
from study.analysis.recommendation import recommend
from study.analysis.rounds import ROUNDS, plan_seeds
from study.analysis.statistics import LEAST_SEEDS, Comparison
from study.analysis.verdicts import Answer, decide
from study.methods import CHANCE, NO_DROPOUT, SLOWER
from study.metrics import METRICS
from study.report.numbers import amount, listed, significant, zero_if_negligible
from study.report.recommendation import chosen_settings, quoted

QUESTIONS = ("Does it learn?", "Does dropout help?", "Is learning p as good as searching?")
_HEADLINES = {"stop-searching": "Yes: stop searching", "keep-searching": "No: keep searching"}
_WHY_ROUNDS_ENDED = {
    "running": "The rounds of seeds are unfinished. Running the study again, with a larger budget "
    "if it has one, goes on with them.",
    "decided": "Seeds were added in rounds until no answer was waiting for more.",
    "cannot-help": "No more seeds were added, since they were unlikely to decide what is open.",
    "last-round": f"Seeds were added up to the last round, of {ROUNDS[-1]}.",
}


class Statement(NamedTuple):
    """One question with its answer and the evidence, in words."""

    question: str
    value: str
    """The answer as verdicts.csv has it."""
    hint: str
    """An undecided answer's bound or obstacle, in a few words."""
    sentences: list[str]

    @property
    def headline(self) -> str:
        """The answer as it is shown."""
        return _HEADLINES.get(self.value, self.value.capitalize())


def statements(problem: Problem) -> list[Statement]:
    """Return the three answers in words."""
    learns, helps, verdict = answers = decide(problem)
    bounds = (
        _gain_bound(problem, "the network", learns),
        _gain_bound(problem, "dropout", helps),
        _cost_bound(verdict),
    )
    more = [
        [],
        [*_about_learning_rate(problem, helps), *_about_the_recommended(problem, helps)],
        _about_the_search(problem, verdict),
    ]
    said = []
    for question, answer, bound, rest in zip(QUESTIONS, answers, bounds, more, strict=True):
        sentences = _evidence(problem, answer)
        if bound:
            sentences.append(_conclusion(problem, answer, bound))
        sentences += [*_why(problem, answer), *_forecast(problem, answer), *rest]
        said.append(Statement(question, answer.value, _hint(answer, bound), sentences))
    return said


def remarks(problem: Problem) -> list[str]:
    """Return sentences on the reference methods, and on the limits of the answers."""
    label, metric = partial(quoted, problem), problem.metric
    found = [
        _finding(problem.verdict(learned, rival), comparison, metric, label(learned), label(rival))
        for learned in problem.learned[:1]
        for rival in problem.methods("reference")
        if rival != CHANCE and (comparison := problem.compare(learned, rival, metric))
    ]
    if problem.info.fixed_split:
        found.append("The split is fixed, so all this holds for this test set.")
    if problem.dataset in problem.selection.manifest.auto_seeds:
        found.append(_WHY_ROUNDS_ENDED[plan_seeds(problem.unfiltered).reason])
    if problem.looks == "extended":
        found.append("Seeds were added after a first look at the answers, so intervals are wider.")
    return found


def _conclusion(problem: Problem, answer: Answer, bound: str) -> str:
    """Return the bound as a sentence, naming the other methods if their intervals move it."""
    shown = answer.comparison
    if shown and answer.bounds == (shown.gain - shown.margin, shown.gain + shown.margin):
        return f"So {bound}."
    others = [quoted(problem, each) for each in answer.candidates if each != answer.method]
    return f"Counting {listed(others)} too, {bound}."


def _gain_bound(problem: Problem, subject: str, answer: Answer) -> str:
    """Return how much an undecided gain can be, such as `dropout gains at most 0.03 nats`."""
    if answer.value != "undecided" or not answer.bounds:
        return ""
    least, most = answer.bounds
    if most <= 0:
        return f"{subject} gains nothing"
    if most >= _most_to_gain(problem, answer):
        if least > 0:
            return f"{subject} gains at least {_size(least, answer)}"
        return f"the seeds are too few to limit what {subject} may gain"
    if least > 0:
        return f"{subject} gains {significant(least, 2)} to {_size(most, answer)}"
    return f"{subject} gains at most {_size(most, answer)}"


def _most_to_gain(problem: Problem, answer: Answer) -> float:
    """Return the baseline's whole score if it is a loss that cannot fall below 0, else infinity."""
    metric = str(answer.metric)
    if METRICS[metric].better != "lower" or (metric == "nll" and not problem.info.classes):
        return math.inf
    results = problem.with_controls.results
    return float(results[results.method == answer.against][metric].mean())


def _cost_bound(answer: Answer) -> str:
    """Return how much worse than a search the learned rates can be, where that is undecided."""
    if answer.value != "undecided" or not answer.bounds:
        return ""
    least, _ = answer.bounds
    if least >= 0:
        return f"learning the rate costs no {METRICS[str(answer.metric)].label}"
    return f"learning the rate costs at most {_size(-least, answer)}"


def _size(value: float, answer: Answer) -> str:
    metric = str(answer.metric)
    return amount(value, metric) + ("" if metric == "nll" else f" in {METRICS[metric].label}")


def _hint(answer: Answer, bound: str) -> str:
    """Return a few words on what keeps an answer undecided, or nothing if it is decided."""
    if answer.reason == "missing":
        return f"add {', '.join(answer.names)}"
    if answer.reason == "headline":
        worse = f"its {METRICS[answer.names[0]].label} is worse"
        return f"{bound}; {worse}" if bound else worse
    if answer.reason:
        return {
            "unfinished": "no seed has finished",
            "unlearned": "not shown to learn",
            "noise-shape": "its RMSE is a constant's",
            "learning-rate": "a lower learning rate does as well",
            "overfit-early": "the learning rate may be too high",
            "lost": "some seeds diverged",
            "agent": "not asked of an agent",
        }[answer.reason]
    if answer.value != "undecided":
        return ""
    return bound or "run more seeds"


def _evidence(problem: Problem, answer: Answer) -> list[str]:
    """Return the comparison behind an answer, and any seeds that it leaves out."""
    if not (found := answer.comparison):
        return []
    method, against = (quoted(problem, str(m)) for m in (answer.method, answer.against))
    if problem.info.task == "control":
        against = str(answer.against)
    blocked = answer.reason == "headline" and found.verdict != "better"
    relation = None if blocked or answer.reason == "unlearned" else found.verdict
    sentences = [_finding(relation, found, str(answer.metric), method, against)]
    for name in (str(answer.method), str(answer.against)):
        if count := problem.with_controls.lost_seeds(name):
            sentences.append(
                f"That leaves out the {counted(count, 'seed')} on which {quoted(problem, name)} "
                "diverged or crashed."
            )
    return sentences


def _why(problem: Problem, answer: Answer) -> list[str]:
    """Return the reason, other than its interval, why an answer is undecided or void."""
    if answer.reason == "missing":
        return [f"The study lacks {' and '.join(answer.names)}. Add that to its methods."]
    if answer.reason == "unfinished":
        return ["No seed has a score from both of the methods that it takes."]
    if answer.reason == "unlearned":
        return ["That means nothing until the network is shown to beat a constant prediction."]
    if answer.reason == "noise-shape":
        return ["But its RMSE is no better, so the gain may lie in the shape of its noise alone."]
    if answer.reason == "agent":
        return ["An agent takes neither a search nor a post-hoc step. Compare the returns."]
    if answer.reason == "learning-rate":
        return [
            f"Its gain over {quoted(problem, NO_DROPOUT)} is larger, but the learning rate "
            "is the likely cause: a tenth of it gives as much. Run with train.lr=auto."
        ]
    if answer.reason == "overfit-early":
        return [
            "The learning rate is the likely cause of that gain: without dropout the network "
            "diverged, or was past its best within the first tenth of its steps. Run with "
            "train.lr=auto."
        ]
    if answer.reason == "headline":
        metric = answer.names[0]
        found = problem.compare(str(answer.method), str(answer.against), metric)
        size = significant(abs(found.mean), 2) if found else ""
        return [f"Its {METRICS[metric].label} is worse by {size}, so it does not count as equal."]
    return []


def _forecast(problem: Problem, answer: Answer) -> list[str]:
    """Return a sentence on whether more seeds would decide it, unless rounds take care of that."""
    if answer.reason or not (answer.needs_seeds and answer.comparison) or problem.looks == "rounds":
        return []
    if not (forecast := answer.forecast):
        return ["Run more seeds."]
    percent = 5 * round(20 * forecast.chance)
    chance = f"a chance of about {percent}%" if percent else "a chance of under 5%"
    if forecast.likely:
        return [f"With {forecast.seeds} seeds there is {chance} to decide it."]
    cause = ", since resampled splits reuse the same rows" if answer.comparison.correlation else ""
    return [f"Even {forecast.seeds} seeds have only {chance} to decide it{cause}."]


def _about_learning_rate(problem: Problem, helps: Answer) -> list[str]:
    """Qualify a yes for dropout, if the study tried only one learning rate."""
    if SLOWER in problem.with_controls.finished:
        return []
    arms = (arm for arm in problem.with_controls.base_arms if arm.method == helps.against)
    return [
        f"That is at train.lr={arm.settings['train.lr']:g}; train.lr=auto would test that rate."
        for arm in arms
        if helps.value == "yes" and not arm.tunes_learning_rate
    ]


def _about_the_recommended(problem: Problem, helps: Answer) -> list[str]:
    """Explain a yes that rests on another method than the recommended one."""
    recommendation = recommend(problem) if helps.value == "yes" else None
    if not recommendation or recommendation.method in helps.candidates:
        return []
    return [
        f"The recommended {quoted(problem, recommendation.method)} is not tested here, since a "
        "method that is picked by its test scores would be flattered."
    ]


def _about_the_search(problem: Problem, verdict: Answer) -> list[str]:
    """Return when the search caught up, and any settings that the two methods chose."""
    if not (verdict.method and verdict.against) or verdict.value == "void":
        return []
    found = break_even(problem, verdict.method, verdict.against)
    sentences = []
    if found and verdict.comparison:
        sentences.append(_catching_up(found, verdict.comparison, problem.metric))
    for method in (verdict.method, verdict.against):
        sentences += chosen_settings(problem, method)
    return sentences


def _catching_up(found: BreakEven, comparison: Comparison, metric: str) -> str:
    """Return when the search caught up with the learned rates. A tie is as in the answer."""
    behind = METRICS[metric].sign * (found.curve.score - found.score)
    final = float(behind.iloc[-1])
    subject = "The search"
    if not math.isclose(final, comparison.gain, abs_tol=1e-9):
        subject = "On the seeds whose trials were all tested, the search"
    if final > comparison.rope:
        trials = counted(len(behind), "trial")
        return f"{subject} was still {amount(final, metric)} behind after its {trials}."
    trial = int((behind <= comparison.rope).argmax()) if found.match is None else found.match
    ratios = found.curve.cost / found.cost
    unit = "training time" if found.unit == "seconds" else "compute"
    goal = "came within a tie of" if found.match is None else "matched"
    when = f"at trial {trial + 1}, for {significant(ratios[trial], 2)} times their {unit}"
    if trial == 0:
        when = "with its first guess, before any searching"
    sentence = f"{subject} {goal} the learned rates {when}."
    if trial + 1 < len(behind):
        sentence += f" That shows only in hindsight, so it ran all {len(behind)} trials."
    return sentence


def _finding(verdict: str | None, found: Comparison, metric: str, method: str, against: str) -> str:
    """Return a sentence on a comparison. Without a verdict it gives only the numbers."""
    name = METRICS[metric].label
    mean = zero_if_negligible(found.mean, found.rope)
    size = f"{amount(abs(mean), metric)} {_direction(mean)}" if mean else "the same"
    if found.seeds == 1:
        link = "than" if mean else "as"
        return f"On one seed, the test {name} of {method} is {size} {link} that of {against}."
    relations = {"better": "beats", "equivalent": "is equivalent to", "worse": "loses to"}
    relation = relations.get(str(verdict), "cannot be ranked against")
    if verdict == "undecided" and found.no_worse:
        relation = "is at least as good as"
    elif verdict == "undecided" and found.no_better:
        relation = "is no better than"
    few = ""
    within_tie = abs(found.mean) + found.margin <= found.rope
    if found.seeds < LEAST_SEEDS and verdict == "undecided" and within_tie:
        few = f" That is within a tie, but no tie is declared on under {LEAST_SEEDS} seeds."
    opening = (
        f"{method} {relation} {against}: its test {name}"
        if verdict
        else f"Against {against}, the test {name} of {method}"
    )
    return (
        f"{opening} is {size} ({100 * found.level:g}% interval over {found.seeds} seeds: "
        f"{_interval(found)}; differences under {found.rope:.2g} are treated as a tie).{few}"
    )


def _interval(found: Comparison) -> str:
    """Return the interval in the words of the mean beside it, such as `0.48 to 1.1 lower`."""
    low, high = (zero_if_negligible(end, found.rope) for end in found.interval)
    if low < 0 < high:
        return f"{significant(-low, 2)} lower to {significant(high, 2)} higher"
    if low == high == 0:
        return "no difference"
    near, far = sorted([abs(low), abs(high)])
    return f"{significant(near, 2)} to {significant(far, 2)} {_direction(low + high)}"


def _direction(difference: float) -> str:
    return "higher" if difference > 0 else "lower"
