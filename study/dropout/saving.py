"""Keeps learned rates in what `save_pretrained` writes, for Hugging Face models and PEFT adapters.

`from_pretrained` builds the plain architecture, which has no place for the logits. So the rates
also go into the config, where `convert` finds them. Neither library is imported here.
"""

import json
import warnings
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from study.dropout.base import Dropout
from study.dropout.layers import Wrapper, dropout_layers, without_idle
from study.dropout.patterns import tie_layers

_LOCATION_ARGUMENTS = "subfolder", "revision", "cache_dir", "local_files_only", "token"
"""The arguments of PEFT's `load_adapter` that say where an adapter's files are."""
KEY = "learned_dropout"
"""The entry of a config that holds the rates, their ties and the arguments of `convert`.

An adapter's config discards unknown entries, so there it stands inside the dict `auto_mapping`.
"""


def save_rates_with(model: nn.Module, arguments: Mapping[str, Any]) -> None:
    """Make `save_pretrained` store the rates, for the model and each part that has the method.

    Args:
        model: A converted model.
        arguments: The arguments of `convert` that say where the rates are.
    """
    for module in model.modules():
        if _can_be_saved(module):
            own = dict(arguments)
            if module is model:
                own["class"] = _class_name(model)
            else:  # The patterns name layers by their path from the whole model.
                own |= {"class": None, "include": [], "exclude": []}
            vars(module)["save_pretrained"] = _SaveWithRates(module, own)
            if _is_peft_model(module):
                vars(module)["load_adapter"] = _LoadAdapterWithRates(module)


def adopt_peft_models(model: nn.Module) -> list[Tensor]:
    """Repair what `get_peft_model` did to a model that was converted before.

    PEFT has frozen the rates along with all other parameters, and would save its adapter without
    them.

    Returns:
        The logits that were frozen and can now learn again.
    """
    unfrozen: list[Tensor] = []
    for module in model.modules():
        if not _is_peft_model(module) or "save_pretrained" in vars(module):
            continue
        layers = dropout_layers(module).values()
        logits = [layer.logit for layer in layers if isinstance(layer.logit, nn.Parameter)]
        unfrozen += [logit.requires_grad_() for logit in logits if not logit.requires_grad]
        has_wrappers = any(isinstance(layer, Wrapper) for layer in layers)
        arguments: dict[str, Any] = {"where": "all" if has_wrappers else "in-place"}
        for part in module.modules():
            if isinstance(save := vars(part).get("save_pretrained"), _SaveWithRates):
                arguments = save.arguments
        if logits:
            save_rates_with(module, arguments | {"include": [], "exclude": []})
    return unfrozen


def freeze_saved_rates(model: nn.Module) -> None:
    """Write the rates into the configs for good, before the layers that hold them are removed."""
    for module in reversed(list(model.modules())):  # A shared config keeps the outermost's rates.
        save = vars(module).get("save_pretrained")
        if isinstance(save, _SaveWithRates):
            save.update_configs()
            vars(module).pop("load_adapter", None)
            if not _is_peft_model(module):  # PEFT would overwrite `auto_mapping`.
                del vars(module)["save_pretrained"]


def saved_arguments(model: nn.Module) -> dict[str, Any]:
    """Return the arguments of `convert` that were saved with the model, if any were."""
    entries = list(_saved_entries(model))
    if not entries:
        return {}
    module, _, entry = entries[-1]
    arguments = {"where": entry["where"], "per": entry.get("per")}
    if module is model and entry.get("class") == _class_name(model):
        arguments |= {"include": entry["include"], "exclude": entry["exclude"]}
    return arguments


def load_saved_ties(model: nn.Module) -> None:
    """Tie the rates that were tied when the model was saved."""
    for module, adapter, entry in reversed(list(_saved_entries(model))):
        layers = _layers_by_saved_name(module, adapter)
        for group, names in entry.get("ties", {}).items():
            tie_layers(group, [layers[name] for name in names if name in layers])


def load_saved_rates(model: nn.Module, keep: Collection[str]) -> None:
    """Set the rates that the model's configs hold, except those of the layers named in `keep`."""
    kept = {layer for name, layer in dropout_layers(model).items() if name in keep}
    for module, adapter, entry in _saved_entries(model):
        _load(module, adapter, entry, kept)


class _SaveWithRates:
    """A stand-in for a model's `save_pretrained`. Unlike a closure, it is copied with the model."""

    def __init__(self, model: Any, arguments: dict[str, Any]) -> None:
        self.model, self.arguments = model, arguments

    def __call__(self, save_directory: str | Path, *args: Any, **kwargs: Any) -> Any:
        self.update_configs()
        if _is_peft_model(self.model):
            kwargs["state_dict"] = _without_logits(self.model, kwargs.get("state_dict"))
        result = type(self.model).save_pretrained(self.model, save_directory, *args, **kwargs)
        if kwargs.get("is_main_process", True):
            for adapter, config in _adapters(self.model).items():
                file = _adapter_file(save_directory, adapter)
                if file.exists() and KEY in (config.auto_mapping or {}):
                    stored = json.loads(file.read_text())
                    stored["auto_mapping"] = config.auto_mapping | (stored["auto_mapping"] or {})
                    file.write_text(json.dumps(stored, indent=2))
        return result

    def update_configs(self) -> None:
        """Write the current rates into the configs that are in memory."""
        if not dropout_layers(self.model):
            return
        if not _is_peft_model(self.model):
            setattr(self.model.config, KEY, self._entry(None))
        for adapter, config in _adapters(self.model).items():
            config.auto_mapping = (config.auto_mapping or {}) | {KEY: self._entry(adapter)}

    def _entry(self, adapter: str | None) -> dict[str, Any]:
        working = set(without_idle(dropout_layers(self.model)).values())
        layers = _layers_by_saved_name(self.model, adapter)
        rates = {name: layer.rate for name, layer in layers.items() if layer in working}
        ties: dict[str, list[str]] = {}
        for name, layer in layers.items():
            if group := (layer.leader or layer).tied_as:
                ties.setdefault(group, []).append(name)
        return self.arguments | {"rates": rates, "ties": ties}


class _LoadAdapterWithRates:
    """A stand-in for `load_adapter`, by which transformers' Trainer goes back to a checkpoint."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def __call__(self, model_id: str | Path, adapter_name: str, *args: Any, **kwargs: Any) -> Any:
        result = type(self.model).load_adapter(self.model, model_id, adapter_name, *args, **kwargs)
        # PEFT does not read the config again for an adapter that the model has already.
        location = {key: kwargs[key] for key in _LOCATION_ARGUMENTS if key in kwargs}
        config = self.model.peft_config[adapter_name].from_pretrained(str(model_id), **location)
        mapping = config.auto_mapping or {}
        if KEY in mapping:
            # The base model keeps the rates of the adapter that is active.
            is_active = adapter_name in self.model.active_adapters
            kept = () if is_active else _layers_by_saved_name(self.model, None).values()
            _load(self.model, adapter_name, mapping[KEY], kept)
        return result


def _without_logits(model: nn.Module, state: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the state for PEFT to save, without the logits that it would warn of on loading.

    The adapter's config holds their rates. Those in `modules_to_save` stay, since PEFT demands
    every key of such a module.
    """
    logits = {
        f"{path}.logit"
        for path, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, Dropout) and "modules_to_save" not in path.split(".")
    }
    whole = model.state_dict() if state is None else state
    return {key: value for key, value in whole.items() if key not in logits}


def _load(
    model: nn.Module, adapter: str | None, entry: dict[str, Any], kept: Collection[Dropout] = ()
) -> None:
    """Set the rates of one config's entry, and warn of those that the model has no place for."""
    layers = _layers_by_saved_name(model, adapter)
    for name, rate in entry["rates"].items():
        if name in layers and layers[name] not in kept:
            layers[name].set_rate(rate)
    if lost := [name for name in entry["rates"] if name not in layers]:
        warnings.warn(
            f"{len(lost)} of the {len(entry['rates'])} saved rates, such as that of {lost[0]}, "
            f"have no place in this model. They were learned with where={entry['where']!r}. "
            "The rates of calls of F.dropout also need example=.",
            stacklevel=4,
        )


def _saved_entries(module: Any) -> Iterator[tuple[nn.Module, str | None, dict[str, Any]]]:
    """Yield each stored entry with its model and its adapter's name. Later ones take precedence."""
    if not _can_be_saved(module):
        for child in module.children():
            yield from _saved_entries(child)
        return
    if entry := getattr(getattr(module, "config", None), KEY, None):
        yield module, None, entry
    adapters = _adapters(module)
    active = module.active_adapters if _is_peft_model(module) else ()
    for adapter in sorted(adapters, key=lambda name: name in active):
        if entry := (adapters[adapter].auto_mapping or {}).get(KEY):
            yield module, adapter, entry


def _layers_by_saved_name(model: Any, adapter: str | None) -> dict[str, Dropout]:
    """Return the layers of the base model and of one adapter, by names that survive reloading.

    A name stays the same under another head or another adapter name, and after merging.
    """
    base = model.get_base_model() if _is_peft_model(model) else model
    is_headless = getattr(base, "base_model", None) is base
    prefix = [base.base_model_prefix] if is_headless and base.base_model_prefix else []
    adapters = _adapters(model)
    layers = {}
    for name, layer in dropout_layers(base).items():
        parts = name.split(".")
        owners = [part for part in parts if part in adapters]
        survives_merging = adapter is None and "modules_to_save" in parts
        is_of_other_adapter = owners and adapter not in owners and not survives_merging
        if "original_module" in parts or is_of_other_adapter:
            continue
        added_by_peft = "base_layer", "modules_to_save", *owners
        layers[".".join(prefix + [part for part in parts if part not in added_by_peft])] = layer
    return layers


def _class_name(model: Any) -> str:
    """Return the name of the class that sets the layers' paths: for PEFT, the base model's."""
    if _is_peft_model(model):
        return f"{type(model.get_base_model()).__name__} with adapters"
    return type(model).__name__


def _adapter_file(folder: str | Path, adapter: str) -> Path:
    return Path(folder, "" if adapter == "default" else adapter, "adapter_config.json")


def _adapters(model: nn.Module) -> dict[str, Any]:
    """Return the configs of the model's PEFT adapters, by name."""
    return getattr(model, "peft_config", {})


def _is_peft_model(module: nn.Module) -> bool:
    return hasattr(type(module), "get_base_model") and hasattr(module, "peft_config")


def _can_be_saved(module: nn.Module) -> bool:
    """Return whether the module is a model of transformers or of PEFT."""
    is_transformers = hasattr(type(module), "base_model_prefix") and hasattr(module, "config")
    return hasattr(type(module), "save_pretrained") and (is_transformers or _is_peft_model(module))
