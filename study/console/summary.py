"""What `run` and `report` print at their end: the findings, and then the commands to go on with."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from datamodules.core.names import counted
from study.analysis.labels import method_explanation
from study.analysis.problem import Problem, problems
from study.analysis.selection import Selection
from study.console.leaderboards import show_leaderboards
from study.console.output import command, command_to_open, say
from study.report.findings import advice_on_divergence, findings
from study.report.recommendation import advice
from study.report.verdicts import remarks, statements
from study.store.deployed import DEPLOYED, read_deployed_card
from study.store.runs import Run

_MOST_NAMED = 4
_PREDICT_OPTIONS = {"table": ("--table", "FILE"), "folder": ("--images", "DIR")}
"""The option of `predict` that takes new data, by the config key of the study's own data."""


def show_findings(selection: Selection, verbose: bool) -> None:
    """Print the leaderboards, any warnings, and last the recommendations.

    Args:
        verbose: Whether to add every method, the three answers and the diagnostics.
    """
    found = problems(selection)
    show_leaderboards(found, verbose)
    if verbose:
        _show_list("Methods", _methods(selection))
        for problem in found:
            _show_list(f"Answers for {problem.name}", _answers(problem))
        _show_list("Diagnostics", (f"{f.summary} {f.advice}" for f in findings(selection)))
    _show_list("Warnings", _warnings(selection))
    advised = (f"{each.name}: {advice(each, brief=not verbose).text}" for each in found)
    _show_list("Recommendation", advised)


def show_next_steps(
    selection: Selection,
    page: Path,
    folder: Path | None,
    verbose: bool,
    server_link: str | None = None,
) -> None:
    """Print the commands that open the results and use the model.

    Args:
        folder: The study's folder, or None for the joint report of several.
        server_link: Where its runs are, if they went to an MLflow server.
    """
    steps = [("Report", command_to_open(page))]
    if folder:
        is_on_the_web = server_link and server_link.startswith("http")
        steps.append(("MLflow", str(server_link) if is_on_the_web else command("ui", folder)))
        deployed = [
            each for each in problems(selection) if (folder / DEPLOYED / each.stem).is_dir()
        ]
        commands = filter(None, (_predict_command(problem, folder) for problem in deployed))
        if predict := next(commands, None):
            steps.append(("Predict", predict))
        if verbose:
            _show_list("Models to deploy", _deployed_models(deployed, folder))
    say("\nNext", bold=True)
    for title, line in steps:
        say(f"  {title:<9}{line}")


def _show_list(title: str, paragraphs: Iterable[str]) -> None:
    """Print a title with its bullet points, or nothing if there are none."""
    for index, paragraph in enumerate(paragraphs):
        if index == 0:
            say(f"\n{title}", bold=True)
        say(paragraph, first="- ")


def _methods(selection: Selection) -> list[str]:
    """Return each method's config name, label and explanation."""
    return [
        f'{method} is "{selection.method_label(method)}". {method_explanation(method)}'
        for method in selection.methods
    ]


def _answers(problem: Problem) -> list[str]:
    answers = [
        " ".join([statement.question, f"{statement.headline}.", *statement.sentences])
        for statement in statements(problem)
    ]
    return [*answers, *remarks(problem)]


def _warnings(selection: Selection) -> list[str]:
    """Return warnings on diverged, crashed and unfinished runs, and on mixed hardware."""
    diverged: dict[str, list[Run]] = {}
    crashed: dict[str, list[Run]] = {}
    for run in selection.all_runs:
        if run.status == "diverged":
            diverged.setdefault(advice_on_divergence(run), []).append(run)
        causes = {record.error.strip().splitlines()[-1] for record in run.records if record.error}
        for cause in sorted(causes):
            crashed.setdefault(cause, []).append(run)

    warnings = [
        f"Diverged, and left out of the means: {_named_runs(selection, runs)}. {what_to_try}"
        for what_to_try, runs in diverged.items()
    ]
    warnings += [
        f"A training failed in {_named_runs(selection, runs)}, and the next run will try it again: "
        f"{cause}"
        for cause, runs in crashed.items()
    ]
    if missing := selection.planned_runs - len(selection.all_runs):
        warnings.append(f"Unfinished: {missing:,} of {counted(selection.planned_runs, 'run')}.")
    if len(selection.devices) > 1:
        warnings.append("The seconds come from different hardware, so compare compute instead.")
    return warnings


def _named_runs(selection: Selection, runs: Sequence[Run]) -> str:
    """Return the methods and datasets of these runs, such as "Fixed rate on digits (2 runs)"."""
    counts = Counter((run.arm.method, run.arm.dataset) for run in runs)
    parts = [
        f"{selection.method_label(method)} on {selection.label(dataset)} ({counted(count, 'run')})"
        for (method, dataset), count in counts.most_common(_MOST_NAMED)
    ]
    if others := len(runs) - sum(count for _, count in counts.most_common(_MOST_NAMED)):
        parts.append(counted(others, "other run"))
    return "; ".join(parts)


def _predict_command(problem: Problem, folder: Path) -> str | None:
    """Return how to predict with the problem's model, if it is for a user's table or images."""
    manifest = problem.selection.sources[0]
    data = (manifest.config.get("data") or {}).get(problem.dataset, {})
    source = next((option for key, option in _PREDICT_OPTIONS.items() if key in data), None)
    if source is None:
        return None
    is_only_one = len({(arm.dataset, arm.model) for arm in manifest.arms}) == 1
    model = folder if is_only_one else folder / DEPLOYED / problem.stem
    out = "DIR" if problem.info.task == "segmentation" else "FILE"
    return command("predict", model, *source, "--out", out)


def _deployed_models(deployed: Sequence[Problem], folder: Path) -> list[str]:
    paths = (folder / DEPLOYED / problem.stem for problem in deployed)
    cards = {path: read_deployed_card(path) for path in paths}
    return [f"{card.summary} It is in {path}." for path, card in cards.items() if card]
