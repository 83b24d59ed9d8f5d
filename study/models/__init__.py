"""Every model that a study can name. Each method trains the same network, at other rates.

This file is free of torch, since planning reads it. training/networks.py builds the networks.
"""

from typing import NamedTuple

from datamodules.base import TaskName


class Model(NamedTuple):
    summary: str
    tasks: tuple[TaskName, ...]
    reads: tuple[str, ...]
    """The keys and sections that only some models read, and this one does."""


def _for_frames(summary: str, *reads: str) -> Model:
    return Model(summary, ("segmentation",), ("images", "model.masks", "train.precision", *reads))


MODELS = {
    "mlp": Model(
        "a multilayer perceptron; its seeds train as one stack",
        ("regression", "classification", "control"),
        (
            "model.hidden",
            "model.activation",
            "model.noise",
            "train.stack",
            "train.compiled",
            "train.rows",
        ),
    ),
    "densenet-small": _for_frames("a small FC-DenseNet"),
    "densenet56": _for_frames("FC-DenseNet56"),
    "densenet67": _for_frames("FC-DenseNet67"),
    "densenet103": _for_frames("FC-DenseNet103"),
    "segnet": _for_frames("Bayesian SegNet", "model.width"),
    "pretrained-head": _for_frames("a head on a frozen backbone", "model.width", "backbone"),
}
