"""A frozen, pretrained vision transformer that turns frames into features."""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from datamodules.core.errors import InputError
from datamodules.core.hub import locate, transformers

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Backbone:
    source: str
    """A name on huggingface.co, or a local folder."""
    cell: int
    """Each token stands for this many pixels square. Frames are resized to make it so."""
    blocks: tuple[int, ...]
    """The blocks whose outputs are kept; -1 is the last."""
    device: str = "auto"

    @cached_property
    def digest(self) -> str:
        """Of the weights, wherever they lie. Asking for it downloads and checks them."""
        folder, weights = _locate(self.source)
        try:
            config = json.loads((folder / "config.json").read_bytes())
            depth, _ = config["num_hidden_layers"], config["patch_size"]
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{folder / 'config.json'} does not describe a vision transformer."
            ) from None
        if not all(-depth <= block < depth for block in self.blocks):
            raise InputError(f"backbone.blocks must lie from {-depth} to {depth - 1}.")
        return f"{weights}/{self.cell}/{self.blocks}"

    def features(self, image: NDArray[np.uint8], mixed: bool) -> NDArray[np.float16]:
        """(height / cell, width / cell, channels), each block's part normalised per token."""
        import torch

        from datamodules.core.precision import autocast

        model = _model(self.source, self.device)
        rows, columns = (side // self.cell for side in image.shape[:2])
        patch = model.config.patch_size
        size = columns * patch, rows * patch
        resized = Image.fromarray(image).resize(size, Image.Resampling.BICUBIC)
        pixels = torch.tensor((np.asarray(resized) / 255 - _IMAGENET_MEAN) / _IMAGENET_STD)
        pixels = pixels.permute(2, 0, 1)[None].to(model.device, model.dtype)
        with torch.inference_mode(), autocast(model.device, mixed):
            states = model(pixels, output_hidden_states=True, interpolate_pos_encoding=True)
        # Class and register tokens come before those of the patches.
        tokens = [states.hidden_states[1:][block][0, -rows * columns :] for block in self.blocks]
        parts = [torch.layer_norm(part.float(), part.shape[1:]) for part in tokens]
        return torch.cat(parts, 1).view(rows, columns, -1).half().cpu().numpy()


def release_model() -> None:
    _model.cache_clear()


def _locate(source: str) -> tuple[Path, str]:
    return locate(source, f"backbone.source={source}")


@cache
def _model(source: str, device: str) -> Any:
    from datamodules.core.devices import choose_device

    model = transformers().AutoModel.from_pretrained(_locate(source)[0], use_safetensors=True)
    return model.to(choose_device(device)).eval()
