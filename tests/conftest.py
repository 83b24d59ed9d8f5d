import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import study.tracking  # noqa: F401 - turns MLflow's telemetry off before any test imports it
from datamodules.core.digests import fingerprint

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


@pytest.fixture
def processor_of_format_2(monkeypatch):
    """Give the two tables of fixtures/format-2 the fingerprints that they had where it was written.

    That format hashed the last bit of `arcsinh`, which differs on processors without AVX-512.
    """
    as_written = {
        "c1beae3bcb8f719f": "7fc15e36dcf1b1d95110b94b4ce185063f8c9fa3bff22bde496a93d1d4730d0c",
        "28fdeaf95927f7dd": "0b4b1ea954522ae939bcb285f0b377ac9bcea0548264c71830ab7a63482a1365",
    }

    def written_fingerprint(values):
        return as_written.get(fingerprint(values.round(9))[:16], fingerprint(values))

    monkeypatch.setattr("study.store.earlier_digests.fingerprint", written_fingerprint)
    monkeypatch.setattr("study.predict.rows.fingerprint", written_fingerprint)
