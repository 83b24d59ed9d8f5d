"""Loads the body of a Hugging Face model: the part that a study puts its own head on."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from datamodules.core.errors import InputError
from datamodules.core.hub import transformers
from datamodules.core.names import named


def read_config(folder: Path, name: str) -> Any:
    """Return the config of the model in `folder`. Error messages call the model `name`."""
    is_timm = "pretrained_cfg" in json.loads((folder / "config.json").read_bytes())
    if is_timm and not find_spec("timm"):
        raise InputError(f"{name} is a model of the library timm. Run: pip install timm")
    return transformers().AutoConfig.from_pretrained(folder, trust_remote_code=False)


def load_body(folder: Path, name: str, for_images: bool, dtype: Any = "auto") -> Any:
    """Return the model's body with its pretrained weights.

    Args:
        folder: The folder that holds the model's config and weights.
        name: The model as the user wrote it, for error messages.
        for_images: Whether the body is to read images and not texts.
        dtype: The weights' type, as `from_pretrained` takes it.

    Raises:
        InputError: If the checkpoint lacks weights that the body uses.
    """
    model, report = transformers().AutoModel.from_pretrained(
        folder, use_safetensors=True, output_loading_info=True, trust_remote_code=False, dtype=dtype
    )
    tensors = model.state_dict(keep_vars=True)
    missing = {id(tensors[key]) for key in report["missing_keys"] if key in tensors}
    body = body_of(model, for_images)
    lacking = [
        key
        for key, tensor in body.state_dict(keep_vars=True).items()
        if id(tensor) in missing and not _may_be_missing(key)
    ]
    if lacking:
        raise InputError(
            f"The checkpoint of {name} lacks {len(lacking):,} of its model's weights, which would "
            f"be random: {named(lacking)}. Check that its config.json belongs to its weights. To "
            "train such a model all the same, load it in Python and save it with save_pretrained."
        )
    return body


def body_of(model: Any, for_images: bool) -> Any:
    """Return the model's encoder, or the vision tower of a model such as CLIP.

    The model is changed in place: its cache is turned off, and a pooler that is of no use to a new
    head is removed.
    """
    from torch import nn

    body = model
    # The config of a T5 that was saved without its decoder denies having one.
    has_both = hasattr(model, "encoder") and hasattr(model, "decoder")
    if model.config.is_encoder_decoder or has_both:
        body = model.get_encoder()
    elif for_images and hasattr(model.config, "vision_config"):
        body = model.vision_model
    body.config.use_cache = False
    if for_images and body.config.model_type == "vit_mae":
        body.config.mask_ratio = 0.0  # Or it would drop three quarters of each image at random.

    pooler = getattr(model, "pooler", None)
    if isinstance(pooler, nn.Module) and list(pooler.parameters()):
        # A dense layer was trained for another task, if the checkpoint has it at all. But BEiT's
        # pooler holds the model's last LayerNorm.
        is_dense = any(isinstance(part, nn.Linear) for part in pooler.modules())
        if is_dense or not for_images:
            model.pooler = None
    return body


def _may_be_missing(key: str) -> bool:
    """Return whether this weight is never read, or starts as the identity (a pooler's norm)."""
    unread = ("mask_token", "num_batches_tracked")
    return key.endswith(unread) or key.startswith("pooler.")
