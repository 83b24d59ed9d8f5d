import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import study.tracking  # noqa: F401 - turns MLflow's telemetry off before any test imports it

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["NO_PROXY"] = "127.0.0.1"
os.environ["OMP_NUM_THREADS"] = "1"  # For workers too, since tests run side by side.


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STUDY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        yield


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def real_data():
    if not os.environ.get("STUDY_DATA_DIR"):
        pytest.skip("needs the real datasets in STUDY_DATA_DIR")
    return Path(os.environ["STUDY_DATA_DIR"]).resolve()


def pytest_collection_modifyitems(items):
    """The files that start whole programs go first, so that no core idles at the end."""
    slow = "soak", "cli", "server", "serving", "team", "ui", "workers", "cluster"
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in slow)
