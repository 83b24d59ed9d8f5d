"""The registry of models. Every method trains the same network, and differs only in the rates.

This file imports no torch, since planning reads it. So it names each builder by its path.
"""

from typing import NamedTuple

from datamodules.core.descriptions import DatasetInfo, Layout, TaskName
from datamodules.core.user_code import is_pretrained


class Model(NamedTuple):
    """The description of a built-in model: which data it suits, and what builds its network.

    To add one, write a function `build(spec, example, dropout)` in this package, and enter a
    `Model` in `MODELS`. For one study, a file of your own is enough: see `study.models.user_code`.

    The function's `spec` is a `NetworkSpec`, with the `settings` and the number of `outputs`.
    `example.shape` is the shape of one input, with the features or channels first. `dropout` wraps
    a Linear or a convolution in the dropout of whichever method is training. The function returns
    an `nn.Module` from (rows, ...) to (rows, outputs), or to (rows, classes, height, width) for a
    segmentation. The random generators are seeded for the call.

    Example:
        A network with one hidden layer, in `study/models/shallow.py`, and its entry::

            def build(spec, example, dropout):
                first, last = nn.Linear(example.shape[0], 64), nn.Linear(64, spec.outputs)
                return nn.Sequential(dropout(first), nn.ReLU(), dropout(last))

            Model("one hidden layer", ("classification",), ("rows",), "shallow:build", _TABLE_KEYS)
    """

    summary: str
    """A few words on what it is, which the command `list` shows."""
    tasks: tuple[TaskName, ...]
    """The tasks that it can learn."""
    layouts: tuple[Layout, ...]
    """The kinds of input that it can read."""
    build: str
    """The function that builds its network, as `FILE:FUNCTION` in this package."""
    options: tuple[str, ...]
    """The config keys and sections that it reads, among those that not all models read."""
    wraps: bool = True
    """Whether its dropout wraps layers, which a user's own dropout layer needs."""

    def suits(self, info: DatasetInfo) -> bool:
        """Return whether the model can train on this dataset."""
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
    """Return the description of a built-in model, of `hf:NAME`, or else of a user's model."""
    return PRETRAINED_MODEL if is_pretrained(name) else MODELS.get(name, USER_MODEL)
