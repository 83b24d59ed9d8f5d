"""Every table of the report."""

from study.analysis.problem import Problem
from study.analysis.selection import Selection
from study.report import paired, segmentation, shifts
from study.report.formats import Table
from study.report.rows import rows_table
from study.report.tables import further_tables, headline_tables


def all_tables(selection: Selection) -> list[Table]:
    """Those that span the datasets."""
    tables = [*headline_tables(selection), shifts.shift_table(selection)]
    tables += paired.comparison_tables(selection) + further_tables(selection)
    return [table for table in tables if table.rows]


def tables_of(problem: Problem) -> list[Table]:
    tables = [rows_table(problem)]
    if problem.info.task == "segmentation":
        tables = [segmentation.iou_table(problem), segmentation.class_table(problem), *tables]
    return [table for table in tables if table.rows]
