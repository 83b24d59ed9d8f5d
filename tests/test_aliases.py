"""The first release's import paths."""

from pkgutil import resolve_name

import pytest


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("study.callback:LearnRates", "study:LearnRates"),
        ("study.callback:combined_nll", "study.rates.learn_rates:combined_nll"),
        ("datamodules.table:Table", "datamodules.tables.table:Table"),
        ("datamodules.scenes:Scenes", "datamodules.images.image_set:ImageSet"),
        ("datamodules.errors:InputError", "datamodules.core.errors:InputError"),
    ],
)
def test_an_old_path_leads_to_the_same_object(old, new):
    assert resolve_name(old) is resolve_name(new)
