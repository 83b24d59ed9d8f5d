"""The answer for each dataset, in plain sentences: keep searching, stop searching, or undecided."""

from itertools import product
from typing import NamedTuple

from study.analysis.breakeven import BreakEven, break_even
from study.analysis.problem import Problem, problems
from study.analysis.selection import Selection
from study.analysis.statistics import CERTAINTY, MOST_SEEDS, Comparison
from study.analysis.verdicts import decide
from study.metrics import METRICS
from study.report.columns import heading, main_metrics, number_cell
from study.report.formats import Cell, Table
from study.report.numbers import MISSING, significant

_MOST_RATES = 6

INTERVAL_NOTE = (
    "Differences are paired by seed, and judged by the Bayesian correlated t-test (Benavoli et al. "
    f"2017); a verdict needs a probability of {CERTAINTY}. On resampled splits the 95% interval is "
    "wider than the customary standard error of the differences suggests, since the seeds' "
    "training sets overlap and so are not independent evidence. On a fixed split, a verdict holds "
    "for that test set."
)


class Answer(NamedTuple):
    problem: str
    headline: str
    sentences: list[str]


def answers(selection: Selection) -> list[Answer]:
    return [_answer(problem) for problem in problems(selection)]


def _answer(problem: Problem) -> Answer:
    decision, label = decide(problem), problem.selection.label
    if decision is None:
        return Answer(problem.name, "No verdict", _without_a_verdict(problem))
    learned, searched, comparison, verdict = decision
    sentences = [_finding(comparison, problem.metric, label(learned), label(searched))]
    sentences += [
        f"That leaves out the {count} seed{'s' * (count > 1)} on which {label(method)} diverged "
        "or crashed."
        for method in (learned, searched)
        if (count := problem.lost_seeds(method))
    ]
    if verdict == "undecided" and not comparison.no_worse:
        sentences.append(_more_seeds(comparison))
    if found := break_even(problem, learned, searched):
        sentences.append(_search_cost(found))
    advised = {"stop-searching": [learned], "keep-searching": [searched]}
    for method in advised.get(verdict, [learned, searched]):
        sentences.append(f"Rates to use with {label(method)}: {_rates(problem, method)}.")
        chosen = problem.results.settings[problem.results.method == method].dropna()
        sentences += [f"It most often chose {settings}." for settings in chosen.mode()[:1]]
    sentences += _against_references(problem)
    if problem.info.fixed_split:
        sentences.append("The split is fixed, so this holds for this test set.")
    return Answer(problem.name, verdict.replace("-", " ").capitalize(), sentences)


def _against_references(problem: Problem) -> list[str]:
    label, metric = problem.selection.label, problem.metric
    return [
        _finding(comparison, metric, label(learned), label(reference))
        for learned in problem.learned[:1]
        for reference in problem.methods("reference")
        if (comparison := problem.compare(learned, reference, metric))
    ]


def _without_a_verdict(problem: Problem) -> list[str]:
    if problem.learned and problem.searched:
        return ["No seed has finished with both methods."]
    metric = "return" if problem.info.task == "control" else problem.metric
    means = problem.results.groupby("method", sort=False)[metric].mean().dropna()
    listed = [f"{problem.selection.label(str(m))} {significant(v, 3)}" for m, v in means.items()]
    needs = "A verdict needs results from both a search and a learned method."
    needs += f" Mean {METRICS[metric].label}: {', '.join(listed)}." if listed else ""
    return [needs, *_against_references(problem)]


def _search_cost(found: BreakEven) -> str:
    last = len(found.curve) - 1 if found.match is None else found.match
    trials = f"{last + 1} trial{'s' * int(last > 0)}"
    cost = f"{significant(found.curve.cost[last] / found.cost, 2)} times the "
    cost += "time" if found.unit == "seconds" else "steps"
    if found.match is None:
        return f"The search did not match it in {trials}, which took {cost}."
    return f"The search needed {trials} and {cost} to match it."


def _finding(comparison: Comparison, metric: str, learned: str, baseline: str) -> str:
    direction = "higher" if comparison.mean > 0 else "lower"
    name, unit = METRICS[metric].label, " nats" * (metric == "nll")
    size = f"{significant(abs(comparison.mean), 2)}{unit} {direction}"
    if comparison.seeds == 1:
        return f"On one seed, the test {name} of {learned} is {size} than that of {baseline}."
    undecided = "is at least as good as" if comparison.no_worse else "cannot be ranked against"
    relation = {
        "better": "is better than",
        "equivalent": "is equivalent to",
        "worse": "is worse than",
        "undecided": undecided,
    }[comparison.verdict]
    return (
        f"{learned} {relation} {baseline}, where differences within ±{comparison.rope:.3g}{unit} "
        f"do not count: its test {name} is {size} (95% interval of the difference "
        f"{_interval(comparison)}, {comparison.seeds} seeds)."
    )


def _more_seeds(comparison: Comparison) -> str:
    if comparison.seeds == 1:
        return "One seed gives no interval; run more."
    if seeds := comparison.seeds_to_decide():
        return f"If the differences go on like these, about {seeds} seeds would decide it."
    cause = "resampled splits reuse the same rows" if comparison.correlation else "it is so close"
    return f"More seeds are unlikely to decide it, not even {MOST_SEEDS:,}, since {cause}."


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


def _interval(comparison: Comparison) -> str:
    return " to ".join(significant(end, 2) for end in comparison.interval)


def comparison_tables(selection: Selection) -> list[Table]:
    metrics = [metric for metric in main_metrics(selection) if METRICS[metric].rope is not None]
    return [_comparison_table(selection, metric) for metric in metrics]


def _comparison_table(selection: Selection, metric: str) -> Table:
    """Every learned method against every searched method and every reference."""
    rows = [
        [problem.name, *map(selection.label, pair), *_comparison_cells(comparison)]
        for problem in problems(selection)
        for pair in product(problem.learned, problem.searched + problem.methods("reference"))
        if (comparison := problem.compare(*pair, metric))
    ]
    header = ["Dataset", "Method", "Against", "Difference", "95% interval"]
    header += ["P(better)", "P(equal)", "P(worse)", "Verdict"]
    rope = getattr(selection.options.rope, metric)
    region = f"{100 * rope:g}% of the baseline's mean" if METRICS[metric].relative else f"{rope:g}"
    note = f"Region of equivalence: ±{region} (rope.{metric}). {INTERVAL_NOTE}"
    title = f"Paired differences in {heading(metric)}"
    return Table(f"paired-{metric}", title, header, rows, 3, note)


def _comparison_cells(comparison: Comparison) -> list[Cell | str]:
    unclear = comparison.verdict == "undecided" and comparison.no_worse
    return [
        number_cell(comparison.mean),
        Cell(_interval(comparison) if comparison.seeds > 1 else MISSING, span=comparison.interval),
        *(Cell(f"{p:.2f}" if p >= 0 else MISSING, p) for p in comparison.chances.values()),
        comparison.verdict + " (no worse)" * unclear,
    ]
