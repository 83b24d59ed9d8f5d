"""A study that runs in the caller's process leaves the caller's memory to be freed."""

import gc
import weakref

import pytest
from torch import nn

from study import run_study
from study.core.processes import import_for_good
from tests.helpers import TINY


@pytest.mark.slow
def test_what_existed_before_a_study_can_be_collected_after_it(tmp_path):
    model = nn.Linear(1, 1)
    model.cycle = [model]
    reference = weakref.ref(model)
    import_for_good.cache_clear()  # As in a process that has run no study yet.
    run_study(TINY, ["seeds=1"], tmp_path, workers=0)
    del model
    gc.collect()
    assert reference() is None
