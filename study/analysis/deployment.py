"""Chooses the saved models that make up the one model to deploy, and says what it is."""

import math
from dataclasses import dataclass
from pathlib import Path

from study.analysis.problem import Problem
from study.analysis.recommendation import recommend
from study.metrics import METRICS
from study.store.deployed import DeployedCard, has_tensors
from study.store.runs import BASE, Run

MOST_MEMBERS = 10
"""The largest ensemble. Further members slow a prediction down, and gain next to nothing."""


@dataclass(frozen=True)
class Deployment:
    """A model to deploy: the runs whose saved models it averages, and its description."""

    runs: list[Run]
    card: DeployedCard

    @property
    def saved_models(self) -> list[Path]:
        """The members' folders in the study."""
        return [run.model for run in self.runs if run.model]


def deployment(problem: Problem, method: str | None = None) -> Deployment | None:
    """Return the model of a method, by default the recommended one, or None if none is saved."""
    recommendation = recommend(problem)
    if recommendation is None:
        return None
    method = method or recommendation.method
    runs = _members(problem, runs_with_models(problem, method))
    if not runs:
        return None
    scores = problem.results[problem.results.method == method][problem.metric].dropna()
    is_recommended = method == recommendation.method
    score = recommendation.score if is_recommended else float(scores.mean())

    role = " (recommended)" if is_recommended else ""
    is_estimator = runs[0].final[0].engine == "estimator"
    name = method if is_estimator else f"the network {problem.model} with the method {method}"
    sentences = [_what_it_is(problem, runs, name + role)]
    if is_recommended and not recommendation.learned:
        sentences.append("Nothing was learned: no method beat a constant prediction.")
    if math.isfinite(score):
        label = METRICS[problem.metric].label
        sentences.append(f"A single saved model has a test {label} of about {score:.3g}.")
        if is_recommended and len(recommendation.ranking) > 1:
            sentences.append(
                "That is corrected for selection bias, so it may be worse than the leaderboard's."
            )
    if len(runs) > 1:
        sentences.append(
            "The ensemble has no test score of its own, and is likely a little better."
        )
    card = DeployedCard(
        dataset=problem.dataset,
        model=problem.model,
        method=method,
        members={run.seed: run.model.name for run in runs if run.model},
        metric=problem.metric,
        score=score if math.isfinite(score) else None,
        summary=" ".join(sentences),
    )
    return Deployment(runs, card)


def runs_with_models(problem: Problem, method: str) -> list[Run]:
    """Return the method's runs that have a test score and a saved model, in the order of seeds."""
    runs = (run for run in problem.runs if (run.arm.method, run.arm.condition) == (method, BASE))
    return [run for run in runs if run.scores and run.model and has_tensors(run.model)]


def _members(problem: Problem, runs: list[Run]) -> list[Run]:
    """Return the runs to deploy: an ensemble for a table, and otherwise one network.

    An ensemble of networks for images or text would be too slow and too large.
    """
    if not runs:
        return []
    if problem.info.fixed_split and runs[0].final[0].engine == "estimator":
        return runs[:1]  # Every seed fits the same rows, to much the same result.
    if problem.info.layout == "rows":
        return runs[:MOST_MEMBERS]
    if problem.info.fixed_split:  # Only then have all seeds been validated on the same examples.
        return [min(runs, key=lambda run: run.chosen.validation_loss or 0.0)]
    return runs[:1]


def _what_it_is(problem: Problem, runs: list[Run], name: str) -> str:
    if len(runs) == 1:
        return f"The model for {problem.dataset} is {name}, from seed {runs[0].seed}."
    sources = "seeds with different splits" if problem.info.resampled else "seeds on one split"
    return (
        f"The model for {problem.dataset} is {name}, as an ensemble that averages the saved "
        f"models of {len(runs)} {sources}."
    )
