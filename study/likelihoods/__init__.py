"""Per kind of target: the training loss, and how samples combine. This file is free of torch."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from datamodules.core.descriptions import VOID, DatasetInfo

if TYPE_CHECKING:
    from study.likelihoods.base import Likelihood

LIKELIHOODS = {
    "gaussian": "study.likelihoods.gaussian:Gaussian",
    "categorical": "study.likelihoods.categorical:Categorical",
}


def likelihood_name(info: DatasetInfo) -> str:
    return "categorical" if info.classes else "gaussian"


def likelihood_for(info: DatasetInfo) -> "Likelihood[Any]":
    build = resolve_name(LIKELIHOODS[likelihood_name(info)])
    likelihood: Likelihood[Any] = build(VOID) if info.task == "segmentation" else build()
    return likelihood
