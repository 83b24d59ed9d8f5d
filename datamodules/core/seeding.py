"""Seeds that derive from named parts, never from the order of execution."""

import hashlib
from typing import NamedTuple


class Member(NamedTuple):
    """One network in a stack. The seed picks the split; `replica` tells an ensemble apart."""

    seed: int
    replica: int = 0

    def seed_for(self, purpose: str) -> int:
        """A 63-bit seed for one random stream, independent of the member's other streams."""
        digest = hashlib.sha256(f"{self.seed}/{self.replica}/{purpose}".encode()).digest()
        return int.from_bytes(digest[:8]) >> 1
