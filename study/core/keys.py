"""Names that follow from content: a record's key, and a file's name."""

import hashlib
import json
import re


def digest(description: object) -> str:
    """Return 24 hex digits that identify a description, from its canonical JSON."""
    text = json.dumps(description, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def file_stem(name: str) -> str:
    """Return a name that is safe for a file. If it had to change, a digest keeps it unique."""
    safe = re.sub(r"[^A-Za-z0-9_.+=-]+|^[._]", "-", name)[:60]
    return name if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
