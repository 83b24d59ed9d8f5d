"""Prints the stored results as Markdown tables, each with the figures that have a target."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.deployment.scoring import QUESTIONS
from benchmarks.deployment.tables import GROUPS

Result = dict[str, Any]

_NOT_DECIDED = ("undecided", "void")  # `void` is a lack of evidence that anything was learned.


def print_summary(folder: Path, tables: Sequence[str]) -> None:
    """Summarise these tables, and name those that have no result."""
    paths = {name: folder / f"{name}.json" for name in tables}
    stored = {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
    if held_back := {name: each["random"] for name, each in stored.items() if "random" in each}:
        _print_held_back(held_back)
    if missing := [name for name in tables if name not in held_back]:
        print(f"\nNo result with 30% held back: {', '.join(missing)}.")
    gaps = [
        _gap_row(name, task.removeprefix("gap-"), result)
        for name, results in stored.items()
        for task, result in results.items()
        if task != "random"
    ]
    if gaps:
        _print_gaps(pd.DataFrame(gaps))


def _print_held_back(results: dict[str, Result]) -> None:
    table = pd.DataFrame([_held_back_row(name, result) for name, result in results.items()])
    _print_table(table)
    wins, coverage = (table["Less the release's"] < 0).sum(), table["Coverage"].astype(float)
    print(f"\nNLL above the best pool's: {table['Less the best'].mean():.3f} (target: under 0.02).")
    print(f"Better than the release: {wins} of {len(table)} (target: 12 of 14).")
    print(f"Coverage: {coverage.mean():.1%} over {coverage.count()} tables (target: 93% to 97%).")
    for question in QUESTIONS:
        now = _count_decided(results.values(), question)
        then = _count_decided((each["release"] for each in results.values()), question)
        print(f"Decided, {question}: {now} of {len(table)}, and in the release {then}.")


def _count_decided(results: Iterable[Result], question: str) -> int:
    return sum(each["answers"][question] not in _NOT_DECIDED for each in results)


def _held_back_row(name: str, result: Result) -> Result:
    pools = result["pools_nll"]
    best = min(pools, key=pools.get)
    return {
        "Table": name,
        "Deployed": f"{result['method']} x {result['members']}",
        "Quoted NLL": result["quoted_nll"],
        "NLL": result["nll"],
        "Best pool": best,
        "Less the best": result["nll"] - pools[best],
        "Less one member's": result["nll"] - result["one_member_nll"],
        "Less the release's": result["nll"] - result["release"]["nll"],
        "Coverage": result["coverage"],
        "The release's": result["release"]["coverage"],
    }


def _gap_row(name: str, feature: str, result: Result) -> Result:
    return {
        "Table": name,
        "Feature": feature,
        "Deployed": f"{result['method']} x {result['members']}",
        "Coverage": result["coverage"],
        "One member's": result["one_member_coverage"],
    }


def _print_gaps(table: pd.DataFrame) -> None:
    _print_table(table)
    by_table = table.groupby("Table")[["Coverage", "One member's"]].mean()
    print()
    for group, names in GROUPS.items():
        of_group = by_table[by_table.index.isin(names)]
        if of_group.empty:
            continue
        ensemble, member = of_group.mean()
        target = " (target: 85%)" if group == "uci" else ""
        print(
            f"Coverage in a gap, as a mean over {len(of_group)} {group} tables: {ensemble:.1%}, "
            f"and {member:.1%} for one member{target}."
        )


def _print_table(table: pd.DataFrame) -> None:
    def cell(value: Any) -> str:
        if pd.isna(value):
            return ""
        return f"{value:.3f}" if isinstance(value, float) else str(value)

    print()
    for row in [list(table.columns), [":--"] * table.shape[1], *table.to_numpy().tolist()]:
        print("| " + " | ".join(map(cell, row)) + " |")
