"""Monte Carlo prediction: dropout on, everything else in evaluation mode."""

import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn

from study.dropout.calling import call, stacked, tensors
from study.dropout.copying import copy_data
from study.dropout.intercepting import DropoutCall, InterceptDropout, Location
from study.dropout.kinds import has_own_code, is_dropout_module
from study.dropout.modes import evaluating, forcing, in_training_mode
from study.dropout.places import Place, find_places
from study.dropout.prefix import passes_sharing_prefix
from study.dropout.probing import (
    FunctionalDropout,
    intercepting,
    observe_functional_dropout,
    pass_without_dropout,
)
from study.dropout.sites import Site
from study.dropout.vectorising import first_samples

_LAYERS_WITH_DROPOUT = nn.MultiheadAttention, nn.RNNBase, nn.TransformerEncoderLayer
"""The layers of torch in which training mode turns on dropout and nothing else."""


def mc_predict(model: nn.Module, x: Any, samples: int) -> Any:
    """Run a model several times with dropout on, and return all of its outputs.

    This is Monte Carlo dropout. All of the model's dropout is sampled with Bernoulli masks, whether
    it is learned or not. Everything else, such as batch normalisation, stays in evaluation mode. No
    gradients are recorded, and the model and the input are left as they were found.

    A small model's samples are drawn in one pass. In a large model, the part before the first
    dropout is not run again for each sample.

    Args:
        model: Any PyTorch module with dropout. It need not be converted.
        x: An input of the model: a tensor, a tuple of arguments or a dict of keywords.
        samples: The number of samples.

    Returns:
        An object with the structure of one output. Each tensor in it gains a first axis of length
        `samples`, so an output of shape (batch, classes) becomes (samples, batch, classes). Any
        other value but None becomes a list with an entry for each sample.

    Raises:
        ValueError: If the samples differ in shape, or if the model's dropout cannot be turned on
            without other effects of training mode.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from study import mc_predict
        >>> model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.2), nn.Linear(16, 3))
        >>> logits = mc_predict(model, torch.randn(5, 8), samples=20)
        >>> logits.shape
        torch.Size([20, 5, 3])
        >>> logits.softmax(-1).mean(0).shape  # The predictive probabilities.
        torch.Size([5, 3])
    """
    if samples < 1:
        raise ValueError(f"samples must be at least 1, not {samples}.")

    def run() -> Any:
        # A model may change its input in place, and may write each output into the same memory.
        return copy_data(call(model, copy_data(x)))

    switched_on = {module for module in model.modules() if _only_drops_in_training(module)}
    replay: AbstractContextManager[None] = nullcontext()
    if any(map(has_own_code, model.modules())):
        functional = observe_functional_dropout(model, x)
        switched_on |= _needing_training_mode(model, x, functional)
        if functional.rates:
            replay = _replaying(functional.rates)
    with (
        torch.no_grad(),
        evaluating(model),
        forcing(model, "bernoulli"),
        in_training_mode(model, switched_on),
        replay,
    ):
        found = first_samples(model, run, samples)
        found += passes_sharing_prefix(model, run, samples - len(found))
        outputs = stacked(found)
    drawn = tensors(outputs)
    if samples > 1 and drawn and all((tensor == tensor[0]).all() for tensor in drawn):
        warnings.warn(
            "All samples are equal. The model has no dropout, or its rates are too small to drop "
            "anything.",
            stacklevel=2,
        )
    return outputs


def switch_own_dropout(model: nn.Module, sampling: bool, training: bool = False) -> None:
    """Turn an unconverted network's dropout on or off. Normalisation follows `training`."""
    for module in model.modules():
        is_normalisation = hasattr(module, "track_running_stats")
        module.training = training if is_normalisation else sampling


def _only_drops_in_training(module: nn.Module) -> bool:
    """Return whether training mode turns on the module's dropout and nothing else."""
    if isinstance(module, torch.jit.ScriptModule):  # Its calls cannot be observed.
        return "Norm" not in module.original_name
    return is_dropout_module(module) or isinstance(module, _LAYERS_WITH_DROPOUT)


def _needing_training_mode(
    model: nn.Module, x: Any, functional: FunctionalDropout
) -> set[nn.Module]:
    """Return the modules with code of their own whose dropout runs only in training mode."""
    places = [place for place in find_places(model, functional.usage)[0] if place.rate > 0]
    places += [module.place for module in model.modules() if isinstance(module, Site)]
    gated = {location.module for location in functional.training_only}
    gated |= {place.reader for place in places if place.reader and place.is_training_only}
    if gated:
        _refuse_other_effects(model, x, gated, functional.plain_output)
    readers = {place.reader for place in places if place.reader and _may_be_hidden(place)}
    return gated | (readers - functional.callers)


def _may_be_hidden(place: Place) -> bool:
    """Return whether the rate may be used unobserved, by handmade masks or a foreign kernel."""
    return place.form is None or "Attention" in type(place.reader).__name__


def _refuse_other_effects(model: nn.Module, x: Any, gated: set[nn.Module], plain: Any) -> None:
    """Raise an error if training mode in these modules changes the output without any dropout."""
    found = tensors(pass_without_dropout(model, x, gated).output)
    try:
        torch.testing.assert_close(found, tensors(plain), rtol=1e-3, atol=1e-5, equal_nan=True)
    except AssertionError:
        names = [name or "the model" for name, module in model.named_modules() if module in gated]
        raise ValueError(
            f"The dropout of {', '.join(names)} runs only in training mode, which changes the "
            "output in other ways too, so it cannot be sampled alone. Move it out of "
            "`if self.training:`, as an nn.Dropout or as F.dropout(x, p, self.training)."
        ) from None


def _replaying(rates: Mapping[Location, list[Any]]) -> AbstractContextManager[None]:
    """Return a context in which the calls at these locations drop as they do in training mode."""

    def replay(each: DropoutCall) -> Any:
        if each.location not in rates:
            return each.run()
        # Attention is given a rate of 0 in evaluation mode, where F.dropout is given a flag.
        return each.run_at(each.rate if each.rate > 0 else rates[each.location][0])

    return intercepting(InterceptDropout(replay))
