"""A frozen, pretrained vision transformer that turns frames into features."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from datamodules.core.bodies import load_body, read_config
from datamodules.core.errors import InputError
from datamodules.core.hub import locate
from datamodules.core.image_processor import PROCESSOR_FILES, RGB, ImageProcessor
from datamodules.core.user_code import reporting_user_errors

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class BackboneVersion:
    """The identity of the backbone that a head was trained on, which a saved model stores.

    `mean`, `std` and `order` are the normalisation and the order of channels that it expects.
    """

    source: str
    """A name on huggingface.co, or a folder's absolute path."""
    weights: str | None
    """The digest of its config and weights. If it is not known, any files are accepted."""
    mean: tuple[float, ...] = _IMAGENET_MEAN
    std: tuple[float, ...] = _IMAGENET_STD
    order: tuple[int, ...] = RGB

    @classmethod
    def read(cls, source: str) -> Self:
        """Describe the backbone as it is now, downloading it if necessary."""
        name = f"backbone.source={source}"
        folder, weights = locate(source, name, PROCESSOR_FILES)
        if Path(source).expanduser().is_dir():
            source = str(folder)
        return cls(source, weights, *_normalisation(folder, weights, ImageProcessor.find(folder)))

    def folder(self) -> Path:
        """Return the folder of its files, and raise an InputError if they have changed."""
        name = f"backbone.source={self.source}"
        folder, weights = locate(self.source, name)
        if self.weights not in (None, weights):
            raise InputError(
                f"{name} has changed: its config or weights are not those that the head is for. "
                "Put the earlier files back, or run the study again to train on the new ones."
            )
        return folder


@dataclass(frozen=True)
class Backbone:
    """A frozen Hugging Face vision transformer, which serves as a `FeatureExtractor`."""

    source: str
    """A name on huggingface.co, or a local folder."""
    cell: int
    """The side of the square of pixels that one token stands for. Frames are resized to fit."""
    blocks: tuple[int, ...]
    """The blocks whose outputs are kept; -1 is the last."""
    device: str = "auto"
    required: BackboneVersion | None = None
    """The version that a saved model needs. Without it, the source is used as it is found."""

    @cached_property
    def version(self) -> BackboneVersion:
        return self.required or BackboneVersion.read(self.source)

    @property
    def digest(self) -> str:
        """A string of all that shapes the features, wherever the files lie. It checks them too."""
        version = self.version
        depth = _vision_config(version.folder()).num_hidden_layers
        if not all(-depth <= block < depth for block in self.blocks):
            raise InputError(f"backbone.blocks must lie from {-depth} to {depth - 1}.")
        digest = f"{version.weights}/{self.cell}/{self.blocks}"
        normalisation = version.mean, version.std, version.order
        if normalisation == (_IMAGENET_MEAN, _IMAGENET_STD, RGB):
            return digest  # The usual normalisation goes without saying.
        return f"{digest}/{normalisation}"

    def features(self, image: NDArray[np.uint8], mixed: bool) -> NDArray[np.float16]:
        """Map an image (height, width, 3) to features (height / cell, width / cell, channels).

        The channels are those of each block in turn, and each block's are normalised per token.
        """
        import torch

        from datamodules.core.precision import autocast

        version = self.version
        model = _model(version, self.device)
        rows, columns = (side // self.cell for side in image.shape[:2])
        patch = model.config.patch_size
        size = columns * patch, rows * patch
        resized = np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))
        pixels = torch.tensor(
            (resized[..., list(version.order)] / 255 - version.mean) / version.std
        )
        pixels = pixels.permute(2, 0, 1)[None].to(model.device, model.dtype)
        options: dict[str, Any] = {"output_hidden_states": True, "interpolate_pos_encoding": True}
        if model.config.model_type == "vit_mae":  # It sorts its patches by this noise.
            options["noise"] = torch.arange(rows * columns, device=model.device)[None]
        with torch.inference_mode(), autocast(model.device, mixed):
            states = model(pixels, **options)
        # Class and register tokens come before those of the patches.
        tokens = [states.hidden_states[1:][block][0, -rows * columns :] for block in self.blocks]
        parts = [torch.layer_norm(part.float(), part.shape[1:]) for part in tokens]
        return torch.cat(parts, 1).view(rows, columns, -1).half().cpu().numpy()


def release_model() -> None:
    """Free the memory of the loaded backbones."""
    _model.cache_clear()


def _vision_config(folder: Path) -> Any:
    """Return the vision config, and refuse a model whose blocks lack one token for each patch."""
    name = f"backbone.source={folder}"
    with reporting_user_errors(f"Reading {name}"):
        config = read_config(folder, name)
    config = getattr(config, "vision_config", config)
    is_plain = hasattr(config, "num_hidden_layers") and not hasattr(config, "depths")
    if not (is_plain and hasattr(config, "patch_size")):
        raise InputError(f"{folder / 'config.json'} does not describe a vision transformer.")
    return config


@cache
def _normalisation(folder: Path, weights: str, processor: ImageProcessor | None) -> tuple[Any, ...]:
    """Return the mean, standard deviation and order of channels that the model expects.

    The checkpoint is checked too. `weights` is part of the cache's key, so that happens again if
    the files change.
    """
    name = f"backbone.source={folder}"
    model_type = _vision_config(folder).model_type
    with reporting_user_errors(f"Reading {name}"):
        load_body(folder, name, for_images=True)
        if processor:
            return processor.pixels.mean, processor.pixels.std, processor.pixels.order
    if model_type.startswith("dinov"):  # All DINO models use ImageNet's.
        return _IMAGENET_MEAN, _IMAGENET_STD, RGB
    raise InputError(
        f"{name} has no preprocessor_config.json, so it is not known how its images are "
        "normalised. Save the model's image processor in that folder too."
    )


@cache
def _model(version: BackboneVersion, device: str) -> Any:
    from datamodules.core.devices import choose_device

    model = load_body(version.folder(), f"backbone.source={version.source}", for_images=True)
    for weight in model.parameters():  # They may be mapped from a file that is written again.
        weight.data = weight.data.clone()
    return model.to(choose_device(device)).eval()
