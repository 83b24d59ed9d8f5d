import shutil

import pytest

from study import run_study
from tests.helpers import TINY

SETTINGS = ["methods=search,concrete", "sweep.init_p=0.5"]


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mirror") / "what? 100% é"
    run_study(TINY, SETTINGS, folder, workers=0)
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")
