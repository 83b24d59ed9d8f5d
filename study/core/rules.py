"""The registry of rate rules, which move rates in training. It imports no torch, for planning."""

from typing import NamedTuple


class Rule(NamedTuple):
    """The description of a built-in rate rule.

    To add a rule, enter it in `RULES`, and write a function of the same name in
    `study/engines/lightning/rules.py`, from a `Training` to a Lightning callback. A method then
    asks for it with `FitSpec(seed, rule, rates)`.

    Example:
        >>> RULES["late"]
        Rule(options=('late',), scheduled=True)
    """

    options: tuple[str, ...] = ()
    """The config keys and sections that this rule reads, among those that not all rules read."""
    scheduled: bool = False
    """Whether the rates depend on the step alone, so that a refit follows the same schedule."""


_LEARNING = ("temperature", "train.rate_lr")

RULES = {
    "off": Rule(),
    "fixed": Rule(),
    "annealed": Rule(scheduled=True),
    "late": Rule(("late",), scheduled=True),
    "elbo": Rule((*_LEARNING, "kl")),
    "heldout": Rule((*_LEARNING, "heldout")),
}
