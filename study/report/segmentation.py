"""The tables and figures that only segmentation has."""

import numpy as np
import seaborn as sns
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from study.core import pictures
from study.report import published, style
from study.report.columns import (
    COST_HEADER,
    SCORE_NOTE,
    cost_cells,
    cost_note,
    estimate_cell,
    heading,
    score_cells,
    seeds_cell,
)
from study.report.formats import Cell, Table
from study.report.numbers import MISSING
from study.report.problem import Problem

_PANEL_METHODS = ("concrete-heldout", "concrete", "search")


def iou_table(problem: Problem) -> Table:
    """The paper's table: each method with dropout off at test time, and with MC sampling."""
    results = problem.rows(problem.selection.results).query("condition == 'base'")
    lines = [
        (arm, inference)
        for arm in problem.base_arms
        for inference in ("mean", "mc")
        if inference == "mean" or arm.method not in ("none", "ensemble")
    ]
    groups = [results[(results.method == a.method) & (results.inference == i)] for a, i in lines]
    scales = {"miou": 100, "nll": 1, "calibration_rmse": 1}
    columns = [score_cells(problem, groups, metric, scale) for metric, scale in scales.items()]
    rows: list[list[Cell | str]] = []
    for (arm, inference), runs, *scores in zip(lines, groups, *columns, strict=True):
        rate = arm.settings.get("fixed.p")
        name = problem.selection.label(arm.method) + ("" if rate is None else f" p={rate:g}")
        row = [name, "yes" if inference == "mc" else "no", *scores]
        row += [*cost_cells(problem.selection, runs), seeds_cell(runs, len(arm.runs))]
        if problem.dataset == "camvid":
            paper = published.CAMVID.get((arm.method, inference))
            row.append(paper if paper and rate in (None, 0.2) else MISSING)
        rows.append(row)
    header = ["Method", "MC", "mIoU (%) ↑", heading("nll"), heading("calibration_rmse")]
    header += [*COST_HEADER, "Seeds"]
    note = f"{SCORE_NOTE} {cost_note(problem.selection, results)}"
    if seconds := problem.feature_seconds:
        note += f" The pretrained backbone's features took {seconds:,.0f} s more, once for all."
    if problem.dataset == "camvid":
        header.append("Published mIoU")
        note += f" {published.CAMVID_SOURCE}"
    return Table(f"iou-{problem.stem}", f"Segmentation of {problem.name}", header, rows, 2, note)


def class_table(problem: Problem) -> Table:
    iou = problem.base(problem.selection.class_iou)
    methods = list(iou.method.unique())
    rows: list[list[Cell | str]] = [
        [str(name), *(estimate_cell(100 * own[own.method == method].iou) for method in methods)]
        for name, own in iou.groupby("class", sort=False)
    ]
    note = "Test IoU in percent: mean ± standard error over seeds."
    title = f"IoU by class on {problem.name}"
    return Table(
        f"classes-{problem.stem}",
        title,
        ["Class", *map(problem.selection.label, methods)],
        rows,
        1,
        note,
    )


def rates_by_depth(problem: Problem) -> Figure | None:
    rates = problem.chosen_rates()
    if problem.info.task != "segmentation" or rates.empty:
        return None
    methods = list(rates.method.unique())
    depths = {layer: depth for depth, layer in enumerate(rates.layer.unique(), 1)}
    figure, (ax,) = problem.figure()
    sns.lineplot(
        rates.assign(depth=rates.layer.map(depths), p=rates.p.clip(lower=style.LOWEST_RATE)),
        x="depth",
        y="p",
        estimator="median",
        errorbar=("pi", 100),
        err_kws={"linewidth": 0},
        ax=ax,
        **style.method_lines(methods),
    )
    ax.set(xlabel="dropout layer, from input to output")
    ax.locator_params("x", integer=True)
    style.rate_axis(ax)
    problem.legend(figure, methods)
    return figure


def panel(problem: Problem) -> Figure | None:
    """The first seed of a learned method, on frames that were fixed before any training."""
    order = {method: place for place, method in enumerate(_PANEL_METHODS)}
    runs = [r for r in problem.base_runs if r.final.scores and r.final.scores["mc"].examples]
    if not runs:
        return None
    run = min(runs, key=lambda run: order.get(run.arm.method, len(order)))
    examples, classes = run.final.scores["mc"].examples, problem.info.classes
    colours = pictures.class_colours(len(classes))
    labels = ListedColormap(colours).with_extremes(over="black")

    height, width, _ = pictures.decode(examples[0].pictures["frame"]).shape
    inches = 2 * problem.selection.options.width
    figure = Figure(
        (inches, len(examples) * inches / 5 * height / width + 1.2), layout="constrained"
    )
    figure.get_layout_engine().set(h_pad=0.015, w_pad=0.015, hspace=0, wspace=0)  # type: ignore[union-attr, call-arg]
    figure.suptitle(f"{problem.name}: {problem.selection.label(run.arm.method)}, seed {run.seed}")
    columns = figure.subplots(len(examples), 5, squeeze=False).T
    names = ("frame", "truth", "prediction", "aleatoric", "epistemic")
    for name, axes in zip(names, columns, strict=True):
        axes[0].set_title(name)
        peak = max(example.peaks.get(name, 0) for example in examples)
        for ax, example in zip(axes, examples, strict=True):
            ax.set_axis_off()
            values = pictures.decode(example.pictures[name])
            if peak:
                nats = values * np.float32(example.peaks[name] / 255)
                shown = ax.imshow(nats, "magma", vmin=0, vmax=peak, interpolation="nearest")
            else:
                limits = {"vmin": -0.5, "vmax": len(classes) - 0.5} if values.ndim == 2 else {}
                ax.imshow(values, labels, interpolation="nearest", **limits)
        if peak:
            bar = figure.colorbar(
                shown, ax=axes, location="bottom", pad=0.01, shrink=0.85, panchor=False
            )
            bar.set_label("nats")
    key = [
        Patch(color=c, label=n)
        for c, n in zip([*colours, "black"], [*classes, "void"], strict=True)
    ]
    columns[0][-1].legend(
        handles=key[:24],
        loc="upper left",
        bbox_to_anchor=(0, 0),
        ncols=4,
        frameon=False,
        handlelength=1,
        labelspacing=0.2,
    ).set_in_layout(False)
    return figure
