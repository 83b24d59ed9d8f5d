"""Every table and figure of the report."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure

from study.analysis.problem import Problem, problems
from study.analysis.selection import Selection
from study.report import episodes, figures, segmentation
from study.report.formats import Table
from study.report.style import LOWEST_RATE
from study.report.sweeps import sweep_figure, swept_keys
from study.report.tables import further_tables, headline_tables
from study.report.verdicts import comparison_tables


class Plot(NamedTuple):
    draw: Callable[[Problem], Figure | None]
    """Returns None where the study has nothing to show."""
    caption: str


_FLOOR = f"cut off at {LOWEST_RATE:g}"
PLOTS = {
    "cost": Plot(
        figures.score_against_cost,
        "The test score (mean ± standard error) against the cost of one seed.",
    ),
    "break-even": Plot(
        figures.break_even_curves,
        "The test score of the search's best trial so far, chosen on validation, against its cost "
        "so far. A learned method is one point. Means over the seeds that searched.",
    ),
    "landscape": Plot(
        figures.landscape,
        "Each trial's gap to its seed's best validation score; pale ones were pruned. Above it, "
        f"each layer's learned rate: the median over seeds, {_FLOOR}.",
    ),
    "rates": Plot(
        figures.rate_trajectories,
        f"Each layer's rate from each start: median over seeds, {_FLOOR}.",
    ),
    "reliability": Plot(
        figures.reliability,
        "Reliability, pooled over seeds. A calibrated model stays in the grey band at 95% of the "
        "points; the band treats points as independent.",
    ),
    "retention": Plot(
        figures.retention,
        "The error that is left when the least certain predictions are dropped: mean over seeds.",
    ),
    "episodes": Plot(
        episodes.learning_curves,
        "Each episode's return, and the epistemic uncertainty about its transitions before the "
        "model has trained on them. Means over seeds, the return with its standard error.",
    ),
    "episode-rates": Plot(
        episodes.rates_by_episode, f"Each layer's rate by episode: median over seeds, {_FLOOR}."
    ),
    "depth": Plot(
        segmentation.rates_by_depth,
        f"The kept rates by depth: median and range over seeds, {_FLOOR}.",
    ),
    "panel": Plot(
        segmentation.panel,
        "Evenly spaced test frames. Aleatoric is the samples' mean entropy, and epistemic the "
        "mutual information.",
    ),
}


def plots(problem: Problem) -> dict[str, Plot]:
    """A sweep is what its study is about, so its figure comes first."""
    caption = "The score is the mean ± standard error over seeds; the other lines are medians."
    swept = {
        f"sweep-{key}": Plot(partial(sweep_figure, key=key), f"The sweep of {key}. {caption}")
        for key in swept_keys(problem.arms)
    }
    return swept | PLOTS


def all_tables(selection: Selection) -> list[Table]:
    tables = headline_tables(selection)
    for problem in problems(selection):
        if problem.info.task == "segmentation":
            tables += [segmentation.iou_table(problem), segmentation.class_table(problem)]
    tables += comparison_tables(selection) + further_tables(selection)
    return [table for table in tables if table.rows]
