"""A Hugging Face model under a new head, for texts or for images."""

import json
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad
from torch.utils.checkpoint import checkpoint

from datamodules.core.bodies import body_of, load_body
from datamodules.core.hub import transformers
from datamodules.core.pretrained import Pretrained
from datamodules.core.tokenizer import PADDING
from study.dropout.base import Dropout
from study.dropout.layers import dropout_layers
from study.dropout.modes import forcing
from study.dropout.rows import constant

_HEAD_RATE = 0.1
_SHORT = 16  # Texts of up to this many tokens are not worth grouping by length.
_POOLING_THE_CLASS_TOKEN = ("vit", "dinov2")
PLAIN_ENCODERS = ("albert", "bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta")
"""Text models in which every token attends to all others, so that only padding is masked."""
_HIDDEN_SCORE = -1e9  # It is finite in bfloat16 too, so a text without tokens gives no NaN.


class FineTuned(nn.Module):
    """A pretrained body, whose pooled output goes through dropout to a linear head.

    Args:
        pretrained: The Hugging Face model.
        outputs: The number of the head's outputs.
        blank: Whether to skip reading the pretrained weights, since others will be loaded.
    """

    def __init__(self, pretrained: Pretrained, outputs: int, blank: bool) -> None:
        super().__init__()
        self.pretrained, library = pretrained, transformers()
        for_images, dtype = pretrained.pooling == "own", torch.get_default_dtype()
        if blank:
            config = library.AutoConfig.for_model(**json.loads(pretrained.config))
            model = library.AutoModel.from_config(config, dtype=dtype, trust_remote_code=False)
            self.body = body_of(model, for_images)
        else:
            self.body = load_body(pretrained.folder(), str(pretrained), for_images, dtype)
        names = (name for name, _ in self.body.named_parameters())
        self.reads_class_token = for_images and any(name.endswith("cls_token") for name in names)
        with torch.no_grad():
            width = self.eval()._pooled(self._blank_input()).shape[1]
        self.dropout, self.head = nn.Dropout(_HEAD_RATE), nn.Linear(width, outputs)
        self.loaded = set(self.body.parameters())
        self.train()

    def forward(self, x: Tensor) -> Tensor:
        if x.stride(0) == 0 and not self._body_drops():  # One example, once for each sample.
            pooled = self._pooled(x[:1]).expand(len(x), -1)
        else:
            pooled = self._pooled(x)
        outputs: Tensor = self.head(self.dropout(pooled))
        return outputs

    def skipping_unread_tokens(self) -> AbstractContextManager[Any]:
        """Return a context in which a ViT's last MLP runs only on the class token, which is read.

        The other tokens' last states are then wrong, and the dropout after it draws other masks.
        """
        mlps = [module for name, module in self.body.named_modules() if name.endswith(".mlp")]
        if not (mlps and self.pretrained.pooling == "own"):
            return nullcontext()
        if self.body.config.model_type not in _POOLING_THE_CLASS_TOKEN:
            return nullcontext()
        last: nn.Module = mlps[-1]
        return last.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])

    def _body_drops(self) -> bool:
        return any(isinstance(part, Dropout) or part.training for part in self.body.modules())

    def _pooled(self, x: Tensor) -> Tensor:
        return self._pooled_text(x) if self.pretrained.tokenizer else self._pooled_image(x)

    def _blank_input(self) -> Tensor:
        if self.pretrained.pixels is None:
            return torch.zeros(1, 2, dtype=torch.int64)
        return torch.zeros(1, 3, *self.pretrained.pixels.size[::-1])

    def _pooled_image(self, x: Tensor) -> Tensor:
        """Return the model's pooled output, or else its class token, or else the spatial mean."""
        pixels = self.pretrained.pixels
        assert pixels
        if x.shape[2:] != (size := pixels.size[::-1]):
            x = interpolate(x, size, mode="bilinear", antialias=True)
        if not self.pretrained.inputs_are_ready:
            x = x.index_select(1, constant(pixels.order, torch.int64, x.device))
            shares = (x + 2) * (64 / 255)  # Images come from -2 to 2.
            mean, std = (constant(each, x.dtype, x.device) for each in (pixels.mean, pixels.std))
            x = (shares - mean[:, None, None]) / std[:, None, None]
        outputs = self.body(pixel_values=x)
        pooled: Tensor | None = outputs.get("pooler_output")
        if pooled is not None:
            return pooled.flatten(1)
        states: Tensor = outputs.last_hidden_state
        if states.ndim == 4:  # A feature map, with its channels first.
            return states.mean((2, 3))
        return states[:, 0] if self.reads_class_token else states.mean(1)

    def _pooled_text(self, x: Tensor) -> Tensor:
        """Return the mean state of each text's tokens, of (texts, length) or (pairs, 2, length)."""
        assert self.pretrained.tokenizer
        if x.shape[-1] > self.pretrained.tokenizer.longest:
            total = self._summed_over_windows(x, self.pretrained.tokenizer.longest)
        else:
            total = self._summed_by_length(x)
        return total / _is_token(x).sum(1, keepdim=True).clamp(min=1)

    def _summed_over_windows(self, x: Tensor, width: int) -> Tensor:
        """Sum the states of long texts by windows, with no more windows in memory than texts."""
        x = pad(x, (0, -x.shape[-1] % width), value=PADDING)
        windows = x.unflatten(-1, (-1, width)).movedim(-2, 1)  # (texts, windows, ..., width)
        windows = windows.flatten(0, 1)
        # This waits for a GPU, which costs far less than running the windows of mere padding.
        used = _is_token(windows).any(1).nonzero()[:, 0]
        sums = torch.cat([self._recomputed_sums(part) for part in windows[used].split(len(x))])
        by_window = sums.new_zeros(len(windows), sums.shape[1]).index_copy(0, used, sums)
        return by_window.view(len(x), -1, sums.shape[1]).sum(1)

    def _recomputed_sums(self, x: Tensor) -> Tensor:
        """Sum the states with activation checkpointing, which reruns them under the same masks."""
        if not torch.is_grad_enabled():
            return self._summed_by_length(x)
        masks = next((layer.forced_masks for layer in dropout_layers(self).values()), None)

        def contexts() -> tuple[AbstractContextManager[Any], AbstractContextManager[Any]]:
            return nullcontext(), forcing(self, masks) if masks else nullcontext()

        sums: Tensor = checkpoint(
            self._summed_by_length, x, use_reentrant=False, context_fn=contexts
        )
        return sums

    def _summed_by_length(self, x: Tensor) -> Tensor:
        """Sum the states in groups of like length, or padding would take most of a CPU's time."""
        if x.is_cuda:
            return self._summed_states(x)
        lengths = _is_token(x).sum(1).clamp(min=1)
        octaves = lengths.clamp(min=_SHORT).log2().ceil()
        groups = [(octaves == octave).nonzero()[:, 0] for octave in octaves.unique()]
        sums = [self._summed_states(x[rows, ..., : lengths[rows].max()]) for rows in groups]
        return torch.cat(sums)[torch.cat(groups).argsort()]

    def _summed_states(self, x: Tensor) -> Tensor:
        assert self.pretrained.tokenizer
        is_token, x = _is_token(x), x.clamp(min=0)
        inputs = {"input_ids": x, "attention_mask": self._attention_mask(is_token)}
        if x.ndim == 3:
            inputs["input_ids"] = x[:, 0]
            if self.pretrained.tokenizer.has_token_types:
                inputs["token_type_ids"] = x[:, 1]
        total: Tensor = (self.body(**inputs).last_hidden_state * is_token[..., None]).sum(1)
        return total

    def _attention_mask(self, is_token: Tensor) -> Tensor:
        """Return the mask, expanded on a GPU where that is safe, or transformers would wait."""
        config = self.body.config
        is_plain = config.model_type in PLAIN_ENCODERS and not getattr(config, "is_decoder", False)
        if not (is_plain and is_token.is_cuda):
            return is_token.long()
        scores = (~is_token).to(self.body.dtype) * _HIDDEN_SCORE
        return scores[:, None, None].expand(-1, 1, is_token.shape[1], -1)


def _is_token(x: Tensor) -> Tensor:
    """Return where there is a token and not padding, (texts, length)."""
    return (x[:, 0] if x.ndim == 3 else x) != PADDING
