"""Every rate rule: how rates move in training. This file is free of torch, as planning reads it."""

from typing import NamedTuple


class Rule(NamedTuple):
    callback: str
    """`FILE:CLASS` of a `RateRule` in this package."""
    options: tuple[str, ...] = ()
    """The config keys and sections that only some rules read, and this one does."""
    scheduled: bool = False
    """Whether a refit follows the same path of rates, and does not fix them where they ended."""


_LEARNING = ("temperature", "train.rate_lr")

RULES = {
    "off": Rule("fixed:NoDropout"),
    "fixed": Rule("fixed:RateRule"),
    "annealed": Rule("annealed:AnnealedRates", scheduled=True),
    "elbo": Rule("elbo:ElboRates", (*_LEARNING, "kl")),
    "heldout": Rule("heldout:HeldoutRates", (*_LEARNING, "heldout")),
}
