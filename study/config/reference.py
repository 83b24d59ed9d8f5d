"""The tables of docs/config.md, made from the schema: `python -m study.config.reference`."""

from datamodules.core.sources import SOURCES, Section
from study.config.keys import Flat, as_typed, fields, flatten
from study.config.loading import load_study
from study.config.schema import Study


def reference() -> str:
    """Return the Markdown tables of all config keys, with their defaults and meanings."""
    defaults = flatten(load_study({}))
    del defaults["name"]  # It follows the study's file.
    tables = [_table("Key", Study, defaults)]
    for marker, source in SOURCES.items():
        title = f"Key of a `{marker}` under `data`"
        tables.append(_table(title, source, dict(source.model_construct())))
    return "\n".join(tables)


def _table(title: str, section: type[Section], defaults: Flat) -> str:
    lines = [f"| {title} | Default | Meaning |", "| :-- | :-- | :-- |"]
    for key, field in fields(section):
        default = f"`{as_typed(defaults[key])}`" if key in defaults else ""
        meaning = " ".join(str(field.description).split())
        lines.append(f"| `{key}` | {default} | {meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
