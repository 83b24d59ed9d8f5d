"""Plain values that describe a dataset, and the settings with which it is loaded."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from datamodules.core.image_processor import ImageProcessor
from datamodules.core.tokenizer import Tokenizer

TaskName = Literal["regression", "classification", "segmentation", "language", "control"]
Layout = Literal["rows", "images", "text", "tokens", "other"]
"""The form of one example: a vector, an image with its channels first, a text, a sequence of tokens
that each have a target, or anything else."""
Shift = Literal["gap", "noise", "blur", "contrast"]
"""A distribution shift at test time: a gap split of a table, or a corruption of images."""

SEVERITIES = (1, 2, 3, 4, 5)
"""The severities at which each corruption of images is tested."""
VOID = 255
"""The label of a pixel that counts neither in the loss nor in the metrics."""
IGNORED = -100
"""The label of a token that counts neither in the loss nor in the metrics, as in torch's losses."""
VOID_LABELS: dict[TaskName, int] = {"segmentation": VOID, "language": IGNORED}


@dataclass(frozen=True)
class DatasetInfo:
    """A dataset's task, sizes and digest. Networks are built from it, and the study stores it.

    Example:
        >>> info = DatasetInfo(
        ...     task="classification",
        ...     digest="flowers-v1",
        ...     inputs=4,
        ...     classes=("setosa", "versicolor"),
        ...     train_rows=72,
        ...     validation_rows=18,
        ...     test_rows=10,
        ...     fixed_split=False,
        ... )
        >>> info.rows, info.resampled
        (100, True)
    """

    task: TaskName
    """The kind of target: a number, a class, a class for each pixel, or the next token. `control`
    is for reinforcement learning."""
    digest: str
    """A string that changes whenever the data or its split does. Stored results are reused only
    while it stays the same."""
    inputs: int
    """The number of inputs of an encoded row, or of channels of an image."""
    classes: tuple[str, ...]
    """The names of the classes, in the order of their indices. A regression has none."""
    train_rows: int
    """The number of training examples for seed 0."""
    validation_rows: int
    """The number of validation examples for seed 0."""
    test_rows: int
    """The number of test examples for seed 0."""
    fixed_split: bool
    """Whether all seeds have the same split."""
    published_splits: int | None = None
    """The number of seeds whose splits are those of a published benchmark, if there are any."""
    layout: Layout = "rows"
    """The form of one example, which decides the models that can read it."""

    @property
    def resampled(self) -> bool:
        """Whether the seeds draw their splits from the same rows."""
        return self.rows > 0 and not self.fixed_split

    @property
    def void(self) -> int | None:
        """The label of pixels or tokens that do not count, or None if an example has one target."""
        return VOID_LABELS.get(self.task)

    @property
    def rows(self) -> int:
        """The number of examples in all three parts."""
        return self.train_rows + self.validation_rows + self.test_rows


class Input(NamedTuple):
    """The shape and type of one example as a network gets it.

    Example:
        >>> Input(shape=(3, 32, 32)).integer
        False
    """

    shape: tuple[int, ...]
    """The shape without the batch axis. Its first axis holds the features or channels."""
    integer: bool = False
    """Whether the input holds integers, such as tokens, and not floats."""
    numbers: int = 0
    """The number of a table's inputs that are standardised numbers. They come first."""


class FeatureExtractor(Protocol):
    """A frozen network that turns each square cell of an image into a vector."""

    @property
    def cell(self) -> int:
        """The side of a cell, in pixels."""

    @property
    def digest(self) -> str:
        """A string that changes whenever the features would."""

    def features(self, image: NDArray[np.uint8], mixed: bool) -> NDArray[np.float16]:
        """Map an image (height, width, 3) to features (height / cell, width / cell, channels).

        With `mixed`, it may compute in bfloat16.
        """


@dataclass(frozen=True)
class Transforms:
    """The resizing, augmentation and tokenization of images and texts. Tables ignore it."""

    size: tuple[int, int] | None = None
    """The width and height that images are resized to, or None for the dataset's own size."""
    crop: int | None = None
    """The side of the random square crops that a network trains on, or None for whole images."""
    full_frames: float = 0.0
    """The share of the training steps, at the end, that use whole images in place of crops."""
    flip: bool = False
    """Whether training images are mirrored at random."""
    backbone: FeatureExtractor | None = None
    """The frozen network whose features are given to the model along with the pixels."""
    mixed: bool = False
    """Whether the backbone may compute in bfloat16."""
    tokenizer: Tokenizer | None = None
    processor: ImageProcessor | None = None
    """A pretrained model's own image processor, which resizes and crops each image first."""
    zoom: float = 1.0
    """The largest factor by which a training crop is enlarged or reduced at random."""
    brightness: float = 1.0
    """The largest factor by which a training image is brightened or darkened at random."""


@dataclass(frozen=True)
class LoaderSettings:
    """The settings with which one training reads a dataset.

    Example:
        >>> loading = LoaderSettings(steps=1000, batch_size=32, validation_rows=2000)
    """

    steps: int
    """The number of training steps, each of which takes one batch."""
    batch_size: int
    validation_rows: int
    """The largest number of rows that a validation during training reads."""
    refit: bool = False
    """Whether to train on the training and validation rows together."""
    train_rows: int | None = None
    """The number of training rows to use, which the seed draws, or None for all of them."""
    transforms: Transforms = field(default_factory=Transforms)
    input_clip: float | None = None
    """The bound within which a table's standardised numbers are smoothly clipped, if any."""
    calibration_rows: int = 0
    """The number of validation rows that are reserved for calibration, up to half of them. They are
    used neither to choose a checkpoint nor to learn rates."""
    context: int = 64
    """The number of tokens in each window of a language model's text."""
