"""Predicts for images: a class for each, or a segmentation mask with maps of uncertainty."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from datamodules.core.errors import InputError
from datamodules.images.datamodule import network_input
from datamodules.images.files import Pixels, read_image, resized_image, resized_mask
from datamodules.images.survey import survey_one
from study.core.pictures import class_colours
from study.predict.rows import predict_batches
from study.saved_models.loading import SavedModel
from study.saved_models.pool import Pool

# Pillow knows further formats, and hands some of them to other programs, such as Ghostscript.
_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "BMP", "TIFF", "GIF", "PPM", "JPEG2000")


class ImageBytes(io.BytesIO):
    """An image file in memory.

    Args:
        content: The file's bytes.
        number: Its position among the inputs, from 1, by which messages name it.

    Raises:
        InputError: If the bytes are not an image in one of the usual formats.
    """

    ADVICE = (
        "Send the bytes of an image file such as a PNG or JPEG, to a server in base64. "
        "A served model opens no paths. In your own process, pass them in a list."
    )

    def __init__(self, content: bytes, number: int) -> None:
        super().__init__(content)
        self.number = number
        try:
            Image.open(self, formats=_FORMATS)
        except (OSError, Image.DecompressionBombError) as error:
            too_large = isinstance(error, Image.DecompressionBombError)
            fault = "has too many pixels." if too_large else f"is not an image. {self.ADVICE}"
            raise InputError(f"Input {number} {fault}") from None

    def __repr__(self) -> str:
        return f"input {self.number}"


def classify(
    pool: Pool, files: Sequence[Path | ImageBytes], first_page: bool = False
) -> pd.DataFrame:
    """Return a row of predictions for each image.

    Args:
        first_page: Whether to read the first page of a file with several, instead of refusing it.
    """
    model = pool.members[0]
    return predict_batches(pool, (_input(model, _read(model, file, first_page)) for file in files))


def segment(
    model: SavedModel, file: Path | ImageBytes, first_page: bool = False
) -> dict[str, NDArray[Any]]:
    """Return one image's segmentation, as arrays of the image's own (height, width).

    Returns:
        `mask` with each pixel's class index, and its `aleatoric` and `epistemic` uncertainty in
        nats.
    """
    image = _read(model, file, first_page)
    x, size = _input(model, image), (image.shape[1], image.shape[0])
    with model.predicting(model.inference) as predict:
        prediction = predict(x)
    assert model.card.size
    mask, *uncertainties = (
        values.view(model.card.size[::-1]).cpu().numpy()
        for values in (prediction.guess, prediction.aleatoric, prediction.epistemic)
    )
    aleatoric, epistemic = (
        np.asarray(Image.fromarray(values).resize(size, Image.Resampling.BILINEAR))
        for values in uncertainties
    )
    mask = resized_mask(mask.astype(np.uint8), size)
    return {"mask": mask, "aleatoric": aleatoric, "epistemic": epistemic}


def save_maps(maps: dict[str, NDArray[Any]], classes: int, out: Path, name: Path) -> None:
    """Write what `segment` returned as PNG files, each to `out/KIND/name`.

    The mask holds class indices, with a palette that shows them in colour. An uncertainty is 16-bit
    grey, where white is the most possible: log(classes) nats.
    """
    for kind, values in maps.items():
        if kind == "mask":
            picture = Image.fromarray(values)
            picture.putpalette(b"".join(bytes.fromhex(c[1:]) for c in class_colours(classes)))
        else:
            shares = (values / math.log(classes)).clip(0, 1)
            picture = Image.fromarray((65_535 * shares).round().astype(np.uint16))
        (out / kind / name).parent.mkdir(parents=True, exist_ok=True)
        picture.save(out / kind / name)


def _read(model: SavedModel, file: Path | ImageBytes, first_page: bool) -> Pixels:
    """Read an image as a study would, and refuse what a study would refuse."""
    pages = survey_one(file).header.pages
    if pages > 1 and not first_page:
        raise InputError(
            f"{file} has {pages:,} pages or frames, but a file is read as one image. Save each "
            "page as a file, or give `run-study predict` pages=first to read only the first."
        )
    window = model.fitted.get("window")
    return read_image(file, None if window is None else (int(window[0]), int(window[1])))


def _input(model: SavedModel, image: Pixels) -> Tensor:
    """Return an image as a batch of one for the network."""
    if not model.card.size:
        wanted = "a table" if model.card.columns else "arrays, through load_model"
        raise InputError(f"This model reads {wanted}, not images.")
    spec = model.spec
    if spec.image_processor:
        image = spec.image_processor.resized(image)
    image = resized_image(image, model.card.size)
    mixed = spec.settings.train.precision == "mixed"
    features = spec.backbone.features(image, mixed) if spec.backbone else None
    return network_input(image, features)[None]
