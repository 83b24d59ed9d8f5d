"""Every model that a study can name. Each method trains the same network, at other rates.

This file is free of torch, since planning reads it. training/networks.py builds the networks.
"""

from typing import NamedTuple

from datamodules.core.dataset import DatasetInfo, Layout, TaskName


class Model(NamedTuple):
    summary: str
    tasks: tuple[TaskName, ...]
    layout: Layout | None
    """None for any."""
    reads: tuple[str, ...]
    """The keys and sections that only some models read, and this one does."""

    def suits(self, info: DatasetInfo) -> bool:
        return info.task in self.tasks and self.layout in (None, info.layout)


_IMAGE_KEYS = ("images", "model.masks", "train.precision")


def _for_frames(summary: str, *reads: str) -> Model:
    return Model(summary, ("segmentation",), "images", (*_IMAGE_KEYS, *reads))


MODELS = {
    "mlp": Model(
        "a multilayer perceptron; its seeds train as one stack",
        ("regression", "classification", "control"),
        "rows",
        (
            "model.hidden",
            "model.activation",
            "model.noise",
            "train.stack",
            "train.compiled",
            "train.rows",
        ),
    ),
    "cnn": Model(
        "a small residual network for whole images",
        ("regression", "classification"),
        "images",
        (*_IMAGE_KEYS, "model.width", "model.noise"),
    ),
    "densenet-small": _for_frames("a small FC-DenseNet"),
    "densenet56": _for_frames("FC-DenseNet56"),
    "densenet67": _for_frames("FC-DenseNet67"),
    "densenet103": _for_frames("FC-DenseNet103"),
    "segnet": _for_frames("Bayesian SegNet", "model.width"),
    "pretrained-head": _for_frames("a head on a frozen backbone", "model.width", "backbone"),
}

USER_MODEL = Model(
    "a network of your own: FILE.py:FUNCTION",
    ("regression", "classification", "segmentation"),
    None,
    (*_IMAGE_KEYS, "convert", "model.noise", "train.rows"),
)


def model_for(name: str) -> Model:
    return MODELS.get(name, USER_MODEL)
