"""The likelihoods: for each kind of target, the training loss and how samples are combined.

This file imports no torch, since planning reads it. So it names each class by its path.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from study.core.specs import NetworkSpec

if TYPE_CHECKING:
    from study.likelihoods.base import Likelihood

LIKELIHOODS = {
    "gaussian": "study.likelihoods.gaussian:Gaussian",
    "recentred-gaussian": "study.likelihoods.gaussian:Gaussian",  # It differs after training.
    "student-t": "study.likelihoods.student:StudentT",
    "categorical": "study.likelihoods.categorical:Categorical",
}


def likelihood_for(spec: NetworkSpec) -> "Likelihood[Any]":
    """Return the likelihood that this network trains and predicts with."""
    build = resolve_name(LIKELIHOODS[spec.likelihood])
    likelihood: Likelihood[Any] = build(spec.info.void)
    return likelihood
