"""Notices changes to a datamodule's random augmentations, which its examples need not show."""

import os
from pathlib import Path

from datamodules.core.dependencies import Dependency, joint_digest
from datamodules.core.observation import SETTINGS_SUFFIXES, observe
from datamodules.loaders.examples import Examples


def augmentation_digest(examples: Examples, arguments: str) -> str:
    """Return a digest of the settings that the datamodule reads, or "" if none can matter.

    A dataset's digest covers one seeded pass over its examples. That is all there is to know of
    examples that never vary, but an augmentation that is rare may be missing from the pass.
    """
    if not examples.are_augmented():
        return ""
    found = observe(lambda: Examples(examples.code, arguments), [examples.code])
    settings = [dependency for dependency in found if _is_setting(dependency)]
    return joint_digest(settings) if settings else ""


def _is_setting(dependency: Dependency) -> bool:
    """Return whether it is a setting, and not the data or its path, which the examples cover."""
    if dependency.kind == "variable":
        return not Path(os.environ.get(dependency.name, "")).is_absolute()
    return dependency.kind == "file" and dependency.name.endswith(SETTINGS_SUFFIXES)
