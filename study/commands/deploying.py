"""Writes each dataset's model to deploy, at the end of a run."""

from pathlib import Path

from study.analysis.deployment import Deployment, deployment
from study.analysis.problem import problems
from study.analysis.selection import Selection
from study.core.records import FORMAT
from study.store.deployed import DEPLOYED, remove_other_deployed, write_deployed


def deploy(selection: Selection, folder: Path) -> dict[Path, Deployment]:
    """Bring the study's folder `deployed/` up to date, and return its models by their folders."""
    # A folder that an earlier release ran last keeps its predictions until it is run again.
    if selection.sources[0].format < FORMAT:
        return {}
    deployed = {}
    for problem in problems(selection):
        if found := deployment(problem):
            path = folder / DEPLOYED / problem.stem
            write_deployed(path, found.card, found.saved_models)
            deployed[path] = found
    remove_other_deployed(folder / DEPLOYED, deployed)
    return deployed
