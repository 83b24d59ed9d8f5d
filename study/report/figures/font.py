"""Small copies of the figures' font, with which the report is drawn more quickly.

Each PDF embeds only the glyphs that it uses. Cutting them out of DejaVu Sans, which has over 6,000,
takes as long as drawing the figure. So the usual characters are cut out once, into the cache.
"""

import io
import uuid
from functools import cache
from pathlib import Path

import matplotlib
from fontTools import subset
from matplotlib.font_manager import fontManager

from datamodules.core.downloads import cache_directory
from study.core.atomic import write_atomically

WHOLE_FONT = "DejaVu Sans"
"""The figures' font. It ships with matplotlib, so all machines agree."""

_SMALL_FONT = "Study Sans"
_FILES = "DejaVuSans.ttf", "DejaVuSans-Bold.ttf"
_SIGNS = "\N{PLUS-MINUS SIGN}\N{MINUS SIGN}\N{LESS-THAN OR EQUAL TO}\N{DAGGER}"
_CHARACTERS = "".join(map(chr, range(0x20, 0x7F))) + _SIGNS
_FAMILY_RECORDS = 1, 16  # The entries of a font's name table that hold its family.


@cache
def quick_families() -> list[str]:
    """Return a value for `font.family`. A character that one font lacks comes from the next."""
    folder = cache_directory() / "fonts" / f"{matplotlib.__version__}-{len(_CHARACTERS)}"
    try:
        for name in _FILES:
            if not (folder / name).is_file():
                own_copy = folder / uuid.uuid4().hex  # Another process may be writing it too.
                write_atomically(own_copy, _small_copy(name))
                own_copy.replace(folder / name)
            fontManager.addfont(folder / name)
    except (OSError, RuntimeError):  # A cache that is read-only or damaged only costs time.
        return [WHOLE_FONT]
    return [_SMALL_FONT, WHOLE_FONT]


def _small_copy(name: str) -> bytes:
    """Return a subset of the font, with its kerning, its licence and a new family name."""
    options = subset.Options(glyph_names=True, legacy_kern=True, notdef_outline=True)
    options.name_IDs = ["*"]
    options.drop_tables += ["FFTM", "MATH"]
    with subset.load_font(Path(matplotlib.get_data_path(), "fonts", "ttf", name), options) as font:
        subsetter = subset.Subsetter(options)
        subsetter.populate(text=_CHARACTERS)
        subsetter.subset(font)
        for record in font["name"].names:
            if record.nameID in _FAMILY_RECORDS:
                record.string = _SMALL_FONT
        font.save(file := io.BytesIO())
    return file.getvalue()
