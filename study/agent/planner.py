"""Chooses actions by the cross-entropy method, on futures sampled from a dynamics model."""

from collections.abc import Callable

import numpy as np

from study.agent.dynamics import Array
from study.config.sections import Agent

_ROUNDS, _ELITE_SHARE = 2, 0.125
_HELD_STEPS = 4  # A candidate holds each action this long, which leaves fewer numbers to search.


class Planner:
    """A policy that plans anew at each step, starting from what is left of its last plan.

    Args:
        sample: The dynamics model, from observations with actions to one sample of their effects.
        bounds: The lowest and the highest action.
        options: The config's section `agent`.
        generator: The source of the candidates' noise.
    """

    def __init__(
        self,
        sample: Callable[[Array], Array],
        bounds: tuple[Array, Array],
        options: Agent,
        generator: np.random.Generator,
    ) -> None:
        self.sample, self.options, self.generator = sample, options, generator
        self.low, self.high = bounds
        self.plan = np.tile((self.low + self.high) / 2, (options.horizon, 1))

    def __call__(self, observation: Array) -> Array:
        horizon, count = self.options.horizon, self.options.candidates
        spread = np.tile((self.high - self.low) / 2, (horizon, 1))
        for _ in range(_ROUNDS):
            noise = self.generator.normal(size=(count, *self.plan.shape))
            noise = noise[:, np.arange(horizon) // _HELD_STEPS]
            candidates = (self.plan + spread * noise).clip(self.low, self.high)
            ranking = np.argsort(-self._returns(observation, candidates))
            elite = candidates[ranking[: max(1, round(_ELITE_SHARE * count))]]
            self.plan, spread = elite.mean(0), elite.std(0)
        action: Array = self.plan[0]
        self.plan = np.vstack([self.plan[1:], (self.low + self.high) / 2])
        return action

    def _returns(self, observation: Array, candidates: Array) -> Array:
        """Return each candidate's predicted return, as the mean over MC samples of the model."""
        actions = candidates.repeat(self.options.particles, axis=0)
        states, returns = np.tile(observation, (len(actions), 1)), np.zeros(len(actions))
        with np.errstate(all="ignore"):  # A poor model's futures can overflow, and then rank last.
            for step in range(self.options.horizon):
                effects = self.sample(np.hstack([states, actions[:, step]]))
                states = states + effects[:, :-1]
                returns += effects[:, -1]
            return np.asarray(returns.reshape(len(candidates), -1).mean(1))
