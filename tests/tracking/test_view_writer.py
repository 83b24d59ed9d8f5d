"""The report and optuna.db, written in processes of their own."""

from contextlib import closing

import optuna
import psutil
import pytest

from datamodules.core.errors import InputError
from study.commands.view_writer import ViewWriter
from tests.helpers import record, wait_for

pytestmark = pytest.mark.slow


def test_searches_are_written_during_the_run_and_the_reports_error_comes_back(tmp_path):
    first, second = record(tmp_path, "methods=search", "search.trials=10")[0].runs
    (tmp_path / "report").write_text("not a folder")
    with closing(ViewWriter(in_process=False)) as views:
        views.add_search(first, tmp_path)
        wait_for((tmp_path / "optuna.db").exists)
        views.add_search(second, tmp_path)
        views.write_searches(tmp_path)
        with pytest.raises(InputError, match="something other than a report"):
            views.draw_report(tmp_path)()
        views.wait_for_searches()
    studies = optuna.get_all_study_summaries(f"sqlite:///{tmp_path}/optuna.db")
    assert {study.study_name: study.n_trials for study in studies} == {
        first.label: 10,
        second.label: 10,
    }


def test_the_work_of_a_killed_process_is_done_by_the_driver(tmp_path):
    record(tmp_path, "seeds=1")
    others = set(psutil.Process().children())
    with closing(ViewWriter(in_process=False)) as views:
        wait = views.draw_report(tmp_path)

        def started():
            new = set(psutil.Process().children()) - others
            return [child for child in new if "LokyProcess" in " ".join(child.cmdline())]

        (process,) = wait_for(started)
        process.kill()
        wait()
    assert "Does dropout help?" in (tmp_path / "report/index.html").read_text()
