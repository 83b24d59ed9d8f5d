"""The tables that only segmentation has."""

from typing import Any

from study.analysis.problem import Problem
from study.methods import method_for, rank
from study.report import columns, published
from study.report.formats import Cell, Table
from study.report.numbers import MISSING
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
