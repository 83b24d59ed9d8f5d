"""Plain descriptions of a dataset, and of how it is read."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from datamodules.core.image_processor import ImageProcessor
from datamodules.core.tokenizer import Tokenizer

TaskName = Literal["regression", "classification", "segmentation", "language", "control"]
Layout = Literal["rows", "images", "text", "tokens", "other"]
"""What one example is: a vector, an image with its channels first, a text, a row of tokens that
each have a target, or anything else."""
Shift = Literal["gap", "noise", "blur", "contrast"]

SEVERITIES = (1, 2, 3, 4, 5)
"""Of each shift of images."""
VOID = 255
"""The label of a pixel that counts neither in the loss nor in the metrics."""
IGNORED = -100
"""The same for a token, as in torch's losses."""
VOID_LABELS: dict[TaskName, int] = {"segmentation": VOID, "language": IGNORED}


@dataclass(frozen=True)
class DatasetInfo:
    """A dataset's description, as the study folder keeps it."""

    task: TaskName
    digest: str
    inputs: int
    """Features of a row, or channels of an image."""
    classes: tuple[str, ...]
    """Empty for regression."""
    train_rows: int
    validation_rows: int
    test_rows: int
    fixed_split: bool
    published_splits: int | None = None
    layout: Layout = "rows"

    @property
    def resampled(self) -> bool:
        """Whether the seeds draw their splits from the same rows."""
        return self.rows > 0 and not self.fixed_split

    @property
    def void(self) -> int | None:
        """Where an example has many targets, the label of those that do not count."""
        return VOID_LABELS.get(self.task)

    @property
    def rows(self) -> int:
        return self.train_rows + self.validation_rows + self.test_rows


class Input(NamedTuple):
    """One example as a network gets it. Its first axis holds the features or channels."""

    shape: tuple[int, ...]
    integer: bool = False
    numbers: int = 0
    """How many of a table's inputs, from the first, are standardised numbers."""


class FeatureExtractor(Protocol):
    """A frozen network that turns each cell of a frame into a vector."""

    @property
    def cell(self) -> int: ...

    @property
    def digest(self) -> str: ...

    def features(self, image: NDArray[np.uint8], mixed: bool) -> NDArray[np.float16]: ...


@dataclass(frozen=True)
class Transforms:
    """How frames and texts are shown to a network. Tables ignore it."""

    size: tuple[int, int] | None = None
    """Width and height."""
    crop: int | None = None
    full_frames: float = 0.0
    """The share of the steps, at the end, that go without cropping."""
    flip: bool = False
    backbone: FeatureExtractor | None = None
    mixed: bool = False
    """Whether the backbone may compute in bfloat16."""
    tokenizer: Tokenizer | None = None
    processor: ImageProcessor | None = None
    """A pretrained model's own, which resizes and crops each image first."""
    zoom: float = 1.0
    brightness: float = 1.0
    """The largest factors by which a training frame's scale and colours change."""


@dataclass(frozen=True)
class LoaderSettings:
    """How one training reads a dataset."""

    steps: int
    batch_size: int
    validation_rows: int
    """The most rows that a validation check reads."""
    refit: bool = False
    """Train on the training and validation rows together."""
    train_rows: int | None = None
    """Train on this many of the training rows, drawn by the seed."""
    transforms: Transforms = field(default_factory=Transforms)
    input_clip: float | None = None
    """A table's standardised numbers are bent smoothly, so as to stay within this."""
    calibration_rows: int = 0
    """Validation rows that are held apart from checks and rates; at most half of them."""
    context: int = 64
    """The tokens in a window of one long text."""
