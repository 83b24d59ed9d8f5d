"""Dropout layers with learned rates, their KL term and Monte Carlo prediction.

This package imports only torch. Its files fall into four groups.

- The layers and their formulas: `base`, `layers`, `sites`, `maths` and `kl`.
- Conversion of a user's network, which starts in `conversion`. `places` finds the dropout that the
  network already has, from what `probing` and `usage` observe, and `wrapping` chooses the layers
  that get new dropout.
- Sampling, which starts in `sampling`. `vectorising` and `prefix` are its fast paths.
- Saving and exporting: `state_keys`, `saving` and `exporting`.
"""

from study.dropout.base import Dropout
from study.dropout.conversion import convert
from study.dropout.exporting import to_plain_dropout
from study.dropout.kl import kl_divergence
from study.dropout.layers import ConcreteDropout, FixedDropout, dropout_rates
from study.dropout.sampling import mc_predict

__all__ = [
    "ConcreteDropout",
    "Dropout",
    "FixedDropout",
    "convert",
    "dropout_rates",
    "kl_divergence",
    "mc_predict",
    "to_plain_dropout",
]
