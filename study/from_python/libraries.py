"""Tells installed code, which a stored script imports, from the user's, which it must copy."""

import sys
from types import ModuleType
from typing import Any

from datamodules.core.code_origins import origin_of


def is_installed(module: ModuleType) -> bool:
    """Return whether a new process can import the module, wherever that process starts."""
    if module.__name__ == "__main__":
        return False
    members = vars(module)
    place = members.get("__file__") or next(iter(members.get("__path__", ())), None)
    if place:
        return origin_of(place) != "user"
    package = module.__name__.partition(".")[0]
    if package != module.__name__ and package in sys.modules:
        return is_installed(sys.modules[package])
    return package in sys.stdlib_module_names


def import_path(value: Any, name: object) -> tuple[str, str] | None:
    """Return the module and name under which this value can be imported, or None.

    The outermost package that has it is preferred, since inner modules move between versions.
    """
    home = getattr(value, "__module__", None) or type(value).__module__
    if not (isinstance(home, str) and isinstance(name, str)):
        return None
    parts = home.split(".")
    for depth in range(1, len(parts) + 1):
        module_name = ".".join(parts[:depth])
        module = sys.modules.get(module_name)
        if module and getattr(module, name, None) is value and is_installed(module):
            return module_name, name
    return None
