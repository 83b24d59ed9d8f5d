import numpy as np
import pytest

from datamodules.catalog import load_user_data
from datamodules.core.sources import TableSource
from tests.datamodules.tables import leaks


@pytest.fixture
def generator():
    return np.random.default_rng(0)


@pytest.fixture
def load(tmp_path):
    def load(frame, **options):
        return load_user_data(TableSource(**leaks.save(frame, tmp_path / "t.csv"), **options))

    return load
