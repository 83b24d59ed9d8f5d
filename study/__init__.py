"""Learn dropout rates in your own training loop, or run a study of learned against searched rates.

The library is `convert`, `ConcreteDropout`, `RateOptimizer` and its two callbacks, `kl_divergence`,
`dropout_rates`, `mc_predict` and `to_plain_dropout`. The study harness is `run_study`, `figure` and
the `load_` functions.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from study.adapters.huggingface import LearnRatesCallback
    from study.adapters.lightning import LearnRates
    from study.api import figure, load_predictions, load_results, load_verdicts, run_study
    from study.dropout import (
        ConcreteDropout,
        convert,
        dropout_rates,
        kl_divergence,
        mc_predict,
        to_plain_dropout,
    )
    from study.predict.model import load_model
    from study.rates.optimizer import RateOptimizer

__all__ = [
    "ConcreteDropout",
    "LearnRates",
    "LearnRatesCallback",
    "RateOptimizer",
    "convert",
    "dropout_rates",
    "figure",
    "kl_divergence",
    "load_model",
    "load_predictions",
    "load_results",
    "load_verdicts",
    "mc_predict",
    "run_study",
    "to_plain_dropout",
]
if find_spec("transformers") is None:  # `import *` must work without the extra that brings it.
    __all__.remove("LearnRatesCallback")

_NAMES_BY_MODULE = {
    "study.adapters.huggingface": ["LearnRatesCallback"],
    "study.adapters.lightning": ["LearnRates"],
    "study.api": ["figure", "load_predictions", "load_results", "load_verdicts", "run_study"],
    "study.dropout": [
        "ConcreteDropout",
        "convert",
        "dropout_rates",
        "kl_divergence",
        "mc_predict",
        "to_plain_dropout",
    ],
    "study.predict.model": ["load_model"],
    "study.rates.optimizer": ["RateOptimizer"],
}


def __getattr__(name: str) -> object:
    """Import a name on first use, so that the library and the harness do not load each other."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'study' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
