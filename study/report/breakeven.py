"""What a search has to spend before it is as good as one training with learned rates."""

from typing import NamedTuple

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from study.metrics.registry import METRICS
from study.report import style
from study.report.numbers import significant
from study.report.problem import Problem


class Race(NamedTuple):
    """Means over the seeds that both methods finished."""

    search: pd.DataFrame
    """By trial: the test `score` of the best trial so far on validation, and the `cost` so far."""
    score: float
    cost: float
    unit: str


def race(problem: Problem, learned: str, search: str) -> Race | None:
    if any(arm.settings["refit"] for arm in problem.base_arms):
        return None  # Only a search's winner is refitted, so its trials cannot be compared.
    results = problem.base(problem.selection.results)
    # A stack's seconds depend on how full it was, so steps are the fair measure then.
    unit = "steps" if (results["stack"] > 1).any() or results.device.nunique() > 1 else "seconds"
    single = results[(results.method == learned) & (results.status == "ok")]
    trials = problem.base(problem.selection.trials)
    trials = trials[(trials.method == search) & trials.seed.isin(single.seed)]
    if problem.settings(search)["search.shared"]:  # Its trials all belong to one seed.
        trials = trials[trials.seed == next(iter(problem.arm(search).runs))]
    if trials.test_score.isna().all():
        return None
    by_seed = trials.groupby("seed")
    path = trials.assign(score=by_seed.test_score.ffill(), cost=by_seed[unit].cumsum())
    single = single[single.seed.isin(trials.seed)]
    means = path.groupby("trial")[["score", "cost"]].mean(skipna=False)
    return Race(means, float(single[problem.metric].mean()), float(single[unit].mean()), unit)


def break_even_sentence(problem: Problem, learned: str, search: str) -> str | None:
    found = race(problem, learned, search)
    if found is None:
        return None
    matched = found.search[METRICS[problem.metric].sign * (found.search.score - found.score) <= 0]
    point = matched[:1] if len(matched) else found.search[-1:]
    trials = f"{point.index[0] + 1} trial{'s' * int(point.index[0] > 0)}"
    cost = f"{significant(point.cost.iloc[0] / found.cost, 2)} times the "
    cost += "time" if found.unit == "seconds" else "steps"
    if len(matched):
        return f"The search needed {trials} and {cost} to match it."
    return f"The search did not match it in {trials}, which took {cost}."


def break_even(problem: Problem) -> Figure | None:
    pairs = [(one, other) for one in problem.learned for other in problem.searches]
    races = {pair: found for pair in pairs if (found := race(problem, *pair))}
    if not races:
        return None
    curves = {search: found.search for (_, search), found in races.items()}
    points = {learned: found for (learned, _), found in races.items()}
    methods = [*curves, *points]
    figure, (ax,) = problem.figure()
    sns.lineplot(
        pd.concat(curves, names=["method"]).reset_index(),
        x="cost",
        y="score",
        drawstyle="steps-post",
        estimator=None,
        ax=ax,
        **style.method_lines(list(curves)),
    )
    for method, point in points.items():
        colour, marker = style.colours(methods)[method], style.markers(methods)[method]
        ax.axhline(point.score, color=colour, linestyle=":", linewidth=0.8)
        ax.plot(point.cost, point.score, marker=marker, color=colour, markersize=6)
    ax.set(
        xscale="log",
        xlabel=f"cumulative cost ({point.unit})",
        ylabel=METRICS[problem.metric].axis("test"),
    )
    style.plain_log_ticks(ax.xaxis)
    problem.legend(figure, methods)
    return figure
