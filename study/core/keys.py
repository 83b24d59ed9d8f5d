"""A record's key is a digest of canonical JSON, so that no name in the code is part of it."""

import hashlib
import json


def digest(description: object) -> str:
    text = json.dumps(description, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:24]
