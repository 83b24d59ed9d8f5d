"""A pretrained model's own image processor: its resizing and cropping, and its normalisation.

Images are cached and augmented as 8-bit RGB, and only the network normalises them. Processors name
their settings in many ways, so the normalisation is measured, on images of one colour each.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from datamodules.core.errors import InputError
from datamodules.core.hub import transformers

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
RGB = (0, 1, 2)
_PROBE_SIDE = 256
"""The side of the single-colour images on which a processor is measured."""


class Pixels(NamedTuple):
    """The size and normalisation that a model expects, for images with values from 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    size: tuple[int, int]
    """The width and height."""
    order: tuple[int, ...] = RGB
    """The colour in each of the model's channels: red (0), green (1) or blue (2)."""


@dataclass(frozen=True)
class ImageProcessor:
    """A Hugging Face image processor. It holds its own settings, so a saved model needs no hub."""

    files: tuple[tuple[str, str], ...]
    """The name and the text of each file that transformers reads the settings from."""

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """Return the processor of the model in this folder, or None if it has none."""
        paths = (folder / name for name in ("config.json", *PROCESSOR_FILES))
        found = cls(tuple((p.name, p.read_text(encoding="utf-8")) for p in paths if p.exists()))
        return found if found.settings else None

    @property
    def settings(self) -> dict[str, Any]:
        """The settings, from the first file that transformers looks in.

        timm's are in the config.
        """
        files = {name: json.loads(text) for name, text in self.files}
        return dict(
            files.get("processor_config.json", {}).get("image_processor")
            or files.get("preprocessor_config.json")
            or files["config.json"].get("pretrained_cfg", {})
        )

    @property
    def pixels(self) -> Pixels:
        """The size and normalisation of its output, as measured."""
        return _measured(self)

    def resized(self, image: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Return the image as the processor resizes and crops it, converted back to 8-bit RGB."""
        mean, std, _, order = self.pixels
        shares = _processed(self, Image.fromarray(image)) * std + mean
        levels = (255 * shares[..., np.argsort(order)]).round().clip(0, 255)
        resized: NDArray[np.uint8] = levels.astype(np.uint8)
        return resized


@cache
def _measured(processor: ImageProcessor) -> Pixels:
    """Measure the normalisation from the processor's output for black, red, green and blue."""

    def centre_of(colour: str) -> NDArray[np.float64]:
        values = _processed(processor, Image.new("RGB", (_PROBE_SIDE, _PROBE_SIDE), colour))
        centre: NDArray[np.float64] = values[values.shape[0] // 2, values.shape[1] // 2]
        return centre

    height, width, _ = _processed(processor, Image.new("RGB", (_PROBE_SIDE, _PROBE_SIDE))).shape
    black = centre_of("#000")
    rises = np.stack([centre_of(colour) - black for colour in ("#f00", "#0f0", "#00f")])
    std = 1 / rises.max(0)
    mean = -black * std
    # The processor computes in float32, so further digits are noise.
    return Pixels(
        tuple(mean.round(6).tolist()),
        tuple(std.round(6).tolist()),
        (width, height),
        tuple(rises.argmax(0).tolist()),
    )


def _processed(processor: ImageProcessor, image: Image.Image) -> NDArray[np.float64]:
    """Return the processor's output for one image, shaped (height, width, 3)."""
    values = _loaded(processor)(image, return_tensors="pt").get("pixel_values")
    if values is None or values.ndim != 4 or values.shape[:2] != (1, 3):
        raise InputError(
            "The model's processor does not turn an image into one image with three channels, "
            "which is all that a study can give it. Choose another model."
        )
    planes: NDArray[np.float64] = values[0].permute(1, 2, 0).double().numpy()
    return planes


@cache
def _loaded(processor: ImageProcessor) -> Any:
    library = transformers()
    with TemporaryDirectory() as folder:
        for name, text in processor.files:
            Path(folder, Path(name).name).write_text(text, encoding="utf-8")
        try:
            return library.AutoImageProcessor.from_pretrained(
                folder, backend="pil", trust_remote_code=False
            )
        except (ImportError, ValueError):
            # Some classes, such as DINOv3's, exist only for torchvision. ViT's class applies
            # all the usual settings with Pillow.
            if not {"size", "image_mean", "image_std"} <= processor.settings.keys():
                raise
            return library.ViTImageProcessorPil.from_dict(processor.settings)
