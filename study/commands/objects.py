"""Turns the arguments of `run_study` into settings that a study file could hold."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from study.commands.preparation import open_folder
from study.config.loading import Override, Source, table_study
from study.config.parsing import parse_override
from study.from_python.settings import ObjectStore
from study.store.configs import load_config


@contextmanager
def objects_stored(
    config: Source, overrides: Sequence[str] | Mapping[str, Any], out: str | Path | None
) -> Iterator[tuple[Source, list[Override]]]:
    """Write any Python objects to the study folder, and yield settings that name the files.

    A study can be checked only once those files exist. If it is then refused, they are removed.
    """
    as_text: list[str] = []
    as_dict: dict[str, Any] = {}
    if isinstance(overrides, Mapping):
        as_dict = dict(overrides)
    elif isinstance(overrides, str):
        as_text = [overrides]
    else:
        as_text = list(overrides)

    def find_folder() -> Path:
        """Return the study folder. Only the study's name decides it, so no object is read."""
        pairs = [parse_override(each) for each in as_text if isinstance(each, str)]
        pairs += as_dict.items()
        source = {"name": config.get("name", "study")} if isinstance(config, Mapping) else config
        study = load_config(source, [pair for pair in pairs if pair[0] == "name"]).study
        return open_folder(study, source, out).path

    store = ObjectStore(find_folder)
    try:
        yield _plain_settings(store, config, [*as_text, *store.overrides(as_dict).items()])
    except BaseException:
        store.remove_unused()
        raise


def _plain_settings(
    store: ObjectStore, config: Source, overrides: list[Override]
) -> tuple[Source, list[Override]]:
    if not isinstance(config, Mapping):
        return config, overrides
    plain = store.config(config)
    if "table" in config and "text" not in config:  # It means what `--table` does.
        if "models" in plain and "methods" not in plain:  # So that `as-is` joins the methods.
            overrides = [("models", plain.pop("models")), *overrides]
        plain = table_study() | plain
    return plain, overrides
