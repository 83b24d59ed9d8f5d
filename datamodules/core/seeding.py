"""Random seeds that derive from names, so that no result depends on the order of execution."""

import hashlib
from typing import NamedTuple


class Member(NamedTuple):
    """The identity of one network among those that a method trains, from which its seeds derive.

    Example:
        >>> Member(seed=0).seed_for("order") == Member(seed=0, replica=1).seed_for("order")
        False
    """

    seed: int
    """The study's seed, which chooses the split."""
    replica: int = 0
    """The network's number among those of one seed, as in an ensemble. It changes the initial
    weights, the batches and the masks, but not the split."""

    def seed_for(self, purpose: str) -> int:
        """Return a 63-bit seed for the random stream of this name, independent of the others."""
        digest = hashlib.sha256(f"{self.seed}/{self.replica}/{purpose}".encode()).digest()
        return int.from_bytes(digest[:8]) >> 1
