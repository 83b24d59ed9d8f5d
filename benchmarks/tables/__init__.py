"""The docs' tables, from the compact results: `python -m benchmarks.tables` prints them."""

from benchmarks.compact import RESULTS
from benchmarks.tables import rivals, searches
from benchmarks.tables.cells import markdown


def tables() -> dict[str, list[str]]:
    """By the page that holds them."""
    pages = {"results-tables.md": searches.frames()}
    if all((RESULTS / f"{name}.csv").exists() for name in ("rivals", "fashion")):
        pages["rivals.md"] = rivals.frames()
    return {page: [markdown(frame) for frame in frames] for page, frames in pages.items()}
