"""Every dataset that a study can name."""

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
    task: TaskName
    summary: str
    load: Callable[[Path], Dataset]
    """Takes the data directory."""


def load_user_data(source: Source) -> Dataset:
    """The imports are late, since pandas and torch would slow `list` down."""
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


def _offline(task: TaskName, summary: str, load: Callable[..., Dataset], *name: str) -> Entry:
    return Entry(task, summary, lambda _data_dir: load(*name))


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
