"""`convert`, which puts learned dropout into any network, and the steps that it takes."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, get_args

import torch
from torch import nn

from study.dropout.calling import call
from study.dropout.copying import copy_data, copy_model
from study.dropout.kl import centre_prior
from study.dropout.layers import ConcreteDropout, Granularity, Wrapper, dropout_layers, leaders
from study.dropout.modes import evaluating, forcing, in_training_mode
from study.dropout.pairing import pair
from study.dropout.patterns import Patterns, listed, selected, tie_rates
from study.dropout.places import NOT_FOLLOWED, RATE_IN_CODE, Place, find_places
from study.dropout.probing import nesting_levels, observe_functional_dropout, undoing_updates
from study.dropout.resizing import allow_resizing
from study.dropout.routing import route_dropout_calls, settle_routes
from study.dropout.saving import (
    adopt_peft_models,
    load_saved_rates,
    load_saved_ties,
    save_rates_with,
    saved_arguments,
)
from study.dropout.sites import Site
from study.dropout.state_keys import allow_missing_rate, hide_child, ignore_stored_rate
from study.dropout.tracing import inferred_calls, observed_calls
from study.dropout.usage import symbolic_usage
from study.dropout.wrapping import Choice, Where, choose_wrappers


class Start(NamedTuple):
    """The starting rate and the temperature of the dropout that is learned in place."""

    p: float | None = None
    """The starting rate, or None for each dropout's own."""
    temperature: float = 0.1


def convert(
    model: nn.Module,
    p: float | Mapping[str, float] | None = None,
    *,
    include: Patterns | None = None,
    exclude: Patterns | None = None,
    where: Where | None = None,
    temperature: float = 0.1,
    per: Granularity | None = None,
    example: Any = None,
    tie: Patterns | bool | None = None,
    pretrained: bool | None = None,
) -> nn.Module:
    """Return a copy of a model whose dropout rates can be learned.

    In evaluation mode the copy gives the same output as the model. Its `state_dict` has the
    original keys, and one logit for each rate. Whatever cannot be converted is named in a warning.
    Learn the rates with `RateOptimizer`, `LearnRates` or `LearnRatesCallback`.

    If `save_pretrained` stored the model with its rates, then `include`, `exclude`, `where`, `per`
    and `tie` default to what they were at that time.

    Args:
        model: Any PyTorch module. It is left unchanged.
        p: The starting rate, or a dict of rates as `dropout_rates` gives it. By default the rates
            start where `save_pretrained` stored them. Failing that, new dropout starts at 0.1, and
            dropout that is learned in place starts at its own rate.
        include: Shell-style patterns for the names of the layers to convert, or of their parents.
            By default all layers are converted.
        exclude: Patterns for layers to leave as they are, along with the dropout before them.
        where: Where the rates go. "all", the default, puts one on the input of each Linear and
            convolution layer, and removes the dropout that was there. "dropout" does that only for
            the layers that follow a dropout module. "in-place" adds no dropout, and learns the rate
            of each one that the model already has.
        temperature: The temperature of the relaxed masks.
        per: Whether a convolution loses each "channel" as a whole, the default, or each "element"
            by itself. A first convolution on at most four channels is taken to read an image, and
            always loses elements.
        example: An input of the model: a tensor, a tuple of arguments or a dict of keywords. With
            it, `convert` runs the model to see which layers are called and in which order, instead
            of inferring that. With "in-place", calls of `F.dropout` are then learned too.
        tie: Patterns, each for a group of layers that share one rate. True ties the matching layers
            of numbered blocks, such as those of a transformer.
        pretrained: Whether the prior is centred on the present weights instead of on 0. By default
            it is for a model that transformers' `from_pretrained` has loaded.

    Returns:
        The converted copy.

    Raises:
        ValueError: If the model has nothing to convert, or if a pattern or a name in `p` matches no
            layer.

    Example:
        >>> from torch import nn
        >>> from study import convert, dropout_rates
        >>> network = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, 2))
        >>> list(dropout_rates(convert(network)))  # A rate on the input of each Linear layer.
        ['0', '3']
        >>> model = convert(network, where="in-place")  # The network's own dropout.
        >>> {name: round(rate, 2) for name, rate in dropout_rates(model).items()}
        {'2': 0.3}
    """
    arguments = _with_defaults(model, include=include, exclude=exclude, where=where, per=per)
    choice = Choice(**arguments)
    start = Start(None if isinstance(p, Mapping) else p, temperature)
    wrap = partial(ConcreteDropout, p=0.1 if start.p is None else start.p, temperature=temperature)
    already_converted = dropout_layers(model).keys()
    converted = copy_model(model)
    adopt_peft_models(converted)
    if choice.where == "in-place" and example is not None:
        route_dropout_calls(converted, example)
    converted, skipped = rewire(converted, wrap, choice, example, start)
    settle_routes(converted)

    if p is None:
        load_saved_rates(converted, keep=already_converted)
    if tie is None:
        load_saved_ties(converted)
    else:
        tie_rates(converted, tie)
    if isinstance(p, Mapping):
        _set_rates(converted, p)

    save_rates_with(converted, arguments)
    allow_resizing(converted)
    for name, layer in dropout_layers(converted).items():
        if isinstance(layer, Wrapper) and name not in already_converted:
            layer.keeps_keys = True
            hide_child(layer, "layer")
    if pretrained is None:
        pretrained = any(vars(module).get("name_or_path") for module in model.modules())
    if pretrained:
        centre_prior(converted)
    if skipped:
        warnings.warn(f"convert skipped {'; '.join(skipped)}.", stacklevel=2)
    return converted


def _with_defaults(model: nn.Module, **given: Any) -> dict[str, Any]:
    """Fill in the arguments that are None: as the model was saved, or else by default."""
    arguments: dict[str, Any] = {"include": (), "exclude": (), "where": "all", "per": "channel"}
    saved = saved_arguments(model)
    if given["where"] not in (None, saved.get("where")):
        saved = {}  # Patterns that were saved for another `where` name other layers.
    for source in (saved, given):
        arguments |= {name: value for name, value in source.items() if value is not None}
    for name in ("include", "exclude"):
        arguments[name] = list(listed(arguments[name]))
    return arguments


def _set_rates(model: nn.Module, rates: Mapping[str, float]) -> None:
    """Set rates by the names that `dropout_rates` gives them."""
    layers = leaders(dropout_layers(model))
    for name, rate in rates.items():
        if name not in layers:  # It may come from a model that was compiled, or wrapped in DDP.
            name = name.replace("_orig_mod.", "").removeprefix("module.")
        if name not in layers:
            raise ValueError(
                f"The converted model has no rate named '{name}'. Give convert the same where, tie "
                f"and example as when the rates were learned. Its rates begin: "
                f"{', '.join(list(layers)[:10])}."
            )
        if not 0 <= rate < 1:
            raise ValueError(f"The rate of '{name}' must be at least 0 and below 1, not {rate}.")
        layers[name].set_rate(float(rate))


def rewire(
    model: nn.Module,
    wrap: Callable[..., Wrapper],
    choice: Choice,
    example: Any = None,
    start: Start = Start(),  # noqa: B008 - immutable
    keep_plain_dropout: bool = False,
) -> tuple[nn.Module, list[str]]:
    """Convert the model itself, without copying it. Both `convert` and a study call this.

    Args:
        model: The network to change.
        wrap: `wrap(layer, per=...)` returns the wrapper for a layer.
        choice: Where the rates go.
        example: An input of the model, or None if its calls are to be inferred.
        start: How the rates that are learned in place start.
        keep_plain_dropout: Whether the network's own dropout stays as it is beside the wrappers.

    Returns:
        The model, or its wrapper if it is a single layer, and a note on each part that was skipped.
    """
    if choice.where not in get_args(Where):
        raise ValueError(f"where must be 'all', 'dropout' or 'in-place', not {choice.where!r}.")
    if example is None:
        calls, usage = inferred_calls(model), symbolic_usage(model)
    else:
        calls = observed_calls(model, example)
        usage = observe_functional_dropout(model, example).usage
    places, obstacles = find_places(model, usage)
    changes: dict[nn.Module, nn.Module] = {}
    skipped = [f"{name} ({why})" for name, why in obstacles.items()]
    if choice.where == "in-place":
        places = _chosen(places, choice, obstacles)
    else:
        wrapping = choose_wrappers(model, wrap, choice, calls, example is not None)
        changes.update(wrapping.wrappers)
        leftovers = set() if keep_plain_dropout else wrapping.leftovers
        if not leftovers:  # Nothing is to be learned in place, so its obstacles do not matter.
            skipped = []
        skipped = wrapping.skipped + skipped
        places = [place for place in places if place.holder in leftovers and place.rate]
        if not keep_plain_dropout:
            changes |= _switch_off(wrapping.replaced)
    sites = []
    for place in places:
        site = Site(place, pair(place, model, calls), model, *start)
        sites.append(site)
        # Which numbers are rates depends on the example, so a checkpoint may lack some.
        if choice.where != "in-place" or place.form is None:
            allow_missing_rate(site)
    for site in sites:
        changes |= site.install()
    _disable_fused_paths(model)
    model = replaced(model, changes)
    if sites and example is not None:
        skipped += _remove_idle(model, sites, example)
    tie_rates(model, choice.tie)
    return model, skipped


def _chosen(places: Sequence[Place], choice: Choice, obstacles: Mapping[str, str]) -> list[Place]:
    """Return the places that the patterns select, or raise an error if there are none."""
    names = {place: [place.name] for place in places}
    wanted = selected(names, choice.include, choice.exclude) if places else set()
    if not wanted:
        reasons = "".join(f" Not {name}: {why}." for name, why in obstacles.items())
        if {RATE_IN_CODE, NOT_FOLLOWED} & set(obstacles.values()):
            reasons += " With example=, convert learns such calls."
        raise ValueError(
            f"The model has no dropout to learn in place.{reasons} With 'all' for where, its "
            "Linear and convolution layers get some."
        )
    return [place for place in places if place in wanted]


def _remove_idle(model: nn.Module, sites: Sequence[Site], example: Any) -> list[str]:
    """Remove the sites that the model does not use on the example, and return a note on each.

    Each module that passes a rate on also runs in training mode while its parents do not, since
    those may skip it there, as under LayerDrop.
    """
    readers = list(
        dict.fromkeys(site.place.reader for site in sites if site.place.reader is not None)
    )
    with torch.no_grad(), torch.random.fork_rng([]), evaluating(model), forcing(model, "bernoulli"):
        call(model, copy_data(example))
        for level in nesting_levels(readers):
            if not all(site.has_run for site in sites):
                with in_training_mode(model, level), undoing_updates(level):
                    call(model, copy_data(example))
    idle = [site for site in sites if not site.has_run]
    changes: dict[nn.Module, nn.Module] = {}
    for site in idle:
        changes |= site.remove(site.own_rate)
    replaced(model, changes)
    if not dropout_layers(model):
        raise ValueError("The model has no dropout to learn in place: it calls none of its own.")
    return [f"{site.place.name} (the model never calls it)" for site in idle]


def _switch_off(dropouts: set[nn.Module]) -> dict[nn.Module, nn.Module]:
    """Turn off the dropout of these modules, and return the replacements that this needs."""
    changes: dict[nn.Module, nn.Module] = {}
    for module in dropouts:
        if isinstance(module, nn.MultiheadAttention | nn.RNNBase):
            module.dropout = 0.0
        else:
            changes[module] = identity = nn.Identity().train(module.training)
            vars(identity)["p"] = 0.0  # Some parents read the rate and apply it themselves.
            vars(identity)["replaced_dropout"] = module  # For `to_plain_dropout`.
            ignore_stored_rate(identity)
    return changes


def _disable_fused_paths(model: nn.Module) -> None:
    """Keep torch's Transformer from reading weights past their wrappers in evaluation mode."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        elif isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False


def replaced(model: nn.Module, changes: Mapping[nn.Module, nn.Module]) -> nn.Module:
    """Swap modules throughout the model, and return the model or its own replacement."""
    modules = dict(model.named_modules(remove_duplicate=False))
    for path, module in modules.items():
        if path and module in changes:
            parent, _, name = path.rpartition(".")
            modules[parent].register_module(name, changes[module])
    return changes.get(model, model)
