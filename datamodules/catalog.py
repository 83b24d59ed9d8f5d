"""The catalog of built-in datasets, and the entry point for loading a user's own data.

To add a dataset, write a function that returns a `Table` or an `ImageSet` in
`datamodules/builtin/`, and give it an `Entry` in `DATASETS`. A study can then name it, as in
`datasets=my-table`.

Example:
    >>> from pathlib import Path
    >>> DATASETS["line"].load(Path("data")).info.train_rows
    10000
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from datamodules.builtin import bundled, camvid, generated, mnist, shapes, text, uci
from datamodules.builtin.environment import Environment
from datamodules.core.dataset import Dataset
from datamodules.core.descriptions import TaskName
from datamodules.core.sources import ImageSource, Source, TableSource


class Entry(NamedTuple):
    """One dataset in the catalog. It is described here without being loaded.

    Example:
        >>> import numpy as np
        >>> from datamodules.tables.table import Table
        >>> def load(data_dir):
        ...     x = np.linspace(0, 1, 100)
        ...     return Table(x[:, None], x**2)
        >>> entry = Entry("regression", "100 rows, generated", load)
    """

    task: TaskName
    """The kind of task, which must be that of the loaded dataset's `info`."""
    summary: str
    """A few words on its size and origin, which the command `list` prints."""
    load: Callable[[Path], Dataset]
    """The function that loads it. Its argument is the directory that downloads are stored in."""


def load_user_data(source: Source) -> Dataset:
    """Read and check the data that an entry under `data` in a study file describes.

    Args:
        source: The description of a table, of an image folder or of a LightningDataModule.

    Raises:
        InputError: If the data cannot be read, or can be read in more than one way.

    Example::

        dataset = load_user_data(TableSource(table="houses.csv", target="price"))
        print(*dataset.notes, sep="\\n")  # How each column was read, and how the rows are split.
    """
    # The imports are late, since pandas and torch would slow the command `list` down.
    if isinstance(source, TableSource) and source.text is not None:
        from datamodules.text import user_texts

        return user_texts.load(source)
    if isinstance(source, TableSource):
        from datamodules.tables import user_table

        return user_table.load(source)
    if isinstance(source, ImageSource):
        from datamodules.images import user_folders

        return user_folders.load(source)
    from datamodules.loaders import user_loaders

    return user_loaders.load(source)


def _offline(task: TaskName, summary: str, load: Callable[..., Dataset], *arguments: str) -> Entry:
    """Return the entry of a dataset that needs no data directory."""
    return Entry(task, summary, lambda _data_dir: load(*arguments))


DATASETS = {
    "diabetes": _offline("regression", "442 rows, bundled", bundled.load, "diabetes"),
    "digits": _offline("classification", "1,797 images, bundled", bundled.load, "digits"),
    "breast-cancer": _offline("classification", "569 rows, bundled", bundled.load, "breast-cancer"),
    "shapes": _offline("segmentation", "128 tiny scenes, generated", shapes.load),
    "line": _offline("regression", "y = 2x + 8 + unit noise, generated", generated.line),
    "pendulum": _offline("control", "Gymnasium's Pendulum-v1", Environment, "Pendulum-v1"),
    "camvid": Entry("segmentation", "701 road scenes", camvid.load),
    "shakespeare": Entry("language", "1.1 million characters", text.shakespeare),
    "banking77": Entry("classification", "13,083 questions to a bank", text.banking77),
    **{
        name: Entry("regression", f"{spec.rows:,} rows, UCI", partial(uci.load, name))
        for name, spec in uci.SETS.items()
    },
    **{
        name: Entry("classification", "70,000 images", partial(mnist.load, name))
        for name in ("mnist", "fashion-mnist")
    },
    **{
        name: _offline(
            "classification" if recipe.kind == "classes" else "regression",
            f"{recipe.rows:,} rows, generated",
            generated.load,
            name,
        )
        for name, recipe in generated.RECIPES.items()
    },
}
"""The built-in datasets, by the name that a study gives in `datasets`."""
