"""What a damaged study.json still tells, so that the next run can write it anew."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from study.config.loading import load_study
from study.store.runs import Manifest

_KEPT = ("id", "places", "redone", "data_dir", "format_1_samples")
_AUTO_SAMPLES = [100, 20, 10]  # Of the first release, by the kind of data.


def salvaged_manifest(folder: Path) -> Manifest:
    """It plans nothing."""
    study, first = load_study(folder), _opening(folder / "records/000001.json")
    samples = _AUTO_SAMPLES if study.test.samples == "auto" else [study.test.samples]
    fields: dict[str, Any] = {
        "name": study.name,
        "config": {},
        "datasets": {},
        "arms": [],
        "redone": {},
        "data_dir": None,
        "format_1_samples": samples * (first.get("format") == 1),
    }
    fields |= {key: value for key, value in _opening(folder / "study.json").items() if key in _KEPT}
    return Manifest.model_construct(**fields)


def _opening(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(from_json(path.read_bytes().rstrip(b"\0"), allow_partial=True))
    return {}
