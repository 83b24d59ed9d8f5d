"""What the study's own MLflow run and each dataset's say, in the report's words.

A description is Markdown in pieces, so that it can be cut after any of them. Its links come first,
since the UI lays a fade over later lines that takes their clicks.
"""

from collections.abc import Sequence
from dataclasses import replace

from study.analysis.leaderboard import COMPUTE_NOTE, Leaderboard
from study.analysis.problem import Problem
from study.report.conclusions import Boards, accuracy, calibration
from study.report.cost_conclusion import cost
from study.report.formats import Table, as_markdown
from study.report.leaderboard import leaderboard_table
from study.report.recommendation import advice
from study.report.start_conclusion import starting_rate
from study.report.verdicts import QUESTIONS, statements
from study.tracking.deployed import deployed_label
from study.tracking.notes import OVERVIEW_LINK, link

STUDY_LABEL = "study"
_ABOUT_OVERVIEW = (
    "The overview is also in the menu Views above any list of runs. It ranks each dataset's "
    "methods. `test/*` is scored with MC dropout, and `test_mean/*` with dropout off. Lower is "
    "better for NLL (the negative log-likelihood), RMSE and calibration RMSE. Duration is the "
    f"training time of one seed, with every trial. {COMPUTE_NOTE}"
)


def dataset_label(dataset: str) -> str:
    """Return the label of a dataset's run."""
    return f"{dataset}/summary"


class Descriptions:
    """The report's recommendations, findings and verdicts, for the study and for each dataset."""

    def __init__(self, boards: Boards) -> None:
        self._boards = boards
        self._advice = {problem.name: advice(problem) for problem, _ in boards}
        self._statements = {problem.name: statements(problem) for problem, _ in boards}
        self._conclusions = {
            "Test scores": accuracy(boards),
            "Cost": cost(boards),
            "Calibration": calibration(boards),
            "Starting rate": starting_rate(boards),
        }

    def caveats(self, problem: Problem) -> list[str]:
        """Return the warnings that go with the problem's recommendation."""
        return self._advice[problem.name].caveats

    def of_study(self) -> list[str]:
        """Return what to use on each dataset, the findings across them, and what each method is."""
        datasets = {
            problem.dataset: problem.selection.label(problem.dataset) for problem, _ in self._boards
        }
        links = [link(label, "run", dataset_label(name)) for name, label in datasets.items()]
        report = link("the report", "report", STUDY_LABEL)
        pieces = [f"Open {OVERVIEW_LINK}, {report}, or the reasons for {' · '.join(links)}"]
        for problem, _ in self._boards:
            text = " ".join([self._advice[problem.name].headline, *self.caveats(problem)])
            pieces.append(f"**{as_markdown(problem.name)}**: {as_markdown(text)}")
        pieces.append("")
        for topic, conclusion in self._conclusions.items():
            pieces.append(f"**{topic}.** {as_markdown(conclusion.sentence)}\n")
        pieces += [*_table_pieces(self._verdicts()), f"{_ABOUT_OVERVIEW}\n"]
        rows = (row for _, board in self._boards for row in board.rows)
        explanations: dict[str, str] = {}
        for row in rows:
            explanations.setdefault(row.label, row.explanation)
        return pieces + [
            f"- **{as_markdown(label)}**: {as_markdown(explanation)}"
            for label, explanation in explanations.items()
        ]

    def of_dataset(self, dataset: str) -> list[str]:
        """Return each of its models' recommendation, and then its findings and its leaderboard."""
        boards = [(problem, board) for problem, board in self._boards if problem.dataset == dataset]
        links = [OVERVIEW_LINK, link("the report", "report", dataset_label(dataset))]
        for problem, board in boards:
            if _has_model_to_deploy(problem, board):
                which = f" ({problem.selection.label(problem.model)})" if len(boards) > 1 else ""
                label = deployed_label(dataset, problem.model)
                links.append(link(f"the model to deploy{which}", "model", label))
        pieces = [f"Open {' · '.join(links)}"]
        for problem, _ in boards:
            headline, reasons, caveats = self._advice[problem.name]
            opening = as_markdown(f"{problem.name}: {headline}")
            pieces += [f"**{opening}**", f"{as_markdown(' '.join([*reasons, *caveats]))}\n"]
        for problem, board in boards:
            if len(boards) > 1:
                pieces.append(f"#### {as_markdown(problem.name)}\n")
            for topic, conclusion in self._conclusions.items():
                sentences = [text for name, text in conclusion.details if name == problem.name]
                if len(self._boards) == 1:  # Its first sentence is then the study's finding.
                    sentences.insert(0, conclusion.sentence)
                if sentences:
                    pieces.append(f"**{topic}.** {as_markdown(' '.join(sentences))}\n")
            pieces += _table_pieces(leaderboard_table(problem, board))
            for each in self._statements[problem.name]:
                evidence = as_markdown(" ".join(each.sentences))
                pieces.append(f"{each.question} **{each.headline}.** {evidence}\n")
        return pieces

    def _verdicts(self) -> Table:
        rows = [
            [
                name,
                *(
                    f"{each.headline} ({each.hint})" if each.hint else each.headline
                    for each in answers
                ),
            ]
            for name, answers in self._statements.items()
        ]
        return Table("verdicts", "Verdict", ["Dataset", *QUESTIONS], rows, labels=4)


def _has_model_to_deploy(problem: Problem, board: Leaderboard) -> bool:
    recommended = [row.method for row in board.rows if row.recommended]
    return any(run.model and run.arm.method in recommended for run in problem.runs)


def _table_pieces(table: Table) -> Sequence[str]:
    head, rule, *rows = replace(table, note="").markdown().splitlines()
    # MLflow leaves no space between cells.
    head, *rows = (line.replace(" |", "&emsp; |") for line in (head, *rows))
    return [f"{head}\n{rule}", *rows, f"\n{as_markdown(table.note)}\n"]
