"""Dropout layers, their KL term and Monte Carlo prediction. Imports only torch."""

from study.dropout.conversion import convert
from study.dropout.exporting import to_plain_dropout
from study.dropout.kl import kl_divergence
from study.dropout.layers import ConcreteDropout, Dropout, FixedDropout, dropout_rates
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
