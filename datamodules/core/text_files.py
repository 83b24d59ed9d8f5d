"""Text files as editors and spreadsheets save them."""

import codecs
from pathlib import Path
from typing import TextIO


def open_text(path: Path) -> TextIO:
    """Windows programs save UTF-16 with a mark, or Windows-1252 without one."""
    return path.open(encoding=_encoding(path), errors="replace", newline="")


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return "utf-16"
    try:
        with path.open(encoding="utf-8") as text:
            while text.read(1 << 20):
                pass
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"
