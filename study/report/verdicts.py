"""The answer for each dataset, in plain sentences: keep searching, stop searching, or undecided."""

from typing import Literal, NamedTuple

from study.analysis.options import Rope
from study.analysis.selection import Selection
from study.analysis.statistics import CERTAINTY, MOST_SEEDS, Comparison
from study.metrics.registry import METRICS
from study.report.breakeven import break_even_sentence
from study.report.columns import heading, main_metrics, number_cell
from study.report.formats import Cell, Table
from study.report.numbers import MISSING, significant
from study.report.problem import Problem, problems

Headline = Literal["Stop searching", "Keep searching", "Undecided", "No verdict"]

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
    headline: Headline
    sentences: list[str]


def answers(selection: Selection) -> list[Answer]:
    return [_answer(problem) for problem in problems(selection)]


def _answer(problem: Problem) -> Answer:
    label = problem.selection.label
    if not (problem.learned and problem.searches):
        own = _against_own(problem, problem.learned[0]) if problem.learned else []
        return Answer(problem.name, "No verdict", [_without_a_contest(problem), *own])
    # Fixed beforehand. Taking whichever scored best on the test rows would flatter learned rates.
    learned, search = problem.learned[0], problem.searches[0]
    comparison = problem.compare(learned, search, problem.metric)
    if comparison is None:
        return Answer(problem.name, "No verdict", ["No seed has finished with both methods."])

    sentences = [_finding(comparison, problem.metric, label(learned), label(search))]
    lost = {method: _lost_seeds(problem, method) for method in (learned, search)}
    sentences += [
        f"That leaves out the {count} seed{'s' * (count > 1)} on which {label(method)} diverged "
        "or crashed."
        for method, count in lost.items()
        if count
    ]
    headline: Headline
    if comparison.no_worse and lost[learned] > lost[search]:
        headline, methods = "Undecided", [learned, search]
    elif comparison.no_worse:
        headline, methods = "Stop searching", [learned]
    elif comparison.verdict == "worse":
        headline, methods = "Keep searching", [search]
    else:
        headline, methods = "Undecided", [learned, search]
        sentences.append(_more_seeds(comparison))
    sentences += filter(None, [break_even_sentence(problem, learned, search)])
    sentences += [f"Rates to use with {label(m)}: {_rates(problem, m)}." for m in methods]
    sentences += _against_own(problem, learned)
    if problem.info.fixed_split:
        sentences.append("The split is fixed, so this holds for this test set.")
    return Answer(problem.name, headline, sentences)


def _against_own(problem: Problem, learned: str) -> list[str]:
    """The user's network as it is, and the user's methods."""
    label, metric = problem.selection.label, problem.metric
    return [
        _finding(comparison, metric, label(learned), label(method))
        for method in problem.baselines
        if method not in problem.searches
        and (comparison := problem.compare(learned, method, metric))
    ]


def _lost_seeds(problem: Problem, method: str) -> int:
    return sum(run.arm.method == method and run.final.status != "ok" for run in problem.base_runs)


def _without_a_contest(problem: Problem) -> str:
    results = problem.base(problem.selection.results)
    metric = "return" if problem.info.task == "control" else problem.metric
    means = results.groupby("method", sort=False)[metric].mean().dropna()
    listed = ", ".join(
        f"{problem.selection.label(str(m))} {significant(v, 3)}" for m, v in means.items()
    )
    needs = "A verdict needs results from both a search and a learned method."
    return f"{needs} Mean {METRICS[metric].label}: {listed}." if listed else needs


def _finding(comparison: Comparison, metric: str, learned: str, search: str) -> str:
    direction = "higher" if comparison.mean > 0 else "lower"
    name, unit = METRICS[metric].label, " nats" * (metric == "nll")
    size = f"{significant(abs(comparison.mean), 2)}{unit} {direction}"
    if comparison.seeds == 1:
        return f"On one seed, the test {name} of {learned} is {size} than that of {search}."
    relation = {
        "better": "is better than",
        "equivalent": "is equivalent to",
        "worse": "is worse than",
        "undecided": "is at least as good as"
        if comparison.no_worse
        else "cannot be ranked against",
    }[comparison.verdict]
    return (
        f"{learned} {relation} {search}, where differences within ±{comparison.rope:.3g}{unit} "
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
    rates = problem.chosen_rates()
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


def comparison_table(selection: Selection, metric: str) -> Table:
    """Every learned method against every baseline."""
    rows: list[list[Cell | str]] = []
    for problem in problems(selection):
        for learned in problem.learned:
            for search in problem.baselines:
                if found := problem.compare(learned, search, metric):
                    unclear = found.verdict == "undecided" and found.no_worse
                    rows.append(
                        [
                            problem.name,
                            selection.label(learned),
                            selection.label(search),
                            number_cell(found.mean),
                            Cell(
                                _interval(found) if found.seeds > 1 else MISSING,
                                span=found.interval,
                            ),
                            *(Cell(_chance(p), p) for p in found.chances.values()),
                            found.verdict + " (no worse)" * unclear,
                        ]
                    )
    header = ["Dataset", "Method", "Against", "Difference", "95% interval"]
    header += ["P(better)", "P(equal)", "P(worse)", "Verdict"]
    rope = getattr(selection.options.rope, metric)
    region = f"{100 * rope:g}% of the baseline's mean" if METRICS[metric].relative else f"{rope:g}"
    note = f"Region of equivalence: ±{region} (rope.{metric}). {INTERVAL_NOTE}"
    return Table(
        f"paired-{metric}", f"Paired differences in {heading(metric)}", header, rows, 3, note
    )


def comparison_tables(selection: Selection) -> list[Table]:
    return [
        comparison_table(selection, own)
        for own in main_metrics(selection)
        if own in Rope.model_fields
    ]


def _chance(probability: float) -> str:
    return f"{probability:.2f}" if probability >= 0 else MISSING
