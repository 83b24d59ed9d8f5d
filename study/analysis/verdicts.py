"""Whether to keep searching for the rate, for each dataset and model."""

from typing import Literal, NamedTuple

import pandas as pd

from study.analysis.problem import Problem, problems
from study.analysis.selection import Selection
from study.analysis.statistics import Comparison

Verdict = Literal["stop-searching", "keep-searching", "undecided"]


class Decision(NamedTuple):
    learned: str
    searched: str
    comparison: Comparison
    verdict: Verdict


def decide(problem: Problem) -> Decision | None:
    """None until a learned and a searched method have finished the same seed."""
    if not (problem.learned and problem.searched):
        return None
    # Fixed beforehand. Taking whichever scored best on the test rows would flatter learned rates.
    learned, searched = problem.learned[0], problem.searched[0]
    comparison = problem.compare(learned, searched, problem.metric)
    if comparison is None:
        return None
    if comparison.no_worse and problem.lost_seeds(learned) <= problem.lost_seeds(searched):
        return Decision(learned, searched, comparison, "stop-searching")
    verdict: Verdict = "keep-searching" if comparison.verdict == "worse" else "undecided"
    return Decision(learned, searched, comparison, verdict)


def verdicts(selection: Selection) -> pd.DataFrame:
    """One row per dataset and model, blank where there is no pair to compare."""
    rows = []
    for problem in problems(selection):
        row: dict[str, object] = {"dataset": problem.dataset, "model": problem.model}
        if found := decide(problem):
            low, high = found.comparison.interval
            row |= found._asdict() | {"difference": found.comparison.mean, "low": low, "high": high}
        rows.append(row)
    columns = ["dataset", "model", "learned", "searched", "difference", "low", "high", "verdict"]
    return pd.DataFrame(rows, columns=columns)
