"""Every table and figure of the report."""

from collections.abc import Callable
from typing import NamedTuple

from matplotlib.figure import Figure

from study.report import figures, segmentation, tables
from study.report.grid import Grid
from study.report.style import LOWEST_RATE
from study.report.subject import Subject, subjects
from study.running.tidy import Tidy


class Plot(NamedTuple):
    draw: Callable[[Subject], Figure | None]
    """Returns None where the study has nothing to show."""
    caption: str


PLOTS = {
    "cost": Plot(
        figures.score_against_cost,
        "Test NLL (mean ± standard error) against the cost of one seed. Lower left is better.",
    ),
    "reliability": Plot(
        figures.reliability,
        "Reliability, pooled over seeds. A calibrated model stays in the grey band at 95% of the "
        "points; the band treats points as independent.",
    ),
    "rates": Plot(
        figures.rate_trajectories,
        f"Each layer's rate from each start: the median over seeds, cut off at {LOWEST_RATE:g}.",
    ),
    "depth": Plot(
        segmentation.rates_by_depth,
        f"The kept rates by depth: median and range over seeds, cut off at {LOWEST_RATE:g}.",
    ),
    "panel": Plot(
        segmentation.panel,
        "Evenly spaced test frames. Aleatoric is the samples' mean entropy, and epistemic the "
        "mutual information.",
    ),
}


def all_tables(tidy: Tidy) -> list[Grid]:
    grids = tables.headline_tables(tidy)
    for subject in subjects(tidy):
        if subject.facts.task == "segmentation":
            grids += [segmentation.iou_table(subject), segmentation.class_table(subject)]
    return [grid for grid in grids if grid.rows] + tables.further_tables(tidy)
