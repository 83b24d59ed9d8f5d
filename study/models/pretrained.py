"""A Hugging Face model under a new head, for texts or for images."""

import json

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from datamodules.core.hub import transformers
from datamodules.core.pretrained import Pretrained

_HEAD_RATE = 0.1
_SHORT = 16  # Texts of up to so many tokens are not worth parting.


class FineTuned(nn.Module):
    """With `blank`, its weights are yet to be loaded, so the checkpoint is not read."""

    def __init__(self, pretrained: Pretrained, outputs: int, blank: bool) -> None:
        super().__init__()
        self.pixels, library = pretrained.pixels, transformers()
        config, lacking = library.AutoConfig.for_model(**json.loads(pretrained.config)), set()
        options = {"dtype": torch.get_default_dtype(), "trust_remote_code": False}
        if blank:
            body = library.AutoModel.from_config(config, **options)
        else:
            body, found = library.AutoModel.from_pretrained(
                pretrained.folder(), use_safetensors=True, output_loading_info=True, **options
            )
            lacking = {p for name, p in body.named_parameters() if name in found["missing_keys"]}
        self.body = body.get_encoder() if config.is_encoder_decoder else body
        self.body.config.use_cache = False
        if any(name.startswith("pooler.") for name, _ in body.named_parameters()):
            body.pooler = None  # It was trained for another task, if the checkpoint has it at all.
        with torch.no_grad():
            width = self.eval()._pooled(self._blank_input()).shape[1]
        self.dropout, self.head = nn.Dropout(_HEAD_RATE), nn.Linear(width, outputs)
        self.lacking = [name for name, p in self.body.named_parameters() if p in lacking]
        self.loaded = {p for p in self.body.parameters() if p not in lacking}
        self.train()

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.dropout(self._pooled(x)))
        return outputs

    def _pooled(self, x: Tensor) -> Tensor:
        if self.pixels is None:
            return self._by_length(x) if x.device.type == "cpu" else self._mean_state(x)
        if x.shape[2:] != (size := self.pixels.size[::-1]):
            x = interpolate(x, size, mode="bilinear", antialias=True)
        mean, std = (x.new_tensor(values)[:, None, None] for values in self.pixels[:2])
        outputs = self.body(pixel_values=((x + 2) * (64 / 255) - mean) / std)
        pooled: Tensor | None = outputs.get("pooler_output")
        return outputs.last_hidden_state.mean(1) if pooled is None else pooled.flatten(1)

    def _by_length(self, x: Tensor) -> Tensor:
        """Texts of like length go together. Padding would otherwise take most of a CPU's time."""
        lengths = (x >= 0).sum(1).clamp(min=1)
        octaves = lengths.clamp(min=_SHORT).log2().ceil()
        groups = [(octaves == octave).nonzero()[:, 0] for octave in octaves.unique()]
        pooled = [self._mean_state(x[rows, : lengths[rows].max()]) for rows in groups]
        return torch.cat(pooled)[torch.cat(groups).argsort()]

    def _mean_state(self, x: Tensor) -> Tensor:
        present = x >= 0
        outputs = self.body(input_ids=x.clamp(min=0), attention_mask=present.long())
        total: Tensor = (outputs.last_hidden_state * present[..., None]).sum(1)
        return total / present.sum(1, keepdim=True).clamp(min=1)

    def _blank_input(self) -> Tensor:
        if self.pixels is None:
            return torch.zeros(1, 2, dtype=torch.int64)
        return torch.zeros(1, 3, *self.pixels.size[::-1])
