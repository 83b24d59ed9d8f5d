"""The findings that open the sections on test scores and calibration: which method leads.

Each is computed from the runs that have ended, and says so if those are few or incomplete.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from datamodules.core.names import counted
from study.analysis.leaderboard import CALIBRATION, Leaderboard
from study.analysis.problem import Problem
from study.analysis.statistics import Comparison
from study.methods import CHANCE, NO_DROPOUT, split_name
from study.metrics import METRICS
from study.report.columns import mean_text, score_cells
from study.report.numbers import listed, rate_range, significant
from study.report.recommendation import quoted

_MOST_NAMES = 3

Boards = Sequence[tuple[Problem, Leaderboard]]


class Conclusion(NamedTuple):
    """The finding of one section of the page."""

    sentence: str
    details: list[tuple[str, str]]
    """Each dataset's name, with the sentences about that dataset."""


class _Standing(NamedTuple):
    """The order of the methods on one dataset by one metric."""

    problem: Problem
    metric: str
    means: dict[str, str]
    """Each candidate's mean as the tables print it, from the best to the worst."""
    passed_over: list[str]
    """The methods with a better mean that are no candidates."""

    @property
    def leaders(self) -> list[str]:
        best = next(iter(self.means.values()))
        return [method for method, mean in self.means.items() if mean == best]

    @property
    def score(self) -> str:
        return self.means[self.leaders[0]]

    @property
    def leads(self) -> dict[str, Comparison | None]:
        """The first leader's comparison with each other candidate, from the best to the worst."""
        leader, *others = self.means
        return {other: self.problem.compare(leader, other, self.metric) for other in others}

    @property
    def close_rivals(self) -> list[str]:
        """The candidates that the first leader does not clearly beat."""
        return [method for method, lead in self.leads.items() if not _is_clear(lead)]

    @property
    def is_clear(self) -> bool:
        """Whether one method clearly beats all other candidates."""
        return len(self.leaders) == 1 and not self.close_rivals


def accuracy(boards: Boards) -> Conclusion:
    """Return which method predicts best."""
    standings, details = [], []
    for problem, board in boards:
        metric = "return" if problem.info.task == "control" else problem.learning_metric
        if not (standing := _standing(problem, board, metric)):
            details.append((problem.name, ["No training has ended with a test score."]))
            continue
        sentences = [_lead(standing, f"the best test {_label(metric)}"), *_passed_over(standing)]
        sentences += [*_out_of_order(standing), *_searched_to_zero(standing)]
        if metric == "return":
            random = significant(problem.results.random_return.mean(), 3)
            sentences.append(f"A random policy's return is {random}.")
        elif board.headline_metric and board.headline_metric != metric:
            second = _standing(problem, board, board.headline_metric)
            sentences += _second_opinion(second) if second else []
        if board.recommendation and not board.recommendation.learned:
            sentences.append("No method is clearly better than ignoring the inputs.")
        standings.append(standing)
        details.append((problem.name, sentences))
    metrics = {standing.metric for standing in standings}
    name = _label(metrics.pop()) if len(metrics) == 1 else "score"
    summary = _across_datasets(standings, f"the best test {name}")
    return conclude(boards, summary or "No training has ended with a test score.", details)


def calibration(boards: Boards) -> Conclusion:
    """Return which method's uncertainty is the most honest. A constant does not compete."""
    standings, details = [], []
    nothing = "No method that reads its inputs has a calibration score."
    for problem, board in boards:
        if not (standing := _standing(problem, board, CALIBRATION, without=CHANCE)):
            details.append((problem.name, [nothing]))
            continue
        sentences = [_lead(standing, "the best calibration"), *_passed_over(standing)]
        worst = list(standing.means)[-1]
        if worst not in standing.leaders:
            sentences.append(
                f"{quoted(problem, worst)} has the worst mean ({standing.means[worst]})."
            )
        chosen = board.recommendation.method if board.recommendation else ""
        if chosen in standing.means and chosen not in (*standing.leaders, worst):
            sentences.append(
                f"The recommended {quoted(problem, chosen)} has {standing.means[chosen]}."
            )
        standings.append(standing)
        details.append((problem.name, sentences))
    return conclude(boards, _across_datasets(standings, "the best calibration") or nothing, details)


def calibration_tags(problem: Problem, board: Leaderboard) -> dict[str, str]:
    """Return the finding on calibration in a few words, for each method with the best mean."""
    standing = _standing(problem, board, CALIBRATION, without=CHANCE)
    if not standing or len(standing.means) == 1:
        return {}
    tag = "best calibrated" if standing.is_clear else "best calibrated, but not clearly"
    return dict.fromkeys(standing.leaders, tag)


def conclude(boards: Boards, summary: str, details: Sequence[tuple[str, list[str]]]) -> Conclusion:
    """Put a section's finding together. A lone dataset's first sentence is the finding itself."""
    if len(boards) == 1 and details:
        name, (summary, *rest) = details[0]
        details = [(name, rest)]
    selection = boards[0][0].selection
    if len(selection.all_runs) < selection.planned_runs:
        opening = summary if summary.startswith('"') else summary[0].lower() + summary[1:]
        summary = f"So far, {opening}"
    return Conclusion(summary, [(name, " ".join(said)) for name, said in details if said])


def datasets_named(names: Sequence[str]) -> str:
    """Return a few datasets by name, and many by their number."""
    return listed(names) if len(names) <= _MOST_NAMES else counted(len(names), "dataset")


def _standing(
    problem: Problem, board: Leaderboard, metric: str, without: str | None = None
) -> _Standing | None:
    """Order the methods by a metric. One that has no rank on the leaderboard cannot lead."""
    results = problem.results.loc[problem.results.status == "ok", ["method", "seed", metric]]
    cells = score_cells([results[results.method == row.method] for row in board.rows], metric)
    scored = [pair for pair in zip(board.rows, cells, strict=True) if math.isfinite(pair[1].mean)]
    scored.sort(key=lambda pair: METRICS[metric].sign * pair[1].mean)
    means = {
        row.method: mean_text(cell) for row, cell in scored if row.rank and row.method != without
    }
    if not means:
        return None
    best = next(iter(means.values()))
    passed_over = []
    for row, cell in scored:
        if mean_text(cell) == best:
            break
        passed_over.append(row.method)
    return _Standing(problem, metric, means, passed_over)


def _lead(standing: _Standing, title: str) -> str:
    """Return one sentence on which method has a title, such as "the best NLL", and how clearly."""
    problem, leaders = standing.problem, standing.leaders
    score = standing.score
    if standing.metric == CALIBRATION:
        score = f"a calibration RMSE of {score}"
    if len(standing.means) == 1:
        return f"{_named(problem, leaders)} has {title} ({score}), with no other method to rank."
    if len(leaders) > 1:
        return f"{_named(problem, leaders)} share {title} ({score})."
    opening = f"{_named(problem, leaders)} has {title} ({score})"
    if all(not lead or lead.seeds == 1 for lead in standing.leads.values()):
        return f"{opening}, but on one seed that may be luck."
    if close := standing.close_rivals:
        return f"{opening}, but is not clearly ahead of {_named(problem, close)}."
    return f"{opening}, clearly ahead of every other method."


def _is_clear(lead: Comparison | None) -> bool:
    return lead is not None and lead.verdict == "better"


def _out_of_order(standing: _Standing) -> list[str]:
    """Explain a lead that is not clear, where the report calls a smaller one clear.

    The smaller lead is the leader's over a better method, or a runner-up's over the same method.
    """
    if len(standing.leaders) > 1:
        return []
    problem, beats_a_better_one = standing.problem, False
    for method, lead in standing.leads.items():
        if _is_clear(lead):
            beats_a_better_one = True
        elif lead and lead.seeds > 1:
            others = (problem.compare(other, method, standing.metric) for other in problem.pair)
            if beats_a_better_one or any(map(_is_clear, others)):
                name = quoted(problem, method)
                return [f"Its lead over {name} varies too much between seeds to be clear."]
    return []


def _searched_to_zero(standing: _Standing) -> list[str]:
    """Explain a search that chose no dropout, and yet ranks above the network without dropout."""
    problem, order = standing.problem, list(standing.means)
    without_dropout = NO_DROPOUT, split_name(NO_DROPOUT)[0]
    plain = next((method for method in order if method in without_dropout), None)
    if not plain:
        return []
    return [
        f"{quoted(problem, method)} chose a rate of about 0, so its lead over "
        f"{quoted(problem, plain)} comes from chance or from keeping the best of several "
        "trainings, and not from dropout."
        for method in order[: order.index(plain)]
        if method in problem.searched and rate_range(problem.saved_rates(method).values()) == "0"
    ]


def _second_opinion(standing: _Standing) -> list[str]:
    """Return which method has the best mean of a second metric, such as accuracy."""
    if len(standing.means) == 1:
        return []
    names = _named(standing.problem, standing.leaders)
    verb = "has" if len(standing.leaders) == 1 else "share"
    return [f"{names} {verb} the best mean {_label(standing.metric)} ({standing.score})."]


def _passed_over(standing: _Standing) -> list[str]:
    """Explain each better number that a reader will find in the table."""
    sentences = []
    for method in standing.passed_over:
        reason = "it diverged or crashed on other seeds"
        if method == CHANCE:
            reason = "it is easy to be calibrated while ignoring the inputs"
        sentences.append(f"{quoted(standing.problem, method)} scores better, but {reason}.")
    return sentences


def _across_datasets(standings: Sequence[_Standing], title: str) -> str:
    """Return one sentence on which method clearly has the title where.

    It is empty if no dataset has a score.
    """
    wins: dict[str, list[str]] = {}
    unclear = []
    for standing in standings:
        if standing.is_clear:
            wins.setdefault(quoted(standing.problem, standing.leaders[0]), []).append(
                standing.problem.name
            )
        else:
            unclear.append(standing.problem.name)
    if not wins:
        return f"No method clearly has {title} on any dataset." if unclear else ""
    (first, places), *others = sorted(wins.items(), key=lambda pair: -len(pair[1]))
    parts = [f"{first} has {title} on {datasets_named(places)}"]
    parts += [f"{method} on {datasets_named(names)}" for method, names in others]
    if unclear:
        parts.append(f"no method is clearly ahead on {datasets_named(unclear)}")
    return f"{'; '.join(parts)}."


def _named(problem: Problem, methods: Sequence[str]) -> str:
    names = [quoted(problem, method) for method in methods]
    if len(names) > _MOST_NAMES:
        names = [*names[:2], f"{len(names) - 2} other methods"]
    return listed(names)


def _label(metric: str) -> str:
    """Return a metric's name within a sentence, where only an abbreviation has capitals."""
    label = METRICS[metric].label
    return label.lower() if label in ("Accuracy", "Return") else label
