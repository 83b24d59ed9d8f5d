"""The answers in brief: a table for the terminal, and Markdown for MLflow."""

from collections.abc import Mapping, Sequence

from study.analysis.problem import problems
from study.analysis.selection import Selection
from study.report.formats import Table, as_markdown
from study.report.verdicts import QUESTIONS, Statement, statements


def answers_table(said: Mapping[str, Sequence[Statement]]) -> Table:
    rows = [
        [name, *(f"{each.headline} ({each.hint})".removesuffix(" ()") for each in answers)]
        for name, answers in said.items()
    ]
    return Table("verdicts", "Verdict", ["Dataset", *QUESTIONS], rows, labels=4)


def description(selection: Selection) -> list[str]:
    """A table's lines and then paragraphs, so that it can be cut after any of them."""
    said = {problem.name: statements(problem) for problem in problems(selection)}
    evidence = (
        f"**{as_markdown(name)}**\n\n"
        + "".join(
            f"- {each.question} **{each.headline}.** {as_markdown(' '.join(each.sentences))}\n"
            for each in answers
        )
        for name, answers in said.items()
    )
    head, rule, *rows = answers_table(said).markdown().splitlines()
    # MLflow leaves no space between cells.
    head, *rows = (line.replace(" |", "&emsp; |") for line in (head, *rows))
    return [head, rule, *rows, "", *evidence]
