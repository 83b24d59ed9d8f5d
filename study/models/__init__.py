"""Every model that a study can name. Each method trains the same network, at other rates.

This file is free of torch, since planning reads it. So it names each builder by its path.
"""

from typing import NamedTuple

from datamodules.core.descriptions import DatasetInfo, Layout, TaskName
from datamodules.core.user_code import is_pretrained


class Model(NamedTuple):
    summary: str
    tasks: tuple[TaskName, ...]
    layouts: tuple[Layout, ...]
    build: str
    """`FILE:FUNCTION` in this package, from a `NetworkSpec`, an `Input` and a `DropoutFactory`."""
    options: tuple[str, ...]
    """The keys and sections that only some models read, and this one does."""
    wraps: bool = True
    """Whether its dropout wraps layers, as a user's own method does."""

    def suits(self, info: DatasetInfo) -> bool:
        return info.task in self.tasks and info.layout in self.layouts


_MLP_KEYS = (
    "model.hidden",
    "model.activation",
    "model.frequencies",
    "train.stack",
    "train.compiled",
)
_TABLE_KEYS = ("train.rows", "model.input_clip", "model.grid_floor")
_NOISE_KEYS = ("model.noise", "likelihood", "train.beta")
_IMAGE_KEYS = ("images", "model.masks", "train.precision")
_TOKEN_KEYS = ("model.context", "train.rows", "train.precision")


def _for_frames(summary: str, build: str, *options: str) -> Model:
    options += (*_IMAGE_KEYS, "model.statistics", "train.balance")
    return Model(summary, ("segmentation",), ("images",), build, options)


MODELS = {
    "mlp": Model(
        "a multilayer perceptron; its seeds train as one stack",
        ("regression", "classification", "control"),
        ("rows",),
        "mlp:build",
        (*_MLP_KEYS, *_TABLE_KEYS, *_NOISE_KEYS),
    ),
    "cnn": Model(
        "a small residual network for whole images",
        ("regression", "classification"),
        ("images",),
        "cnn:build",
        (*_IMAGE_KEYS, *_NOISE_KEYS, "model.width"),
    ),
    "densenet-small": _for_frames("a small FC-DenseNet", "densenet:build", "model.dropped"),
    "densenet56": _for_frames("FC-DenseNet56", "densenet:build", "model.dropped"),
    "densenet67": _for_frames("FC-DenseNet67", "densenet:build", "model.dropped"),
    "densenet103": _for_frames("FC-DenseNet103", "densenet:build", "model.dropped"),
    "densenet-dilated": _for_frames(
        "a dense network for whole frames on a CPU", "dilated:build", "model.width"
    )._replace(wraps=False),
    "segnet": _for_frames("Bayesian SegNet", "segnet:build", "model.width"),
    "pretrained-head": _for_frames(
        "a head on a frozen backbone", "head:build", "model.width", "model.detail", "backbone"
    ),
    "gpt": Model(
        "a small GPT, for the next token",
        ("language",),
        ("tokens",),
        "gpt:build",
        ("model.width", "model.depth", "model.heads", *_TOKEN_KEYS, "convert.tie"),
        wraps=False,
    ),
}

USER_MODEL = Model(
    "a network of your own: FILE.py:NAME",
    ("regression", "classification", "segmentation", "language"),
    ("rows", "images", "tokens", "other"),
    "",
    (*_IMAGE_KEYS, *_TABLE_KEYS, *_NOISE_KEYS, *_TOKEN_KEYS, "convert", "train.balance"),
)
PRETRAINED_MODEL = Model(
    "a Hugging Face model for text or images, fine-tuned",
    ("regression", "classification"),
    ("text", "images"),
    "",
    (*_IMAGE_KEYS, *_NOISE_KEYS, "train.rows", "convert", "pretrained"),
)


def model_for(name: str) -> Model:
    return PRETRAINED_MODEL if is_pretrained(name) else MODELS.get(name, USER_MODEL)
