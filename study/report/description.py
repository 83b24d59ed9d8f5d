"""The answers in brief: a table for the terminal, and Markdown for MLflow."""

from collections.abc import Mapping, Sequence

from study.analysis.problem import problems
from study.analysis.selection import Selection
from study.report.formats import Table, as_markdown
from study.report.recommendation import advice
from study.report.verdicts import QUESTIONS, Statement, statements


def answers_table(said: Mapping[str, Sequence[Statement]]) -> Table:
    """Return a table with a row for each dataset and a column for each question."""
    rows = [
        [name, *(f"{each.headline} ({each.hint})".removesuffix(" ()") for each in answers)]
        for name, answers in said.items()
    ]
    return Table("verdicts", "Verdict", ["Dataset", *QUESTIONS], rows, labels=4)


def description(selection: Selection) -> list[str]:
    """Return the recommendations, the table of answers and their evidence, as Markdown.

    It comes in pieces, so that it can be cut after any of them.
    """
    recommended, said = [], {}
    for problem in problems(selection):
        headline, sentences = advice(problem)
        opening = as_markdown(f"{problem.name}: {headline}")
        recommended.append(f"**{opening}** {as_markdown(' '.join(sentences))}\n")
        said[problem.name] = statements(problem)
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
    return [*recommended, head, rule, *rows, "", *evidence]
