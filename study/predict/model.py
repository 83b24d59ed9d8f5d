"""`load_model`, and the model that it returns."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from datamodules.core.errors import InputError
from datamodules.tables.cells import Cells
from datamodules.tables.sheet import from_frame
from study.predict import frames
from study.predict.files import images_at, predict_file, reads_first_page, table_source
from study.predict.finding import Wanted, find_model
from study.predict.inputs import as_frame, as_images, as_tensor, restore_labels
from study.predict.rows import predict_batches, predict_table
from study.saved_models.pool import Pool

_EXAMPLES_PER_BATCH = 32


class Model:
    """A trained model from a study, which predicts with uncertainty. `load_model` returns one.

    It includes the study's preprocessing, so it takes data as raw as the study's was, and predicts
    in the target's own units.

    Attributes:
        summary: Sentences that say which model this is, and how well it scored.
        classes: The class labels, in the order of the probabilities and of the indices in a
            segmentation's mask. They are numbers or booleans if the study's labels were, and
            otherwise text. The list is empty for a regression.

    Example:
        Classify a folder of images, and find those that the model is least sure of::

            model = load_model("runs/pets")
            predictions = model.predict("new_photos")
            print(model.classes, predictions.nlargest(5, "epistemic"))
    """

    def __init__(self, pool: Pool, summary: str) -> None:
        self.pool, self.summary = pool, summary
        self.classes = _as_values(pool.card.info.classes)

    def __repr__(self) -> str:
        return f"<{self.summary}>"

    def predict(self, data: Any, **reading: Any) -> Any:
        """Predict for new examples.

        Whatever is new to the model, such as an unseen category, is reported as a warning.

        Args:
            data: The examples, of the kind that the study trained on. For a table, give a
                DataFrame, a list of dicts, a file's path, or an array of shape (rows, columns) with
                the study's columns in order. For text, a list of strings works too. For images,
                give a folder, or one or several paths, PIL images, uint8 arrays or files' bytes.
                For a datamodule, give an array or a tensor with the examples along its first axis.
            **reading: How to read the data, with the keys of the command `predict`: `sheet`,
                `decimal`, `dates`, `encoding` and `missing` for a table, and `pages` for images.

        Returns:
            A DataFrame with a row for each example, which keeps the index of a DataFrame that was
            given. Its columns are:

            - `prediction`, the mean or the likeliest class.
            - `lower_95` and `upper_95`, a regression's 95% prediction interval.
            - `probability_CLASS` for each class, and `set_95` for a conformal method.
            - `aleatoric` and `epistemic`, the uncertainty from noise in the data and from the
              model. They are variances for a regression, and in nats for classes.
            - `out_of_range` for a table, which marks rows far from the training data.
            - `row` or `file`, if the examples were read from files.

            A segmentation returns a list instead, with a dict for each image. That holds the arrays
            `mask`, `aleatoric` and `epistemic`, each of shape (height, width).

        Raises:
            ValueError: If the data does not suit the model.

        Example:
            Predict for a table whose dates are written as 31/12/2024::

                predictions = model.predict(new_houses, dates="day-first")
        """
        pool = self.pool
        if pool.card.size:  # Only a model of images has a size.
            found = self._for_images(data, reads_first_page(reading))
        elif isinstance(data, str | os.PathLike):
            path = Path(data).expanduser()
            is_file = os.path.isfile(path)  # noqa: PTH113 - Path's method fails on a long text
            if pool.members[0].spec.tokenizer and not is_file:
                raise InputError(f"There is no file {path!s:.80}. For one text, pass it in a list.")
            found, notes = predict_file(pool, path, reading)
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
            root, paths = images_at(Path(data).expanduser())
            images, names = as_images(paths), [path.relative_to(root) for path in paths]
        else:
            images = as_images(data)
            names = [image for image in images if isinstance(image, Path)]
        files = [name.as_posix() for name in names] if len(names) == len(images) else []
        if self.pool.card.info.task == "segmentation":
            maps = [frames.segment(self.pool.members[0], image, first_page) for image in images]
            if not files:
                return maps
            return [{"file": file, **each} for file, each in zip(files, maps, strict=True)]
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
    """Load the model that a study recommends, or another of its models.

    For a table, the model is an ensemble of the method's saved models, one from each of up to ten
    seeds. For images, text and other inputs it is one network.

    Args:
        folder: A study folder, or the folder of one model under its `deployed/` or `models/`. A
            model's folder may have been copied elsewhere.
        dataset: The dataset whose model to load, if the study has several.
        method: The method whose model to load. The default is the recommended one.
        model: The network's name, if the study has several for this dataset.
        seed: Load only this seed's saved model.

    Returns:
        The model. Its method `predict` takes new data, and its `summary` says which model it is.

    Raises:
        ValueError: If there is no such model, the choice is ambiguous, or its files are damaged.

    Example:
        Predict prices with 95% intervals::

            import pandas as pd

            from study import load_model

            model = load_model("runs/houses")
            print(model.summary)
            predictions = model.predict(pd.read_csv("new_houses.csv"))
            print(predictions[["prediction", "lower_95", "upper_95"]])
    """
    return Model(*find_model(Path(folder).expanduser(), Wanted(dataset, model, method, seed)))


def predict_values(
    pool: Pool, data: Any, reading: Mapping[str, Any], from_pandas: bool = False
) -> pd.DataFrame:
    """Predict for a table or an array that is in memory. No file is opened.

    Args:
        reading: The keys that say how a table's cells are read.
        from_pandas: Whether pandas has read the table, and so may have changed its labels. A
            request to a server holds them as they were written.
    """
    source = table_source(reading)
    if not pool.card.columns:
        return _for_datamodule(pool, data)
    frame = as_frame(data, [column.name for column in pool.card.columns])
    sheet = from_frame(frame, "the DataFrame")
    label_notes: list[str] = []
    if from_pandas:
        sheet, label_notes = restore_labels(sheet, pool.card.columns)
    table, notes = predict_table(pool, Cells(sheet, source.decimal, source.dates, source.missing))
    _warn([*label_notes, *notes], stacklevel=4)
    return table.set_axis(frame.index)


def _for_datamodule(pool: Pool, data: Any) -> pd.DataFrame:
    inputs, trained_on = as_tensor(data, pool.card.input), tuple(pool.card.input.shape)
    given = tuple(inputs.shape[1:])
    wrong_shape = f"This model was trained on inputs of shape {trained_on}, and fails on {given}."
    if given != trained_on and pool.card.info.layout == "rows" and not pool.card.code.model:
        raise InputError(wrong_shape)
    try:
        table = predict_batches(pool, inputs.split(_EXAMPLES_PER_BATCH))
    except Exception as error:
        # Only the network knows whether it takes other lengths, as for a sequence or an image.
        if given == trained_on:
            raise
        raise InputError(f"{wrong_shape} {error}") from error
    return table.set_axis(data.index) if isinstance(data, pd.DataFrame) else table


def _as_values(names: Sequence[str]) -> list[Any]:
    """Return class names as booleans or numbers, if all are written so. `01067` stays text."""
    if sorted(map(str.lower, names)) == ["false", "true"]:
        return [name.lower() == "true" for name in names]
    numbers = pd.to_numeric(pd.Series(names, dtype=str), errors="coerce").tolist()
    written_again = [f"{number:.15g}" for number in numbers]
    return numbers if written_again == list(names) else list(names)


def _warn(notes: Sequence[str], stacklevel: int = 3) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=stacklevel)
