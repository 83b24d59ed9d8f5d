"""The three answers for each dataset, in plain sentences."""

from typing import NamedTuple

from study.analysis.breakeven import BreakEven, break_even
from study.analysis.problem import Problem
from study.analysis.statistics import LEAST_SEEDS, Comparison
from study.analysis.verdicts import Answer, decide
from study.methods import CHANCE, NO_DROPOUT, SLOWER
from study.metrics import METRICS
from study.report.numbers import significant

QUESTIONS = ("Does it learn?", "Does dropout help?", "Is learning p as good as searching?")
_MOST_RATES = 6


class Statement(NamedTuple):
    question: str
    value: str
    """As in verdicts.csv."""
    hint: str
    """In a few words, what would decide it."""
    sentences: list[str]

    @property
    def headline(self) -> str:
        return self.value.replace("-", " ").capitalize()


def statements(problem: Problem) -> list[Statement]:
    _, helps, verdict = answers = decide(problem)
    more = [[], _about_learning_rate(problem, helps), _advice(problem, verdict)]
    return [
        Statement(question, a.value, _hint(a), [*_evidence(problem, a), *_why(problem, a), *rest])
        for question, a, rest in zip(QUESTIONS, answers, more, strict=True)
    ]


def remarks(problem: Problem) -> list[str]:
    """How the rivals did, and how far the answers reach."""
    label, metric = problem.selection.label, problem.metric
    found = [
        _finding(problem.verdict(learned, rival), comparison, metric, label(learned), label(rival))
        for learned in problem.learned[:1]
        for rival in problem.methods("reference")
        if rival != CHANCE and (comparison := problem.compare(learned, rival, metric))
    ]
    return (
        found
        + ["The split is fixed, so all this holds for this test set."] * problem.info.fixed_split
    )


def _hint(answer: Answer) -> str:
    if answer.reason == "missing":
        return f"add {', '.join(answer.names)}"
    if answer.reason == "headline":
        return f"its {METRICS[answer.names[0]].label} is worse"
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
    if answer.forecast:
        return (
            f"try {answer.forecast.seeds} seeds" if answer.forecast.likely else "too close to call"
        )
    return "run more seeds" * (answer.value == "undecided")


def _evidence(problem: Problem, answer: Answer) -> list[str]:
    if not (found := answer.comparison):
        return []
    method, against = (problem.selection.label(str(m)) for m in (answer.method, answer.against))
    blocked = answer.reason == "headline" and found.verdict != "better"
    relation = None if blocked or answer.reason == "unlearned" else found.verdict
    return [_finding(relation, found, str(answer.metric), method, against)] + [
        f"That leaves out the {count} seed{'s' * (count > 1)} on which "
        f"{problem.selection.label(name)} diverged or crashed."
        for name in map(str, (answer.method, answer.against))
        if (count := problem.with_controls.lost_seeds(name))
    ]


def _why(problem: Problem, answer: Answer) -> list[str]:
    """What keeps it undecided or void."""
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
            f"Its gain over {problem.selection.label(NO_DROPOUT)} is larger, but the learning rate "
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
    if answer.reason or answer.value != "undecided" or not answer.comparison:
        return []
    if not (forecast := answer.forecast):
        return ["Run more seeds."]
    chance = f"a chance of about {5 * round(20 * forecast.chance)}%"
    if forecast.likely:
        return [f"With {forecast.seeds} seeds there is {chance} to decide it."]
    cause = ", since resampled splits reuse the same rows" * bool(answer.comparison.correlation)
    return [f"Even {forecast.seeds} seeds have only {chance} to decide it{cause}."]


def _about_learning_rate(problem: Problem, helps: Answer) -> list[str]:
    if SLOWER in problem.with_controls.finished:
        return []
    arms = (arm for arm in problem.with_controls.base_arms if arm.method == helps.against)
    return [
        f"That is at train.lr={arm.settings['train.lr']:g}; train.lr=auto would test that rate."
        for arm in arms
        if helps.value == "yes" and not arm.tunes_learning_rate
    ]


def _advice(problem: Problem, verdict: Answer) -> list[str]:
    if not (verdict.method and verdict.against) or verdict.value == "void":
        return []
    learned, searched, label = verdict.method, verdict.against, problem.selection.label
    found = break_even(problem, learned, searched)
    sentences = [_search_cost(found)] if found else []
    advised = {"stop-searching": [learned], "keep-searching": [searched]}
    for method in advised.get(verdict.value, [learned, searched]):
        sentences.append(f"Rates to use with {label(method)}: {_rates(problem, method)}.")
        chosen = problem.results.settings[problem.results.method == method].dropna()
        sentences += [f"It most often chose {settings}." for settings in chosen.mode()[:1]]
    return sentences


def _search_cost(found: BreakEven) -> str:
    last = len(found.curve) - 1 if found.match is None else found.match
    trials = f"{last + 1} trial{'s' * int(last > 0)}"
    cost = f"{significant(found.curve.cost[last] / found.cost, 2)} times the "
    cost += "time" if found.unit == "seconds" else found.unit
    if found.match is None:
        return f"The search did not match it in {trials}, which took {cost}."
    return f"The search needed {trials} and {cost} to match it."


def _finding(verdict: str | None, found: Comparison, metric: str, method: str, against: str) -> str:
    name, unit = METRICS[metric].label, " nats" * (metric == "nll")
    size = f"{significant(abs(found.mean), 2)}{unit} {'higher' if found.mean > 0 else 'lower'}"
    if found.seeds == 1:
        return f"On one seed, the test {name} of {method} is {size} than that of {against}."
    relations = {"better": "beats", "equivalent": "is equivalent to", "worse": "loses to"}
    relation = relations.get(str(verdict), "cannot be ranked against")
    if verdict == "undecided" and found.no_worse:
        relation = "is at least as good as"
    elif verdict == "undecided" and found.no_better:
        relation = "is no better than"
    few = f" Equivalence needs {LEAST_SEEDS} seeds." * (
        found.seeds < LEAST_SEEDS and verdict == "undecided"
    )
    opening = (
        f"{method} {relation} {against}: its test {name}"
        if verdict
        else f"Against {against}, the test {name} of {method}"
    )
    return (
        f"{opening} is {size} ({100 * found.level:g}% interval {interval_text(found)} over "
        f"{found.seeds} seeds; ±{significant(found.rope, 2)} does not count).{few}"
    )


def _rates(problem: Problem, method: str) -> str:
    rates = problem.base(problem.selection.dropout).dropna(subset="p")
    medians = rates[rates.method == method].groupby("layer", sort=False).p.median()
    if medians.nunique() == 1:
        return f"{significant(medians.iloc[0], 2)} in every layer"
    if len(medians) > _MOST_RATES:
        low, high = (significant(rate, 2) for rate in (medians.min(), medians.max()))
        return f"{low} to {high}, by layer in dropout.csv"
    names = (f"layer {layer}:" if layer.isdecimal() else layer for layer in medians.index)
    return ", ".join(f"{name} {significant(p, 2)}" for name, p in zip(names, medians, strict=True))


def interval_text(comparison: Comparison) -> str:
    return " to ".join(significant(end, 2) for end in comparison.interval)
