"""Every figure that a dataset can get, with its question and its section of the page."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from study.analysis.labels import setting_label
from study.analysis.problem import Problem
from study.report.figures import calibration, cost, episodes, segmentation, shifts
from study.report.figures.drawing import Drawing
from study.report.figures.landscape import landscape
from study.report.figures.paired import paired_differences
from study.report.figures.quality import quality_against_compute
from study.report.figures.rates import rate_trajectories
from study.report.figures.sweeps import sweep_figure
from study.report.sweep_table import swept_keys

Section = Literal["summary", "accuracy", "cost", "calibration", "robustness", "other"]


class Plot(NamedTuple):
    """One kind of figure."""

    draw: Callable[[Problem], Drawing | None]
    """It returns None where the study has nothing to show."""
    section: Section
    title: str
    """The question that it answers."""


PLOTS = {
    "quality": Plot(
        quality_against_compute, "summary", "Which method gives the best score for its compute?"
    ),
    "paired": Plot(paired_differences, "accuracy", "Which differences are more than noise?"),
    "episodes": Plot(episodes.learning_curves, "accuracy", "Does the agent improve as it plays?"),
    "cost": Plot(cost.cost_bars, "cost", "What does each method cost?"),
    "break-even": Plot(
        cost.break_even_curves, "cost", "When does the search catch up with the learned rates?"
    ),
    "reliability": Plot(calibration.reliability, "calibration", "Which method is best calibrated?"),
    "retention": Plot(
        calibration.retention, "calibration", "Are the more certain predictions more accurate?"
    ),
    "rates": Plot(rate_trajectories, "robustness", "Where do the rates go from their start?"),
    "landscape": Plot(landscape, "other", "Which dropout rates score best in the search?"),
    "shift": Plot(shifts.corruption_figure, "other", "Do the methods notice corrupted images?"),
    "gap": Plot(shifts.gap_figure, "other", "Do the methods notice a gap in the training data?"),
    "episode-rates": Plot(
        episodes.rates_by_episode, "other", "Do the rates fall as the agent gathers data?"
    ),
    "depth": Plot(segmentation.rates_by_depth, "other", "Which layers get dropout?"),
    "panel": Plot(segmentation.panel, "other", "Where in an image is the model uncertain?"),
}


def plots(problem: Problem) -> dict[str, Plot]:
    """Return the plots by kind. A sweep is what its study is about, so its figure comes first."""
    swept = {
        f"sweep-{key}": Plot(
            partial(sweep_figure, key=key),
            "robustness" if key == "init_p" else "other",
            f"How does the result depend on the {setting_label(key)}?",
        )
        for key in swept_keys(problem.arms)
    }
    return swept | PLOTS
