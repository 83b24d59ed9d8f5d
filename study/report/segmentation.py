"""The tables and figures that only segmentation has."""

from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from study.analysis.problem import Problem
from study.core import pictures
from study.methods import method_for, rank
from study.report import columns, published, style
from study.report.formats import Cell, Table
from study.report.numbers import MISSING
from study.report.style import PaperFigure
from study.store.runs import BASE


def iou_table(problem: Problem) -> Table:
    """The paper's table: each method with dropout off at test time, and with MC sampling."""
    results = problem.rows(problem.selection.results).query(f"condition == {BASE!r}")
    lines = [
        (arm, inference)
        for arm in problem.base_arms
        for inference in ("mean", "mc")
        if inference == "mean" or method_for(arm.method).rule != "off"
    ]
    groups = [results[(results.method == a.method) & (results.inference == i)] for a, i in lines]
    others = "nll", "calibration_rmse"
    scored = [columns.score_cells(problem, groups, "miou", scale=100)]
    scored += [columns.score_cells(problem, groups, metric) for metric in others]
    rows: list[list[Cell | str]] = []
    comparable = _is_published_model(problem)
    for (arm, inference), runs, *scores in zip(lines, groups, *scored, strict=True):
        rate = arm.settings.get("fixed.p")
        name = problem.selection.label(arm.method) + ("" if rate is None else f" p={rate:g}")
        row = [name, "yes" if inference == "mc" else "no", *scores]
        row += columns.effort_cells(problem.selection, arm, runs)
        if comparable:
            method = method_for(arm.method)
            in_paper = method.in_paper and not rank(arm.method)[0] and rate in (None, 0.2)
            paper = published.CAMVID.get((method.rule, inference), MISSING)
            row.append(paper if in_paper else MISSING)
        rows.append(row)
    header = ["Method", "MC", "mIoU (%) ↑", *columns.header(others)]
    note = f"{columns.SCORE_NOTE} {columns.cost_note(problem.selection, results)}"
    seconds = problem.selection.manifest.feature_seconds.get(problem.dataset)
    if seconds and any("backbone.source" in arm.settings for arm in problem.arms):
        note += f" The pretrained backbone's features took {seconds:,.0f} s more, once for all."
    if comparable:
        header.append("Published mIoU")
        note += f" {published.CAMVID_SOURCE}"
    return Table(f"iou-{problem.stem}", f"Segmentation of {problem.name}", header, rows, 2, note)


def _is_published_model(problem: Problem) -> bool:
    trained: list[Any] = [
        arm.settings for arm in problem.base_arms if "train.steps" in arm.settings
    ]
    alike = all(
        each["images.size"] in (None, published.CAMVID_SIZE)
        and each["train.steps"] >= published.CAMVID_LEAST_STEPS
        for each in trained
    )
    return alike and (problem.dataset, problem.model) == ("camvid", published.CAMVID_MODEL)


def class_table(problem: Problem) -> Table:
    iou = problem.base(problem.selection.class_iou)
    methods = list(iou.method.unique())
    rows: list[list[Cell | str]] = [
        [str(name), *(columns.estimate_cell(100 * runs.iou[runs.method == m]) for m in methods)]
        for name, runs in iou.groupby("class", sort=False)
    ]
    note = "Test IoU in percent: mean ± standard error over seeds."
    title = f"IoU by class on {problem.name}"
    header = ["Class", *map(problem.selection.label, methods)]
    return Table(f"classes-{problem.stem}", title, header, rows, 1, note)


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
