"""Every table of the report, by the section of the page that shows it."""

from collections.abc import Sequence

from study.analysis.leaderboard import CALIBRATION
from study.analysis.problem import Problem
from study.metrics import METRICS
from study.report import columns, paired, segmentation, shifts, tables
from study.report.formats import Table
from study.report.rows import rows_table
from study.report.sweep_table import sweep_table, swept_keys


def tables_by_section(problems: Sequence[Problem]) -> dict[str, list[Table]]:
    """Return all tables that have rows, except the leaderboards. A section's main one is first."""
    selection = problems[0].selection
    main = columns.main_metrics(selection)
    others = [name for name in METRICS if name not in main]
    judged_by = [problem.learning_metric for problem in problems]
    scores = dict.fromkeys(["return", *judged_by, "nll", "rmse", "accuracy", "miou"])
    calibrations = dict.fromkeys(
        [CALIBRATION, *(p.metric for p in problems if p.metric not in scores)]
    )
    sweeps = {key: sweep_table(selection, key) for key in swept_keys(selection.manifest.arms)}
    starts = [sweeps.pop("init_p")] if "init_p" in sweeps else []
    segmented = [problem for problem in problems if problem.info.task == "segmentation"]
    sections = {
        "accuracy": [
            *(tables.metric_table(problems, metric) for metric in scores),
            *map(segmentation.iou_table, segmented),
            *map(segmentation.class_table, segmented),
            tables.published_table(problems),
        ],
        "cost": [tables.scores_table(problems, "results", "Scores and cost", main, cost=True)],
        "calibration": [tables.metric_table(problems, metric) for metric in calibrations],
        "robustness": [tables.robustness_table(problems), *starts],
        "questions": paired.comparison_tables(problems),
        "other": [
            tables.rates_table(problems),
            *sweeps.values(),
            shifts.shift_table(problems),
            tables.scores_table(problems, "results-more", "Further metrics", others),
            tables.scores_table(
                problems,
                "results-mean",
                "Scores with dropout off at test time",
                main,
                dropout_off=True,
            ),
            *map(rows_table, problems),
        ],
    }
    return {name: [table for table in found if table.rows] for name, found in sections.items()}
