"""Finds the model that a user means: by default, the one that a study recommends."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from datamodules.core.errors import InputError, unknown
from study.analysis.deployment import deployment, runs_with_models
from study.analysis.problem import Problem
from study.analysis.recommendation import recommend
from study.analysis.selection import Selection
from study.core.records import FORMAT
from study.methods import rank
from study.saved_models.pool import Pool
from study.store.deployed import is_model_folder, read_deployed_card
from study.store.folder import StudyFolder
from study.store.runs import BASE, Run


class Wanted(NamedTuple):
    """The user's choice among a study's models. A field that is None is left to the study."""

    dataset: str | None
    model: str | None
    method: str | None
    seed: int | None


def find_model(path: Path, wanted: Wanted) -> tuple[Pool, str]:
    """Load a model, and return it with sentences that say which one it is.

    Args:
        path: A study folder, or the folder of a deployed or a saved model.
        wanted: Which of a study's models to load.

    Raises:
        InputError: If there is no such model, the choice is ambiguous, or its files are damaged.
    """
    if is_model_folder(path):
        sentences = [f"Using the model in {path}."]
        if card := read_deployed_card(path):
            sentences.append(card.summary)
        if any(choice is not None for choice in wanted):
            sentences.append("Only a study's folder has others to choose from.")
        return Pool.in_folder(path), " ".join(sentences)

    selection = Selection([StudyFolder.existing(path)])
    runs = [run for run in selection.runs if run.arm.condition == BASE and run.scores]
    if not runs:
        raise InputError(f"{path} has no finished run yet.")
    dataset = _chosen("dataset", wanted.dataset, (run.arm.dataset for run in runs))
    runs = [run for run in runs if run.arm.dataset == dataset]
    model = _chosen("model", wanted.model, (run.arm.model for run in runs))
    runs = [run for run in runs if run.arm.model == model]
    problem = Problem(selection, dataset, model)

    if selection.sources[0].format < FORMAT:
        return _as_earlier_release_chose(path, problem, runs, wanted)
    recommendation = recommend(problem)
    default = recommendation.method if recommendation else None
    method = _chosen("method", wanted.method or default, (run.arm.method for run in runs))
    if wanted.seed is None and (found := deployment(problem, method)):
        return Pool(found.saved_models), found.card.summary
    return _one_seed(path, problem, method, wanted.seed)


def _as_earlier_release_chose(
    path: Path, problem: Problem, runs: list[Run], wanted: Wanted
) -> tuple[Pool, str]:
    """Load the model that earlier releases used: one seed of the learned method, by default.

    A folder that one of them ran last thus keeps its predictions until it is run again.
    """
    learned = [run.arm.method for run in runs if run.arm.role == "learned"]
    default = min(learned, key=rank, default=None)
    method = _chosen("method", wanted.method or default, (run.arm.method for run in runs))
    pool, which = _one_seed(path, problem, method, wanted.seed)
    if wanted.seed is None:
        which += f" An earlier release ran this study. `run {path}` deploys the recommended model."
    return pool, which


def _one_seed(path: Path, problem: Problem, method: str, seed: int | None) -> tuple[Pool, str]:
    """Load one seed's saved model, by default the first seed's."""
    saved = {run.seed: run.model for run in runs_with_models(problem, method) if run.model}
    if not saved or seed not in (None, *saved):
        raise InputError(
            f"{path} has saved models of {method} for these seeds: {list(saved) or 'none'}. For "
            f"others, run the study with keep_models=all --redo {method}."
        )
    seed = next(iter(saved)) if seed is None else seed
    which = (
        f"the network {problem.model} with the method {method} on {problem.dataset}, seed {seed}"
    )
    return Pool([saved[seed]]), f"Using {which} ({saved[seed]})."


def _chosen(kind: str, name: str | None, choices: Iterable[str]) -> str:
    """Return the name if it is among the choices, or without a name the only choice."""
    present = list(dict.fromkeys(choices))
    if name is None and len(present) > 1:
        raise InputError(
            f"Choose a {kind} with --{kind}, or in Python with {kind}=: {', '.join(present)}."
        )
    if name not in (None, *present):
        raise unknown(kind, name, present)
    return name or present[0]
