"""Converts, on reading, the MLP weights that formats 1 and 2 stored as two flat tensors.

The stack engine of those releases wrote `logits`, with one value for each layer, and `weights`.
That holds each layer's matrix and bias, then any constant noise and degrees of freedom, and last
the embedding's frequencies. Today every MLP is stored as its network's `state_dict`.

No file is rewritten, and no value changes. This file imports torch, so only code that is about to
predict imports it.
"""

from torch import Tensor

from datamodules.core.descriptions import Input
from study.core.model_card import ModelCard
from study.core.specs import NetworkSpec
from study.engines.stack.checkpoints import to_checkpoint
from study.models.mlp import Layout

Tensors = dict[str, Tensor]


def upgrade_model_weights(weights: Tensors, spec: NetworkSpec, card: ModelCard) -> Tensors:
    """Return a model's tensors in today's layout. Those of its first network begin with `0/`."""
    for place, network in enumerate(card.networks):
        if spec.model == "mlp" and f"{place}/logits" in weights:
            layout = Layout.of(spec.with_settings(network.settings), card.input)
            weights = _unflatten(weights, f"{place}/", layout)
    return weights


def upgrade_agent_weights(weights: Tensors, spec: NetworkSpec) -> Tensors:
    """Return an agent's tensors in today's layout. Its model has no card to say what it reads."""
    if "0/logits" not in weights:
        return weights
    inputs = weights["0/seen causes"].shape[1] + weights["0/seen effects"].shape[1]
    return _unflatten(weights, "0/", Layout.of(spec, Input((inputs,), numbers=inputs)))


def _unflatten(weights: Tensors, prefix: str, layout: Layout) -> Tensors:
    """Return the weights with one network's flat tensors replaced by its `state_dict`.

    The stack engine still holds a network in that flat order, so its own conversion serves. The
    tests on stored folders would notice if the order changed.
    """
    weights = dict(weights)
    member = {name: weights.pop(prefix + name) for name in ("weights", "logits")}
    for name, tensor in to_checkpoint(member, layout).items():
        weights[prefix + name] = tensor
    return weights
