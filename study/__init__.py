"""Concrete Dropout against a search for fixed rates: which is better, and at what cost?"""

from importlib import import_module
from typing import TYPE_CHECKING

from study.api import figure, load_predictions, load_results, load_verdicts, run_study

if TYPE_CHECKING:
    from study.dropout import (
        ConcreteDropout,
        convert,
        dropout_rates,
        kl_divergence,
        mc_predict,
        to_plain_dropout,
    )
    from study.rates.learn_rates import LearnRates

__all__ = [
    "ConcreteDropout",
    "LearnRates",
    "convert",
    "dropout_rates",
    "figure",
    "kl_divergence",
    "load_predictions",
    "load_results",
    "load_verdicts",
    "mc_predict",
    "run_study",
    "to_plain_dropout",
]


def __getattr__(name: str) -> object:
    """Import torch only when a name needs it: the command line and the report do not."""
    if name in __all__:
        module = "study.rates.learn_rates" if name == "LearnRates" else "study.dropout"
        return getattr(import_module(module), name)
    raise AttributeError(f"module 'study' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
