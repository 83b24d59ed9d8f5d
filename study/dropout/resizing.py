"""Lets transformers resize a language model whose head has been wrapped."""

from typing import Any

from torch import nn

from study.dropout.layers import Wrapper

RESIZE_METHOD = "resize_token_embeddings"


def allow_resizing(model: nn.Module) -> None:
    """Make `resize_token_embeddings` keep the head's rate, wherever the model has that method."""
    for module in model.modules():
        if hasattr(type(module), RESIZE_METHOD):
            vars(module)[RESIZE_METHOD] = _ResizeAroundWrapper(module)


class _ResizeAroundWrapper:
    """A stand-in for the method, which unwraps the head since transformers needs an `nn.Linear`."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        resize, head = getattr(type(self.model), RESIZE_METHOD), self.model.get_output_embeddings()
        if not isinstance(head, Wrapper):
            return resize(self.model, *args, **kwargs)
        self.model.set_output_embeddings(head.layer)
        try:
            return resize(self.model, *args, **kwargs)
        finally:
            head.layer = self.model.get_output_embeddings()
            self.model.set_output_embeddings(head)
