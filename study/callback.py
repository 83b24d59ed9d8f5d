"""An import path of the first release."""

from study.rates.learn_rates import LearnRates
from study.rates.losses import combined_nll

__all__ = ["LearnRates", "combined_nll"]
