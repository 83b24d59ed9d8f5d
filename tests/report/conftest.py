import pytest

from study.analysis.options import parse_options
from study.analysis.selection import Selection
from study.report.build import build_report
from study.store.folder import StudyFolder
from tests.helpers import record
from tests.report.made_up import AWKWARD


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    record(folder, "methods=none,search,concrete", "sweep.init_p=0.5,random", "seeds=3")
    return folder


@pytest.fixture(scope="session")
def labelled(study, tmp_path_factory):
    """That study's report, under names that mean something in every format."""
    out = tmp_path_factory.mktemp("labelled")
    options = [f"labels.diabetes={AWKWARD}", f"labels.concrete=_{AWKWARD}", "width=5"]
    build_report(Selection([StudyFolder(study)], parse_options(options)), out)
    return out
