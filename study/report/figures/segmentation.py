"""The tables and figures that only segmentation has."""

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from study.analysis.problem import Problem
from study.core import pictures
from study.report.figures import style
from study.report.figures.style import PaperFigure
from study.store.runs import BASE


def rates_by_depth(problem: Problem) -> Figure | None:
    rates = problem.chosen_rates()
    if problem.info.task != "segmentation" or rates.empty:
        return None
    depths = {layer: depth for depth, layer in enumerate(rates.layer.unique(), 1)}
    rates = rates.assign(depth=rates.layer.map(depths), p=rates.p.clip(lower=style.LOWEST_RATE))
    chart = style.Chart(problem)
    (ax,) = chart.axes
    chart.lines(ax, rates, "depth", "p", estimator="median", errorbar=("pi", 100))
    ax.set(xlabel="dropout layer, from input to output")
    ax.locator_params("x", integer=True)
    style.rate_axis(ax)
    return chart.with_legend(rates.method)


def panel(problem: Problem) -> Figure | None:
    """The first seed of a learned method, on frames that were fixed before any training."""
    scored = [(run, run.scores.get("mc")) for run in problem.runs]
    shown = [(r, mc.examples) for r, mc in scored if mc and mc.examples and r.arm.condition == BASE]
    if not shown:
        return None
    order = [*problem.learned, *problem.searched, *problem.selection.methods]
    run, examples = min(shown, key=lambda pair: order.index(pair[0].arm.method))
    classes = problem.info.classes
    colours = pictures.class_colours(len(classes))
    labels = ListedColormap(colours).with_extremes(over="black")

    height, width, _ = pictures.decode(examples[0].pictures["frame"]).shape
    inches = 2 * problem.selection.options.width
    size = inches, len(examples) * inches / 5 * height / width + 1.2
    figure = PaperFigure(size, layout="constrained")
    figure.get_layout_engine().set(h_pad=0.015, w_pad=0.015, hspace=0, wspace=0)  # type: ignore[union-attr, call-arg]
    figure.suptitle(f"{problem.name}: {problem.selection.label(run.arm.method)}, seed {run.seed}")
    panels = figure.subplots(len(examples), 5, squeeze=False).T
    names = ("frame", "truth", "prediction", "aleatoric", "epistemic")
    for name, axes in zip(names, panels, strict=True):
        axes[0].set_title(name)
        peak = max(example.peaks.get(name, 0) for example in examples)
        for ax, example in zip(axes, examples, strict=True):
            ax.set_axis_off()
            values = pictures.decode(example.pictures[name])
            if peak:
                nats = values * np.float32(example.peaks[name] / 255)
                image = ax.imshow(nats, "magma", vmin=0, vmax=peak, interpolation="nearest")
            else:
                limits = {"vmin": -0.5, "vmax": len(classes) - 0.5} if values.ndim == 2 else {}
                ax.imshow(values, labels, interpolation="nearest", **limits)
        if peak:
            bar = figure.colorbar(
                image, ax=axes, location="bottom", pad=0.01, shrink=0.85, panchor=False
            )
            bar.set_label("nats")
    named = zip([*colours, "black"], [*classes, "void"], strict=True)
    key = [Patch(color=colour, label=name) for colour, name in named]
    panels[0][-1].legend(
        handles=key[:24],
        loc="upper left",
        bbox_to_anchor=(0, 0),
        ncols=4,
        frameon=False,
        handlelength=1,
        labelspacing=0.2,
    ).set_in_layout(False)
    return figure
