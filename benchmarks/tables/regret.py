"""The regret benchmark's tables, for the tasks that have their whole grid."""

from benchmarks.paths import REGRET_RESULTS
from benchmarks.regret import results
from benchmarks.regret.table import tables
from benchmarks.regret.tasks import TASKS
from study.core.records import INFERENCES


def texts() -> list[str]:
    """Return the tables for each kind of inference."""
    rows = {name: results.read(REGRET_RESULTS / f"{name}.csv") for name in TASKS}
    return [text for inference in INFERENCES for text in tables(rows, TASKS, inference)]
