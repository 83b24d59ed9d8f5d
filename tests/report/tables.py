"""A study's tables, without drawing its report."""

from study.analysis.leaderboard import leaderboard
from study.analysis.problem import problems
from study.report.contents import tables_by_section
from study.report.leaderboard import leaderboard_table


def tables_of(selection):
    """Return every table by its name."""
    every = problems(selection)
    tables = [leaderboard_table(problem, leaderboard(problem)) for problem in every]
    tables += [table for section in tables_by_section(every).values() for table in section]
    return {table.name: table for table in tables}


def column(table, heading):
    """Return the cells under a heading."""
    return [row[table.header.index(heading)] for row in table.rows]
