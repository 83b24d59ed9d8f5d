"""One figure by its name, for notebooks."""

from matplotlib import rc_context, rcParams
from matplotlib.figure import Figure

from datamodules.core.errors import InputError
from study.analysis.options import Options
from study.analysis.problem import Problem, problems
from study.analysis.selection import Selection
from study.report.figures.catalog import plots
from study.report.figures.overview import overview
from study.report.figures.style import PAPER
from study.store.folder import StudyFolder


def find_figure(folder: StudyFolder, name: str, dataset: str | None) -> Figure:
    """Draw the figure of this kind, or raise an error that lists those that the study has."""
    selection = Selection([folder])
    every = {f"{each.dataset}/{each.model}": each for each in problems(selection)}
    chosen = [each for key, each in every.items() if dataset in (None, key, each.dataset)]
    if not chosen:
        raise InputError(
            f"The study has no dataset '{dataset}'. It has: {_names(list(every.values()))}."
        )
    rcParams["pdf.fonttype"] = 42  # PdfPages writes its fonts when it closes, by the global value.
    with rc_context(PAPER):
        if name == "overview":
            datasets = list(dict.fromkeys(each.dataset for each in chosen))
            return overview(Selection([folder], Options(datasets=datasets))).figure
        if len(chosen) > 1 and any(name in plots(each) for each in chosen):
            raise InputError(f"Say which dataset the figure is of: {_names(chosen)}.")
        if (plot := plots(chosen[0]).get(name)) and (drawing := plot.draw(chosen[0])):
            return drawing.figure
        drawn = (kind for each in chosen for kind, plot in plots(each).items() if plot.draw(each))
        names = ", ".join(dict.fromkeys(["overview", *drawn]))
    raise InputError(f"There is no figure '{name}' of {_names(chosen)}. There are: {names}.")


def _names(chosen: list[Problem]) -> str:
    datasets = [each.dataset for each in chosen]
    return ", ".join(
        f"{each.dataset}/{each.model}" if datasets.count(each.dataset) > 1 else each.dataset
        for each in chosen
    )
