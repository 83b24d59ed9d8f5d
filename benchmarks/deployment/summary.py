"""Writes the stored results as Markdown tables."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.deployment.tables import GROUPS
from benchmarks.markdown import markdown_table
from study.report.verdicts import QUESTIONS as TITLES

Result = dict[str, Any]

QUESTIONS = ("learns", "dropout_helps", "verdict")
_NOT_DECIDED = ("undecided", "void")  # `void` is a lack of evidence that anything was learned.


def summary(folder: Path, tables: Sequence[str]) -> list[str]:
    """Return the paragraphs that summarise these tables, and name those that have no result."""
    paths = {name: folder / f"{name}.json" for name in tables}
    stored = {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
    paragraphs = []
    if held_back := {name: each["random"] for name, each in stored.items() if "random" in each}:
        paragraphs += [*_held_back_scores(held_back), _decided_answers(held_back)]
    if missing := [name for name in tables if name not in held_back]:
        paragraphs.append(f"No result with 30% held back: {', '.join(missing)}.")
    gaps = [
        _gap_row(name, task.removeprefix("gap-"), result)
        for name, results in stored.items()
        for task, result in results.items()
        if task != "random"
    ]
    if gaps:
        paragraphs += _gap_coverage(pd.DataFrame(gaps))
    return paragraphs


def _held_back_scores(results: dict[str, Result]) -> list[str]:
    table = pd.DataFrame([_held_back_row(name, result) for name, result in results.items()])
    wins, coverage = (table["Minus 0.1.0's"] < 0).sum(), table["Coverage"].astype(float)
    findings = [
        f"- Its NLL is on average {table['Minus the best'].mean():.3f} nats above that of the "
        "best method's ensemble.",
        f"- It beats the model of version 0.1.0 on {wins} of {len(table)} tables.",
        f"- Its 95% intervals cover {coverage.mean():.1%} of the targets, as a mean over "
        f"{coverage.count()} regression tables.",
    ]
    return ["\n".join(findings), _markdown(table, text_columns=3)]


def _decided_answers(results: dict[str, Result]) -> str:
    releases = [each["release"] for each in results.values()]
    rows = [
        {
            "Question": title,
            f"Decided, of {len(results)}": _count_decided(results.values(), question),
            "In version 0.1.0": _count_decided(releases, question),
        }
        for question, title in zip(QUESTIONS, TITLES, strict=True)
    ]
    return _markdown(pd.DataFrame(rows), text_columns=1)


def _count_decided(results: Iterable[Result], question: str) -> int:
    return sum(each["answers"][question] not in _NOT_DECIDED for each in results)


def _held_back_row(name: str, result: Result) -> Result:
    pools = result["pools_nll"]
    best = min(pools, key=pools.get)
    return {
        "Table": name,
        "Deployed": f"{result['method']} x {result['members']}",
        "Best ensemble": best,
        "Quoted NLL": result["quoted_nll"],
        "NLL": result["nll"],
        "Minus the best": result["nll"] - pools[best],
        "Minus one member's": result["nll"] - result["one_member_nll"],
        "Minus 0.1.0's": result["nll"] - result["release"]["nll"],
        "Coverage": result["coverage"],
        "0.1.0's coverage": result["release"]["coverage"],
    }


def _gap_row(name: str, feature: str, result: Result) -> Result:
    return {
        "Table": name,
        "Feature": feature,
        "Deployed": f"{result['method']} x {result['members']}",
        "Coverage": result["coverage"],
        "One member's": result["one_member_coverage"],
    }


def _gap_coverage(table: pd.DataFrame) -> list[str]:
    by_table = table.groupby("Table")[["Coverage", "One member's"]].mean()
    findings = []
    for group, names in GROUPS.items():
        of_group = by_table[by_table.index.isin(names)]
        if of_group.empty:
            continue
        ensemble, member = of_group.mean()
        findings.append(
            f"- On {len(of_group)} `{group}` tables, the deployed model covers {ensemble:.1%} of "
            f"the gap on average, and one member {member:.1%}."
        )
    return ["\n".join(findings), _markdown(table, text_columns=3)]


def _markdown(table: pd.DataFrame, text_columns: int) -> str:
    """Return a table whose first columns hold text, and whose others hold numbers."""

    def cell(value: Any) -> str:
        if pd.isna(value):
            return ""
        return f"{value:z.3f}" if isinstance(value, float) else str(value)

    rows = (map(cell, row) for row in table.to_numpy().tolist())
    return markdown_table(list(table.columns), rows, text_columns)
