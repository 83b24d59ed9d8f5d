"""The command `predict`, which writes the predictions for a table or for images to files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from datamodules.core.errors import InputError
from datamodules.core.sources import listed
from study.config.parsing import parse_override
from study.predict import frames
from study.predict.files import images_at, predict_file, reads_first_page
from study.saved_models.pool import Pool
from study.store.spreadsheets import check_format, write_table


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
    png_names = [name.with_suffix(".png") for name in names]
    if len(set(png_names)) < len(png_names):  # As for a.jpg beside a.png.
        png_names = [Path(f"{name}.png") for name in names]
    with _writing(out):
        legend = pd.DataFrame({"index": range(len(classes)), "class": classes})
        write_table(legend, out / "classes.csv")
        for path, name in zip(paths, png_names, strict=True):
            maps = frames.segment(pool.members[0], path, first_page)
            frames.save_maps(maps, len(classes), out, name)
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
