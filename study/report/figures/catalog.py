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
    """One kind of figure. Add one to `PLOTS`, and the report draws it for each dataset.

    Example::

        def nll_by_seed(problem: Problem) -> Drawing | None:
            data = problem.results[["method", "seed", "nll"]].dropna()
            if data.empty:
                return None
            chart = Chart(problem, height=2)
            (ax,) = chart.panels()
            ax.scatter(data.seed, data.nll)
            alt = f"The test NLLs range from {data.nll.min():.2f} to {data.nll.max():.2f}."
            return Drawing(chart.figure, data, "Each dot is one run.", alt)

        PLOTS["seeds"] = Plot(nll_by_seed, "other", "How much do the seeds differ?")
    """

    draw: Callable[[Problem], Drawing | None]
    """The function that draws it for a dataset and model, or returns None for lack of data."""
    section: Section
    """The section of the page that shows it."""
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
"""The figures by kind, in the page's order. The kind names their files, and `figure` takes it."""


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
