"""The tables that only segmentation has."""

from typing import Any

from study.analysis.problem import Problem
from study.methods import method_for, rank
from study.report import columns, published
from study.report.formats import Cell, Table
from study.report.numbers import MISSING
from study.store.runs import BASE


def iou_table(problem: Problem) -> Table:
    """Return the paper's table: each method with dropout off at test time, and with MC dropout."""
    results = problem.rows(problem.selection.results).query(f"condition == {BASE!r}")
    lines = [
        (arm, inference)
        for arm in problem.base_arms
        for inference in ("mean", "mc")
        if inference == "mean" or method_for(arm.method).rule != "off"
    ]
    groups = [results[(results.method == a.method) & (results.inference == i)] for a, i in lines]
    others = "nll", "calibration_rmse"
    scored = [columns.score_cells(groups, "miou", percent=True)]
    scored += [columns.score_cells(groups, metric) for metric in others]
    rows: list[list[Cell | str]] = []
    comparable = _is_published_model(problem)
    for (arm, inference), runs, *scores in zip(lines, groups, *scored, strict=True):
        rate = arm.settings.get("fixed.p")
        method_cell = columns.method_cell(problem.selection, arm.method)
        suffix = "" if rate is None else f" p={rate:g}"
        name = Cell(method_cell.text + suffix, name=f"{method_cell.name}{suffix}")
        row = [name, "yes" if inference == "mc" else "no", *scores]
        row += columns.effort_cells(problem.selection, arm, runs)
        if comparable:
            method = method_for(arm.method)
            in_paper = method.in_paper and not rank(arm.method)[0] and rate in (None, 0.2)
            paper = published.CAMVID.get((method.rule, inference), MISSING)
            row.append(paper if in_paper else MISSING)
        rows.append(row)
    header = ["Method", "MC", "mIoU (%) ↑", *columns.header(others)]
    note = (
        f"{columns.SCORE_NOTE}{columns.adjusted_note(rows)} MC says whether dropout is sampled at "
        f"test time. {columns.cost_note(problem.selection, results)}"
    )
    seconds = problem.selection.manifest.feature_seconds.get(problem.dataset)
    if seconds and any("backbone.source" in arm.settings for arm in problem.arms):
        note += f" The pretrained backbone's features took {seconds:,.0f} s more, once for all."
    if comparable:
        header.append("Published mIoU")
        note += f" {published.CAMVID_SOURCE}"
    title = f"Segmentation of {problem.name}"
    return Table(f"iou-{problem.stem}", title, header, rows, 2, note, grouped=False)


def _is_published_model(problem: Problem) -> bool:
    """Return whether the study's network and training are comparable with the paper's."""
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
    """Return the IoU with a row for each class and a column for each method."""
    iou = problem.base(problem.selection.class_iou).rename(columns={"iou": "miou"})
    methods = list(iou.method.unique())
    rows: list[list[Cell | str]] = []
    for name, runs in iou.groupby("class", sort=False):
        groups = [runs[runs.method == method] for method in methods]
        rows.append([str(name), *columns.score_cells(groups, "miou", percent=True)])
    note = f"IoU is in percent. {columns.SCORE_NOTE}{columns.adjusted_note(rows)}"
    title = f"IoU by class on {problem.name}"
    header = ["Class", *map(problem.selection.method_label, methods)]
    names = ["Class", *map(problem.selection.label, methods)]
    return Table(f"classes-{problem.stem}", title, header, rows, 1, note, csv_header=names)
