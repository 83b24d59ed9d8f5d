"""Describes a dataset or a pretrained model as JSON, and computes the digest of that.

Every field of a dataclass is part of its description, unless it is marked `NOT_IN_DIGEST`.
So a new field makes stored results train anew until someone decides that it changes none.
The names of the classes and of their fields are digested too, so they must not be renamed.
"""

import hashlib
import json
from dataclasses import fields, is_dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

NOT_IN_DIGEST = MappingProxyType({"in_digest": False})
"""The `metadata` of a dataclass's field that changes no result."""


def describe(value: Any) -> Any:
    """Return `value` as plain JSON, with each array replaced by its fingerprint."""
    if is_dataclass(value):
        names = [each.name for each in fields(value) if each.metadata.get("in_digest", True)]
        described = {name: describe(getattr(value, name)) for name in names}
        return {"type": type(value).__name__, **described}
    if isinstance(value, np.ndarray):
        return fingerprint(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    return value


def digest_of(description: object) -> str:
    """Return the SHA-256 of a description. Anything in it that is not JSON raises a TypeError."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def fingerprint(array: NDArray[Any]) -> str:
    """Return the SHA-256 of an array's shape, type and values."""
    digest = hashlib.sha256(f"({array.shape}, '{array.dtype.str}')".encode())
    digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
