"""The tables of docs/config.md, made from the schema: `python -m study.config.reference`."""

from collections.abc import Sequence

from pydantic.fields import FieldInfo

from datamodules.core.sources import SOURCES
from study.config.keys import as_typed, fields, flatten
from study.config.loading import load_study
from study.config.schema import Study


def reference() -> str:
    defaults = flatten(load_study({}))
    tables = [
        _table(
            "Key",
            [(k, None if k == "name" else as_typed(defaults[k]), f) for k, f in fields(Study)],
        )
    ]
    for marker, source in SOURCES.items():
        rows = [
            (k, None if f.is_required() else as_typed(f.get_default(call_default_factory=True)), f)
            for k, f in fields(source)
        ]
        tables.append(_table(f"Key of a `{marker}` under `data`", rows))
    return "\n".join(tables)


def _table(title: str, rows: Sequence[tuple[str, str | None, FieldInfo]]) -> str:
    lines = [f"| {title} | Default | Meaning |", "| :-- | :-- | :-- |"]
    for key, default, field in rows:
        lines.append(f"| `{key}` | {f'`{default}`' if default else ''} | {field.description} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
