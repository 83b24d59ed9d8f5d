"""Recovers what it can from a damaged study.json, so that the next run can write it anew."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from study.core.records import FORMAT
from study.store.configs import load_config
from study.store.runs import FirstFormat, Manifest

_RECOVERED_FIELDS = ("id", "places", "redone", "data_dir")
_AUTO_SAMPLES = [100, 20, 10]  # What `test.samples=auto` could mean in the first release.


def salvaged_manifest(folder: Path) -> Manifest:
    """Return a manifest that plans nothing, but has all that the folder's keys depend on."""
    study, remains = load_config(folder).study, _readable_part(folder / "study.json")
    first_format = _readable_part(folder / "records/000001.json").get("format", FORMAT)
    samples = _AUTO_SAMPLES if study.test.samples == "auto" else [study.test.samples]
    began_in = {"format": first_format, "test_samples": samples if first_format == 1 else []}
    fields: dict[str, Any] = {
        "name": study.name,
        "config": {},
        "datasets": {},
        "arms": [],
        "redone": {},
        "data_dir": None,
        "began_in": FirstFormat.model_validate(began_in | remains.get("began_in", {})),
    }
    fields |= {key: value for key, value in remains.items() if key in _RECOVERED_FIELDS}
    return Manifest.model_construct(**fields)


def _readable_part(path: Path) -> dict[str, Any]:
    """Return as much of a JSON file as comes before its damage."""
    with suppress(OSError, ValueError, TypeError):
        return dict(from_json(path.read_bytes().rstrip(b"\0"), allow_partial=True))
    return {}
