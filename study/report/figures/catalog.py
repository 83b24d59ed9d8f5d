"""Every figure of the report."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure

from study.analysis.problem import Problem
from study.report.figures import curves, episodes, forest, segmentation, shifts
from study.report.figures.style import LOWEST_RATE
from study.report.figures.sweeps import sweep_figure
from study.report.sweep_table import swept_keys


class Plot(NamedTuple):
    draw: Callable[[Problem], Figure | None]
    """Returns None where the study has nothing to show."""
    caption: str


_FLOOR = f"cut off at {LOWEST_RATE:g}"
_FOREST = "Bars are intervals, and a full dot is decided; the scale is logarithmic beyond the grey"
OVERVIEW = (
    "The gain over a constant prediction, over a scaled network without dropout, and of learned "
    f"rates over the search. {_FOREST} region."
)
PLOTS = {
    "paired": Plot(forest.forest, f"Differences paired by seed. {_FOREST} region of equivalence."),
    "cost": Plot(
        curves.score_against_cost,
        "The test score (mean ± standard error) against the cost of one seed.",
    ),
    "break-even": Plot(
        curves.break_even_curves,
        "The test score of the search's best trial so far, chosen on validation, against its cost "
        "so far. A learned method is one point. Mean ± standard error over the "
        "seeds that searched.",
    ),
    "landscape": Plot(
        curves.landscape,
        "Each trial's gap to its seed's best validation score; pale ones were pruned. Above it, "
        f"each layer's learned rate: the median over seeds, {_FLOOR}.",
    ),
    "rates": Plot(
        curves.rate_trajectories,
        f"Each layer's rate from each start: median and quartiles over seeds, {_FLOOR}.",
    ),
    "reliability": Plot(
        curves.reliability,
        "Reliability, pooled over seeds, ± standard error. A calibrated model stays in the "
        "grey band at 95% of the points; the band treats points as independent.",
    ),
    "retention": Plot(
        curves.retention,
        "The error left when the least certain predictions are dropped: mean ± standard error.",
    ),
    "shift": Plot(
        shifts.corruption_figure,
        "Shifted test images, from severity 0 for none: mean ± standard error.",
    ),
    "gap": Plot(
        shifts.gap_figure,
        "Random splits against gap splits, which test on the middle third of one feature: median "
        "and quartiles over seeds.",
    ),
    "episodes": Plot(
        episodes.learning_curves,
        "Each episode's return (mean ± standard error over seeds), and its model's uncertainty "
        "about transitions that it has not trained on (median and quartiles, standardised, cut "
        f"off at {episodes.LOWEST_VARIANCE:g}).",
    ),
    "episode-rates": Plot(
        episodes.rates_by_episode, f"Each layer's rate by episode: median and quartiles, {_FLOOR}."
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
    caption = (
        "The score is the mean ± standard error over seeds; the rest are medians and quartiles."
    )
    swept = {
        f"sweep-{key}": Plot(partial(sweep_figure, key=key), f"The sweep of {key}. {caption}")
        for key in swept_keys(problem.arms)
    }
    return swept | PLOTS
