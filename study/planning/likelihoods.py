"""Chooses the likelihood for each seed of a regression."""

from collections.abc import Sequence

from datamodules.core.dataset import Dataset
from study.config.keys import overridden
from study.config.schema import Settings
from study.likelihoods.choice import choose_likelihood
from study.methods import method_for
from study.planning.conditions import Variant

SeedSettings = dict[int, dict[str, str]]
"""By seed, the config keys that differ from the arm's."""


class Likelihoods:
    """The choices for `likelihood=auto`, made once per dataset and seed and shared by all methods.

    Each seed chooses from its own training rows, since another seed's include its test rows.
    """

    def __init__(self) -> None:
        self._chosen: dict[tuple[Dataset, int], str] = {}

    def of_arm(
        self, variant: Variant, settings: Settings, dataset: Dataset, seeds: Sequence[int]
    ) -> tuple[Settings, SeedSettings]:
        """Return the arm's settings with its likelihood, and the seeds that take another one."""
        by_seed = {seed: self._of_seed(variant, dataset, seed) for seed in seeds}
        if method_for(variant.method).estimator:
            # A reference's noise is always Gaussian, so only the recentring changes its results.
            differing = [seed for seed in seeds if by_seed[seed] == "recentred-gaussian"]
        else:
            # The arm shows seed 0's choice whichever seeds run, so that folders can be joined.
            settings = overridden(settings, {"likelihood": self._of_seed(variant, dataset, 0)})
            differing = [seed for seed in seeds if by_seed[seed] != settings.likelihood]
        return settings, {seed: {"likelihood": by_seed[seed]} for seed in differing}

    def _of_seed(self, variant: Variant, dataset: Dataset, seed: int) -> str:
        if variant.settings.likelihood != "auto":
            return variant.settings.likelihood
        if (dataset, seed) not in self._chosen:
            self._chosen[dataset, seed] = choose_likelihood(*dataset.training_rows(seed))
        return self._chosen[dataset, seed]
