"""The model to deploy, for use from Python."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from datamodules.core.errors import InputError
from datamodules.tables.cells import Cells
from datamodules.tables.sheet import from_frame
from study.predict import command, frames
from study.predict.finding import Wanted, find_model
from study.predict.inputs import as_frame, as_images, as_tensor, restore_labels
from study.predict.rows import predict_batches, predict_table
from study.saved_models.pool import Pool

_EXAMPLES_PER_BATCH = 32


class Model:
    """A study's model, which predicts with uncertainty. `load_model` makes one.

    Attributes:
        summary: Says which model this is, and how well it scored.
        classes: In the order of the probabilities, and of the indices in a segmentation's mask.
            They are numbers or booleans if the study's labels were, and otherwise text.
    """

    def __init__(self, pool: Pool, summary: str) -> None:
        self.pool, self.summary = pool, summary
        self.classes = _as_values(pool.card.info.classes)

    def __repr__(self) -> str:
        return f"<{self.summary}>"

    def predict(self, data: Any, **reading: Any) -> Any:
        """Return a DataFrame with a row for each example, and the columns of the command `predict`.

        A DataFrame's index is kept. Files get the command's column `row` or `file`. A segmentation
        gives a list of dicts instead, with each image's arrays `mask`, `aleatoric` and `epistemic`.

        Args:
            data: For a table, a DataFrame, a file's path, or an array with the study's columns in
                order. For text, also a list of strings. For images, a folder, or one or several
                paths, PIL images, uint8 arrays or files' bytes. For a datamodule, its inputs.
            reading: The command's keys `sheet`, `decimal`, `dates`, `encoding` and `missing`, or
                for images `pages`.

        Raises:
            ValueError: If the data does not suit the model.
        """
        pool = self.pool
        if pool.card.size:
            found = self._for_images(data, command.reads_first_page(reading))
        elif isinstance(data, str | os.PathLike):
            path = Path(data).expanduser()
            is_file = os.path.isfile(path)  # noqa: PTH113 - Path's method fails on a long text
            if pool.members[0].spec.tokenizer and not is_file:
                raise InputError(f"There is no file {path!s:.80}. For one text, pass it in a list.")
            found, notes = command.predict_file(pool, path, reading)
            _warn(notes)
        else:
            found = predict_values(pool, data, reading, from_pandas=True)
        if self.classes and isinstance(found, pd.DataFrame):
            # As text, the class "1" would never equal the caller's own label 1.
            by_name = dict(zip(pool.card.info.classes, self.classes, strict=True))
            found["prediction"] = found["prediction"].map(by_name)
        return found

    def _for_images(self, data: Any, first_page: bool) -> Any:
        if isinstance(data, str | os.PathLike):
            root, paths = command.images_at(Path(data).expanduser())
            images, names = as_images(paths), [path.relative_to(root) for path in paths]
        else:
            images = as_images(data)
            names = [image for image in images if isinstance(image, Path)]
        files = [name.as_posix() for name in names] if len(names) == len(images) else []
        if self.pool.card.info.task == "segmentation":
            planes = [frames.segment(self.pool.members[0], image, first_page) for image in images]
            if not files:
                return planes
            return [{"file": file, **each} for file, each in zip(files, planes, strict=True)]
        table = frames.classify(self.pool, images, first_page)
        if files:
            table.insert(0, "file", files)
        return table.set_axis(data.index) if isinstance(data, pd.Series | pd.DataFrame) else table


def load_model(
    folder: str | Path,
    dataset: str | None = None,
    method: str | None = None,
    *,
    model: str | None = None,
    seed: int | None = None,
) -> Model:
    """Load the model that a study recommends. For a table, that pools its seeds' saved models.

    Args:
        folder: A study's folder, or a model's: one under its `deployed/` or `models/`.
        dataset: Needed where the study has several.
        method: Another method than the recommended one.
        model: The network's name, where the study has several for this dataset.
        seed: Load only this seed's saved model.

    Raises:
        ValueError: If there is no such model, or its files are damaged.
    """
    return Model(*find_model(Path(folder).expanduser(), Wanted(dataset, model, method, seed)))


def predict_values(
    pool: Pool, data: Any, reading: Mapping[str, Any], from_pandas: bool = False
) -> pd.DataFrame:
    """Predict for a table or an array that is in memory. No file is opened.

    Args:
        from_pandas: Whether pandas may have changed the labels. A request to a server has them as
            they were written, and a missing value there means just that.
    """
    source = command.table_source(reading)
    if not pool.card.columns:
        return _for_datamodule(pool, data)
    frame = as_frame(data, [column.name for column in pool.card.columns])
    sheet = from_frame(frame, "the DataFrame")
    sheet, on_labels = restore_labels(sheet, pool.card.columns) if from_pandas else (sheet, [])
    table, notes = predict_table(pool, Cells(sheet, source.decimal, source.dates, source.missing))
    _warn([*on_labels, *notes], stacklevel=4)
    return table.set_axis(frame.index)


def _for_datamodule(pool: Pool, data: Any) -> pd.DataFrame:
    inputs, trained_on = as_tensor(data, pool.card.input), tuple(pool.card.input.shape)
    given = tuple(inputs.shape[1:])
    misfit = f"This model was trained on inputs of shape {trained_on}, and fails on {given}."
    if given != trained_on and pool.card.info.layout == "rows" and not pool.card.code.model:
        raise InputError(misfit)
    try:
        table = predict_batches(pool, inputs.split(_EXAMPLES_PER_BATCH))
    except Exception as error:
        # Only the network knows whether it takes other lengths, as for a sequence or an image.
        if given == trained_on:
            raise
        raise InputError(f"{misfit} {error}") from error
    return table.set_axis(data.index) if isinstance(data, pd.DataFrame) else table


def _as_values(names: Sequence[str]) -> list[Any]:
    """Return classes as booleans or numbers if all are written as those are. `01067` stays text."""
    if sorted(map(str.lower, names)) == ["false", "true"]:
        return [name.lower() == "true" for name in names]
    numbers = pd.to_numeric(pd.Series(names, dtype=str), errors="coerce").tolist()
    return numbers if [f"{number:.15g}" for number in numbers] == list(names) else list(names)


def _warn(notes: Sequence[str], stacklevel: int = 3) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=stacklevel)
