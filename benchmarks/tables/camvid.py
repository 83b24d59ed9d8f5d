"""The report's own tables of the segmentation studies, from their kept records."""

from benchmarks.compact import RESULTS
from study.analysis.options import Options
from study.analysis.problem import problems
from study.analysis.selection import Selection
from study.report.formats import Table
from study.report.segmentation import class_table, iou_table
from study.report.sweep_table import sweep_table
from study.report.tables import rates_table
from study.store.folder import StudyFolder

_ORDER = "none", "none+scaled", "fixed", "grid", "concrete", "concrete-heldout"


def texts() -> list[str]:
    starts = sweep_table(_selected("camvid-starts"), "init_p")
    at_papers_factor = _scores("camvid-entropy")[0]
    tables = [at_papers_factor, *_scores("camvid-cpu"), starts, *_scores("camvid-pretrained")]
    return [table.markdown().strip() for table in tables]


def _scores(name: str) -> list[Table]:
    selection = _selected(name)
    (problem,) = problems(selection)
    return [iou_table(problem), rates_table([problem]), class_table(problem)]


def _selected(name: str) -> Selection:
    folder = StudyFolder.existing(RESULTS / name)
    present = Selection([folder]).methods
    methods = [method for method in _ORDER if method in present]
    # The docs call methods by their config names.
    return Selection([folder], Options(methods=methods, labels={m: m for m in methods}))
