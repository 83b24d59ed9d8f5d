"""Recognises the few kinds of users' networks that earlier releases trained wrongly.

Each fault that has since been corrected has a name. The names that apply to a network become part
of its results' keys, so a wrong result in an older study folder is never reused.
"""

import torch
from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from datamodules.core.datamodule import DataModule
from datamodules.core.seeding import Member
from datamodules.core.user_code import reporting_user_errors
from study.core.specs import Setup
from study.dropout.layers import Layer
from study.dropout.modes import evaluating
from study.dropout.sites import Site
from study.models.building import build_network
from study.models.user_code import example_batch, has_own_step

HELDOUT_HOOKS = "hooks on held-out batches"
"""The fault that held-out batches were augmented like training batches, under that rule only."""
_LIGHTNING = ("lightning.pytorch.", "pytorch_lightning.")


def corrections_for(setup: Setup) -> tuple[str, ...]:
    """Return the names of the corrections that change this network's training.

    The network is built for this, because the answer depends on where its conversion puts dropout.
    """
    spec = setup.network
    small = setup.dataset.sample(2)
    small.prepare(spec.loading())
    data = small.datamodule(Member(0), spec.loading())
    with reporting_user_errors(str(spec.code.model)):
        model = build_network(spec, data.input, Member(0))[0].network
        changes_input = _changes_input(model, data)
    applies = {
        "computed weights": _has_rate_beside_computed_weight(model),
        "LayerDrop": _has_layerdrop(model),
        "input changed in place": changes_input,
        HELDOUT_HOOKS: _has_batch_hook(model),
    }
    return tuple(name for name in applies if applies[name])


def _has_rate_beside_computed_weight(model: nn.Module) -> bool:
    """Return whether a rate belongs to a weight that is computed, as under `weight_norm`.

    Earlier releases paired such a rate with another weight, or kept the old dropout beside it.
    """
    sites = [module for module in model.modules() if isinstance(module, Site)]
    paired = [pair for site in sites for pair in site.pairing.weights]
    if any(name not in dict(layer.named_parameters(recurse=False)) for layer, name in paired):
        return True
    layers = [module for module in model.modules() if isinstance(module, Layer)]
    has_removed_dropout = any("replaced_dropout" in vars(module) for module in model.modules())
    return has_removed_dropout and all(is_parametrized(layer, "weight") for layer in layers)


def _has_layerdrop(model: nn.Module) -> bool:
    """Return whether a module that reads a dropout rate also skips layers at random.

    Earlier releases sampled it in training mode, where it skips them.
    """
    readers = (module.place.reader for module in model.modules() if isinstance(module, Site))
    return any(getattr(reader, "layerdrop", 0) for reader in readers)


def _changes_input(model: nn.Module, data: DataModule) -> bool:
    """Return whether the network overwrites its input.

    Earlier releases gave each sample the batch as the previous sample had left it, unless the batch
    was not contiguous and so got copied.
    """
    if not next(data.val_dataloader())[0].is_contiguous():
        return False
    batch = example_batch(data.input)
    with torch.no_grad(), evaluating(model):
        model(batch)
    return not torch.equal(batch, example_batch(data.input))


def _has_batch_hook(model: nn.Module) -> bool:
    """Return whether a LightningModule overrides a hook that can change its batches."""
    if not has_own_step(model):
        return False
    hooks = (
        getattr(model, name, None)
        for name in ("on_before_batch_transfer", "on_after_batch_transfer")
    )
    return any(hook and not hook.__module__.startswith(_LIGHTNING) for hook in hooks)
