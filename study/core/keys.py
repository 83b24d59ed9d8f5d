"""Names that follow from content: a record's key, and a file's name."""

import hashlib
import json
import re


def digest(description: object) -> str:
    """Of canonical JSON, so that no name in the code is part of it."""
    text = json.dumps(description, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def file_stem(name: str) -> str:
    """A digest keeps unusual names apart."""
    safe = re.sub(r"[^A-Za-z0-9_.+=-]+|^[._]", "-", name)[:60]
    return name if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
