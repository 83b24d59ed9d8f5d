"""The figures that only segmentation has: the rates by depth, and a panel of test frames."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.image import AxesImage
from matplotlib.patches import Patch

from datamodules.core.names import counted
from study.analysis.problem import Problem
from study.core import pictures
from study.core.records import Example
from study.report.figures import captions
from study.report.figures.chart import Chart
from study.report.figures.drawing import Drawing
from study.report.figures.scales import LOWEST_RATE, rate_y_axis
from study.report.figures.summaries import floored, medians, on_shared_seeds, without_steps
from study.report.numbers import rate
from study.store.runs import BASE

_TITLES = {
    "frame": "test image",
    "truth": "true classes",
    "prediction": "predicted classes",
    "aleatoric": "noise in the data\n(aleatoric)",
    "epistemic": "model's doubt\n(epistemic)",
}
_MOST_CLASSES = 24


def rates_by_depth(problem: Problem) -> Drawing | None:
    """Draw the saved models' rates from the first dropout layer to the last."""
    if problem.info.task != "segmentation" or (rates := problem.chosen_rates()).empty:
        return None
    depths = {layer: depth for depth, layer in enumerate(rates.layer.unique(), 1)}
    rates = on_shared_seeds(rates.assign(depth=rates.layer.map(depths)))
    data = medians(rates, ["method", "layer", "depth"], "p")
    chart = Chart(problem, height=2)
    (ax,) = chart.panels()
    chart.curves(ax, floored(data, LOWEST_RATE), "depth")
    ax.set_xlabel("layer, from input to output")
    ax.locator_params("x", integer=True, min_n_ticks=1)
    rate_y_axis(ax, "dropout rate of\nthe saved model")
    chart.legend(data.method)

    choosing = without_steps(problem.planned("learned") + problem.planned("searched"))
    caption = captions.sentences(
        "Each dropout layer's rate, for the methods that learn it or search for it.",
        captions.medians_note(data),
        captions.left_out(problem, data.method, "no rates were recorded", choosing),
    )
    spans = (
        f"{chart.label(str(method))}: {', '.join(map(rate, rows.value))}"
        for method, rows in data.groupby("method", sort=False)
    )
    alt = f"The dropout rates on {problem.name}, from input to output. {'; '.join(spans)}."
    return Drawing(chart.figure, data, caption, alt)


def panel(problem: Problem) -> Drawing | None:
    """Draw the first seed of a learned method, on frames that were fixed before any training."""
    scored = [(run, run.scores.get("mc")) for run in problem.runs]
    shown = [(r, mc.examples) for r, mc in scored if mc and mc.examples and r.arm.condition == BASE]
    if not shown:
        return None
    order = [*problem.learned, *problem.searched, *problem.selection.methods]
    run, examples = min(shown, key=lambda pair: order.index(pair[0].arm.method))
    classes = problem.info.classes
    colours = pictures.class_colours(len(classes))

    chart = Chart(problem, height=0.65, columns=2)
    height, width, _ = pictures.decode(examples[0].pictures["frame"]).shape
    chart.grow(len(examples) * chart.width / len(_TITLES) * height / width)
    chart.figure.set_layout_engine("constrained", h_pad=0.02, w_pad=0.02, hspace=0, wspace=0)
    columns = chart.figure.subplots(len(examples), len(_TITLES), squeeze=False).T
    for (name, title), axes in zip(_TITLES.items(), columns, strict=True):
        axes[0].set_title(title)
        if image := _draw_column(axes, examples, name, colours):
            bar = chart.figure.colorbar(
                image, ax=axes, location="bottom", pad=0.01, shrink=0.8, panchor=False
            )
            bar.ax.locator_params(nbins=2)
            bar.set_label("nats")
    keys = [Patch(color=c, label=name) for c, name in zip(colours, classes, strict=True)]
    chart.legend(extra=[*keys[:_MOST_CLASSES], Patch(color="black", label="unlabelled")])

    source = f"{chart.label(run.arm.method)}, seed {run.seed}"
    caption = captions.sentences(
        f"Evenly spaced test images, as predicted by one model: {source}.",
        "Brighter is less certain. Aleatoric uncertainty is the mean entropy of the dropout "
        "samples, and epistemic uncertainty is their mutual information.",
        f"The legend names the first {_MOST_CLASSES} classes." if len(keys) > _MOST_CLASSES else "",
    )
    data = pd.DataFrame(
        [{f"highest_{name}": peak for name, peak in each.peaks.items()} for each in examples]
    )
    peaks = (
        f"{name} {captions.number(data[f'highest_{name}'].max())}" for name in examples[0].peaks
    )
    alt = (
        f"{counted(len(examples), 'test image')} of {problem.name}, each with its true "
        f"and predicted classes and two maps of uncertainty, from {source}. The highest "
        f"uncertainty in nats: {', '.join(peaks)}."
    )
    data.insert(0, "image", range(1, len(examples) + 1))
    return Drawing(chart.figure, data, caption, alt)


def _draw_column(
    axes: Sequence[Axes], examples: Sequence[Example], name: str, colours: list[str]
) -> AxesImage | None:
    """Draw one kind of picture for each example. Return an image if it needs a colour bar."""
    labels = ListedColormap(colours).with_extremes(over="black")
    peak = max(example.peaks.get(name, 0) for example in examples)
    image = None
    for ax, example in zip(axes, examples, strict=True):
        ax.set_axis_off()
        values = pictures.decode(example.pictures[name])
        if name in example.peaks:
            nats = values * np.float32(example.peaks[name] / 255)
            image = ax.imshow(nats, "magma", vmin=0, vmax=peak or 1, interpolation="nearest")
        elif values.ndim == 2:
            ax.imshow(values, labels, vmin=-0.5, vmax=len(colours) - 0.5, interpolation="nearest")
        else:
            ax.imshow(values, interpolation="nearest")
    return image
