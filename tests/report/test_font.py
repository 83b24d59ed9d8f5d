"""The report's quick way to save a figure gives the picture that matplotlib's plain way gives."""

import numpy as np
import pytest
from matplotlib import rc_context
from PIL import Image

from study.report.figures import font, style


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(font, "cache_directory", lambda: tmp_path / "cache")
    # pytest keeps the folder, so matplotlib's list of fonts stays valid for later tests.
    font.quick_families.cache_clear()
    yield tmp_path / "cache"
    font.quick_families.cache_clear()


def _figure():
    figure = style.PaperFigure(figsize=(3, 2), layout="constrained")
    ax = figure.subplots()
    ax.plot([-1, 0, 2])
    ax.set(xlabel="Average final Tally ± 1", ylabel="цена")  # Only the whole font has these.
    ax.set_title("To be decided", weight="bold")
    return figure


def test_a_saved_figure_looks_as_with_the_whole_font(cache, tmp_path):
    with rc_context(style.PAPER):
        _figure().savefig(tmp_path / "plain.png", dpi=300)
    with style.for_report():
        style.save(_figure(), tmp_path / "quick")
    assert len(font.quick_families()) == 2
    plain, quick = (np.asarray(Image.open(tmp_path / f"{n}.png")) for n in ("plain", "quick"))
    np.testing.assert_array_equal(quick, plain)
    pdf = (tmp_path / "quick.pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf


def test_a_cache_that_cannot_be_written_leaves_the_whole_font(cache):
    cache.write_text("A file is in the way.")
    assert font.quick_families() == [font.WHOLE_FONT]
