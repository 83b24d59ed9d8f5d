"""Tiny image models with random weights, saved with their processors as on the hub."""

import torch
import transformers as hf

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 32}
VISION = {**SIZES, "image_size": 16, "patch_size": 4}
TOWERS = {"vision_config": VISION, "text_config": {**SIZES, "vocab_size": 10}}
SQUARE = {"height": 16, "width": 16}
CROPPED = {"size": {"shortest_edge": 20}, "crop_size": SQUARE}


def _mobilevit():
    sizes = {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "num_attention_heads": 2}
    return hf.MobileViTModel(hf.MobileViTConfig(image_size=16, initializer_range=0.4, **sizes))


def _convnext():
    return hf.ConvNextModel(hf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 8], depths=[1, 1]))


KINDS = {
    "vit": (lambda: hf.ViTModel(hf.ViTConfig(**VISION)), hf.ViTImageProcessorPil(size=SQUARE)),
    "mae": (
        lambda: hf.ViTMAEModel(hf.ViTMAEConfig(**VISION)),
        hf.ViTImageProcessorPil(size=SQUARE),
    ),
    "beit": (
        lambda: hf.BeitModel(hf.BeitConfig(**VISION)),
        hf.BeitImageProcessorPil(size=SQUARE, do_center_crop=False),
    ),
    "clip": (lambda: hf.CLIPModel(hf.CLIPConfig(**TOWERS)), hf.CLIPImageProcessorPil(**CROPPED)),
    "siglip": (
        lambda: hf.SiglipModel(hf.SiglipConfig(**TOWERS)),
        hf.SiglipImageProcessorPil(size=SQUARE),
    ),
    "mobilevit": (_mobilevit, hf.MobileViTImageProcessorPil(**CROPPED)),  # It reads BGR.
    "convnext": (_convnext, hf.ConvNextImageProcessorPil(size={"shortest_edge": 16})),
}


def save(kind, folder):
    """Returns the model, in evaluation mode, and its processor."""
    torch.manual_seed(0)
    build, processor = KINDS[kind]
    model = build().eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.LayerNorm):  # So that leaving one out would show.
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor
