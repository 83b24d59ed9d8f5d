"""Chooses the weights that the KL term pairs with a dropout that is learned in place."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import nn

from study.dropout.places import Place
from study.dropout.weights import weight_name

_INPUTS_FIRST = ("Conv1D", "Embedding", "ConvTranspose")
"""Parts of the class names of layers whose weight has its inputs along the first axis."""


class Pairing(NamedTuple):
    """The weights that a dropout acts on, and how many units it can drop."""

    weights: list[tuple[nn.Module, str]]
    """Each weight as its module and its name there, since the parameter may be replaced."""
    features: int


def pair(place: Place, model: nn.Module, calls: Sequence[nn.Module]) -> Pairing:
    """Pair a dropout with a layer of the smallest block around it that has any.

    That is the next layer to run, or else the block's last. Dropping a layer's inputs drops columns
    of its weight, and dropping its outputs drops rows.
    """
    if isinstance(place.holder, nn.RNNBase):
        return _pair_recurrent(place.holder)
    order = list(dict.fromkeys([*calls, *model.modules()]))
    path = place.name.split(".")
    for depth in reversed(range(len(path))):
        block = set(model.get_submodule(".".join(path[:depth])).modules())
        if layers := [module for module in order if module in block and weight_name(module)]:
            return _pair_in_block(place, layers, order)
    return Pairing([], 1)


def _pair_recurrent(rnn: nn.RNNBase) -> Pairing:
    """Pair the dropout between an RNN's levels with the input weights of all but the first."""
    names = [name for name, _ in rnn.named_parameters() if name.startswith("weight_ih_l")]
    directions = 2 if rnn.bidirectional else 1
    later = names[directions:]
    features = getattr(rnn, later[0]).shape[1] * (rnn.num_layers - 1)
    return Pairing([(rnn, name) for name in later], features)


def _pair_in_block(place: Place, layers: list[nn.Module], order: list[nn.Module]) -> Pairing:
    """Pair a dropout with one of a block's layers, given the order in which all modules run."""
    # Nothing shows when a reader uses its rate. In attention, that is just before the last layer.
    reader_has_layers = place.reader is not None and any(map(weight_name, place.reader.modules()))
    if reader_has_layers and not place.is_training_only:
        later = []
    else:
        later = [layer for layer in layers if order.index(layer) > order.index(place.holder)]
    drops_inputs = bool(later)
    layer = later[0] if drops_inputs else layers[-1]
    if not drops_inputs and isinstance(layer, nn.Embedding):
        # Of several embeddings that are summed, the largest is that of the words.
        embeddings = (each for each in layers if isinstance(each, nn.Embedding))
        layer = max(embeddings, key=lambda embedding: embedding.num_embeddings)

    name = str(weight_name(layer))
    weight = getattr(layer, name)
    is_stochastic_depth = place.form is not None and place.form[0] in (0, 1)
    if is_stochastic_depth:  # It drops a whole branch, as one unit.
        return Pairing([(layer, name)], 1)
    has_inputs_first = any(kind in type(layer).__name__ for kind in _INPUTS_FIRST)
    input_axis, output_axis = (0, 1) if has_inputs_first else (1, 0)
    return Pairing([(layer, name)], weight.shape[input_axis if drops_inputs else output_axis])
