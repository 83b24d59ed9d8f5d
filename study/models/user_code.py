"""Builds a user's own network, and holds a user's own dropout layers.

A user names a function or a class with `--model FILE.py:NAME`. It is called with:

- `in_features`: the features of a row, the channels of an image, or the size of a vocabulary;
- `out_features`: the number of classes, or for a regression a mean and usually a log variance;
- `input_shape`, if it has such an argument: the shape of one input, without the batch axis.

Each call must return a new `nn.Module`, from inputs (rows, ...) to (rows, out_features), or to
(rows, classes, height, width) for a segmentation. The study converts it, and so adds the dropout.
`study.engines.lightning.own_module` describes a LightningModule that brings its own step.

Example:
    The file `net.py`, for `--model net.py:build`::

        def build(in_features, out_features):
            return nn.Sequential(nn.Linear(in_features, 64), nn.ReLU(), nn.Linear(64, out_features))
"""

import inspect
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.core.descriptions import Input
from datamodules.core.user_code import Code
from study.core.specs import NetworkSpec
from study.dropout.conversion import Start, rewire
from study.dropout.layers import FixedDropout, Granularity, Layer, Wrapper
from study.dropout.wrapping import Choice

INPUT_SHAPE = "input_shape"
_OUTPUTS = re.compile("^(n_|num_)?out|classes")


def example_batch(example: Input, rows: int = 2) -> Tensor:
    """Return a batch of made-up inputs, on which `convert` can watch the network run."""
    shape = (rows, *example.shape)
    if example.integer:
        return torch.zeros(shape, dtype=torch.int64)
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def user_network(code: Code, spec: NetworkSpec, example: Input) -> nn.Module:
    """Call the user's function or class with the sizes that it asks for."""
    build = code.load()
    shape = {INPUT_SHAPE: tuple(example.shape)} if asks_for_input_shape(code) else {}
    inputs = len(spec.info.classes) if spec.info.task == "language" else example.shape[0]

    def built(outputs: int) -> Any:
        return build(inputs, outputs, **shape) if _takes_sizes(build) else build(**shape)

    with torch.random.fork_rng([]):  # A LightningModule's own loss would not expect a variance.
        alone = spec.outputs > 1 and not spec.info.classes and has_own_step(built(spec.outputs))
    network = built(1 if alone else spec.outputs)
    if not isinstance(network, nn.Module):
        raise TypeError(f"it should return an nn.Module, not {type(network).__name__}")
    # A rate is named after its layer, so that needs a name.
    return nn.Sequential(network) if isinstance(network, Layer) else network


def converted(
    network: nn.Module, spec: NetworkSpec, example: Input, dropout: Callable[..., Wrapper]
) -> tuple[nn.Module, list[str]]:
    """Give a network the study's dropout. Return it, and the reasons why layers were skipped.

    Under the method `as-is` it gets wrappers at a rate of 0, or its own rates in place, and so the
    same weight penalty as under the other methods.
    """
    choice = Choice(**dict(spec.settings.convert), per=spec.settings.model.masks)
    as_is = spec.code.as_is
    if choice.where == "in-place" and spec.code.method:
        raise ValueError("a method of your own wraps layers, so it needs convert.where=all")
    if as_is or spec.code.method:
        choice = choice._replace(tie=())
    return rewire(network, dropout, choice, example_batch(example), start_of(spec), as_is)


def start_of(spec: NetworkSpec) -> Start:
    """Return the options of rates that are converted in place. Their values are set later."""
    return Start(None, spec.settings.temperature)


def has_own_step(network: object) -> bool:
    """Return whether this is a LightningModule, without importing Lightning to ask."""
    return hasattr(network, "training_step") and hasattr(network, "configure_optimizers")


def asks_for_input_shape(code: Code) -> bool:
    """Return whether the code takes `input_shape` after the two sizes, with no default shape."""
    build = code.load()
    parameter = inspect.signature(build).parameters.get(INPUT_SHAPE)
    if parameter is None or parameter in _first_two(build):
        return False
    if parameter.default is None:
        return code.offers_input_shape
    return parameter.default is parameter.empty


def _first_two(build: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = inspect.signature(build).parameters.values()
    return [p for p in parameters if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)][:2]


def _takes_sizes(build: Callable[..., Any]) -> bool:
    """Return whether the first two arguments are the sizes, and not others such as `lr`."""
    first = _first_two(build)
    if any(p.default is p.empty and p.kind is not p.VAR_POSITIONAL for p in first):
        return True
    if has_own_step(getattr(build, "func", build)):  # It may be a `functools.partial`.
        return len(first) == 2 and bool(_OUTPUTS.search(first[1].name))
    return len(first) == 2 or any(p.kind is p.VAR_POSITIONAL for p in first)


class UserDropout(FixedDropout):
    """The holder of a user's dropout layer, which `study.methods.own` describes.

    Args:
        method: The user's class, which is called as `method(layer, p)`.
        p: The rate to give it.
        layer: The Linear or convolution to wrap.
        per: Whether a convolution's units are whole channels or single elements.
        number: How many such layers were made for the network before this one.
    """

    def __init__(
        self, method: Callable[..., Any], p: float, layer: Layer, per: Granularity, number: int
    ) -> None:
        super().__init__(layer, p, per=per)
        self.number = number
        self.own = method(layer, p)  # Saved models' tensors go by this name.
        if not isinstance(self.own, nn.Module):
            raise TypeError(f"it should be an nn.Module, not {type(self.own).__name__}")

    @property
    def rate(self) -> float:
        return torch.as_tensor(getattr(self.own, "p", super().rate), dtype=torch.float64).item()

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        sampling = self.masks != "off"
        self.own.train(sampling)
        predicting = sampling and not self.training
        call = getattr(self.own, "predict", self.own) if predicting else self.own
        output: Tensor = call(x, *args, **kwargs)
        return output

    def penalty(self, length_scale: float) -> Tensor:
        """Return the layer's own penalty, or else that of `fixed` without its constant entropy."""
        if hasattr(self.own, "penalty"):
            return torch.as_tensor(self.own.penalty(length_scale)).sum()
        return length_scale**2 / (2 * (1 - self.p)) * self.layer.weight.square().sum()
