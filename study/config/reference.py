"""The table of docs/config.md, made from the schema: `python -m study.config.reference`."""

from study.config.keys import as_typed, fields, flatten
from study.config.loading import load_study
from study.config.schema import Study


def reference() -> str:
    defaults = flatten(load_study({}))
    lines = ["| Key | Default | Meaning |", "| :-- | :-- | :-- |"]
    for key, field in fields(Study):
        default = "" if key == "name" else f"`{as_typed(defaults[key])}`"
        lines.append(f"| `{key}` | {default} | {field.description} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
