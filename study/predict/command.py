"""The command `predict`: how its input is read, and the files that come out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from datamodules.core.errors import InputError, unknown
from datamodules.core.sources import ImageSource, TableSource, listed
from datamodules.images.files import image_files
from datamodules.tables.cells import Cells
from datamodules.tables.sheet import read_sheet
from study.config.keys import validate
from study.config.parsing import parse_override
from study.predict import frames
from study.predict.finding import Wanted, find_model
from study.predict.rows import predict_table
from study.saved_models.pool import Pool
from study.store.spreadsheets import check_format, write_table

__all__ = ["Wanted", "find_model", "for_images", "for_table"]

_READING_KEYS = ("sheet", "decimal", "dates", "encoding", "missing")


def for_table(pool: Pool, path: Path, settings: Sequence[str], out: Path) -> list[str]:
    """Write the predictions for a table's file, and return what to tell the user."""
    options: dict[str, Any] = {}
    for key, value in map(parse_override, settings):
        if key == "missing":  # Repeats add up, as they do in a study.
            value = options.get(key, []) + listed(value)
        options[key] = value
    check_format(out)
    if out.exists() and path.exists() and out.samefile(path):
        raise InputError(f"--out would overwrite the table {path}. Choose another file.")
    table, notes = predict_file(pool, path, options)
    return [*notes, _write_rows(table, out)]


def predict_file(
    pool: Pool, path: Path, options: Mapping[str, Any]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the predictions for a table's file, with notes on what was new to the model."""
    source, columns = table_source(options), pool.card.columns
    names = [column.name for column in columns]
    code_page = columns[0].code_page if columns else ""
    sheet = read_sheet(path, names, source.sheet, source.encoding, code_page)
    table, notes = predict_table(pool, Cells(sheet, source.decimal, source.dates, source.missing))
    table.insert(0, "row", sheet.cells.index)
    return table, [*filter(None, [sheet.encoding_note]), *notes]


def table_source(options: Mapping[str, Any]) -> TableSource:
    """Check the keys that say how a table is read."""
    if strangers := [key for key in options if key not in _READING_KEYS]:
        raise unknown("key", strangers[0], _READING_KEYS)
    return validate(TableSource, {"table": "", "target": "", **options})


def reads_first_page(options: Mapping[str, Any]) -> bool:
    """Check the keys that say how images are read, and return whether `pages` is `first`."""
    if strangers := [key for key in options if key != "pages"]:
        raise unknown("key", strangers[0], ["pages"])
    return validate(ImageSource, {"folder": "", **options}).pages == "first"


def images_at(source: Path) -> tuple[Path, list[Path]]:
    """Return the folder that names are relative to, and the images of a folder or a file."""
    root, paths = (source, image_files(source)) if source.is_dir() else (source.parent, [source])
    if not (paths and source.exists()):
        raise InputError(f"There is no image at {source}.")
    return root, paths


def for_images(pool: Pool, source: Path, out: Path, settings: Sequence[str] = ()) -> list[str]:
    """Write the predictions for an image or a folder of them, and return what to tell the user."""
    first_page = reads_first_page(dict(map(parse_override, settings)))
    root, paths = images_at(source)
    names, classes = [path.relative_to(root) for path in paths], pool.card.info.classes
    if pool.card.info.task != "segmentation":
        check_format(out)
        table = frames.classify(pool, paths, first_page)
        table.insert(0, "file", [name.as_posix() for name in names])
        return [_write_rows(table, out)]

    if out.is_file() or (any(out.glob("[!.]*")) and not (out / "classes.csv").exists()):
        raise InputError(f"{out} holds something other than predictions. Choose another --out.")
    pictures = [name.with_suffix(".png") for name in names]
    if len(set(pictures)) < len(pictures):  # a.jpg and a.png
        pictures = [Path(f"{name}.png") for name in names]
    with _writing(out):
        legend = pd.DataFrame({"index": range(len(classes)), "class": classes})
        write_table(legend, out / "classes.csv")
        for path, name in zip(paths, pictures, strict=True):
            planes = frames.segment(pool.members[0], path, first_page)
            frames.save_planes(planes, len(classes), out, name)
    return [f"Wrote masks and maps of {len(paths):,} images to {out}."]


def _write_rows(table: pd.DataFrame, out: Path) -> str:
    with _writing(out):
        write_table(table, out)
    return f"Wrote {len(table):,} rows to {out}."


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror or error}.") from None
