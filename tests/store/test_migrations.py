"""A folder that a release wrote opens whole in every later one."""

import shutil

import pandas as pd
import pytest

from study import load_results
from study.analysis.selection import Selection
from study.report.contents import all_tables
from study.store.folder import StudyFolder
from study.store.runs import FORMAT
from tests.helpers import ROOT, record


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_folder_of_each_format_reports_and_goes_on(version, tmp_path):
    folder = shutil.copytree(ROOT / f"tests/fixtures/format-{version}", tmp_path / "study")
    written = pd.read_csv(folder / "results.csv").dropna(axis=1)
    pd.testing.assert_frame_equal(load_results(folder)[written.columns], written, check_dtype=False)
    assert [row[-1] for row in all_tables(Selection([StudyFolder(folder)]))[0].rows] == ["1", "1"]
    extended, _ = record(folder, "seeds=2", source=folder)
    assert extended.results.status.tolist() == ["ok"] * 8
