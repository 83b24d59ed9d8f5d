"""The table of a sweep, and the arms that it shares with the sweep's figure."""

from study.analysis.labels import setting_label
from study.analysis.problem import Problem, problems
from study.analysis.selection import Selection
from study.config.keys import as_typed
from study.report import columns
from study.report.formats import Cell, Table
from study.store.runs import Arm


def swept_keys(arms: list[Arm]) -> list[str]:
    """Return the config keys that these arms sweep."""
    return list(dict.fromkeys(arm.swept_key for arm in arms if arm.swept_key))


def sweep_table(selection: Selection, key: str) -> Table:
    """Return each method's scores and cost at each value of the swept key."""
    results = selection.judged
    wanted = *columns.main_metrics(selection), "aleatoric", "epistemic"
    metrics = [metric for metric in wanted if results[metric].notna().any()]
    rows: list[list[Cell | str]] = []
    for problem in problems(selection):
        finished = problem.rows(results)
        arms = swept_arms(problem, key)
        groups = [
            finished[(finished.method == arm.method) & (finished.condition == arm.condition)]
            for arm in arms
        ]
        if not arms:
            continue
        scored = [columns.score_cells(groups, metric, bold=False) for metric in metrics]
        for arm, runs, *scores in zip(arms, groups, *scored, strict=True):
            method, value = columns.method_cell(selection, arm.method), as_typed(arm.settings[key])
            effort = columns.effort_cells(selection, arm, runs)
            rows.append([problem.name, method, value, *scores, *effort])
    header = ["Dataset", "Method", key, *columns.header(metrics)]
    note = columns.SPREAD_NOTE + columns.adjusted_note(rows) + columns.uncertainty_note(metrics)
    if setting_label(key) != key:
        note += f" The column {key} is the {setting_label(key)}."
    note += f" {columns.cost_note(selection, results)}"
    title = f"Scores by {setting_label(key)}"
    return Table(f"sweep-{key}", title, header, rows, 3, note)


def swept_arms(problem: Problem, key: str) -> list[Arm]:
    """Return the arms that vary the key, with their base arms, by method and then by value."""
    methods = list(dict.fromkeys(arm.method for arm in problem.arms if arm.swept_key == key))
    arms = [arm for arm in problem.arms if arm.method in methods and arm.swept_key in (None, key)]
    return sorted(arms, key=lambda a: (methods.index(a.method), _value_order(a.settings[key])))


def _value_order(value: object) -> tuple[int, object]:
    """Return a sort key that puts numbers and lists of widths before words."""
    if isinstance(value, int | float | list):
        return 0, value if isinstance(value, list) else [value]
    return 1, str(value)
