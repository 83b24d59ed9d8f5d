"""The job of a control task: act for an episode, refit the model, and again."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from datamodules.builtin.environment import Environment
from datamodules.core.seeding import Member
from study.control.dynamics import Array, Dynamics, Transitions
from study.control.planner import Planner
from study.core.records import Check, Episode, Fit, Inference, Outcome, Scores
from study.core.specs import Setup, Training
from study.training.machine import choose_device, describe, training_state
from study.training.networks import layer_names


def play(setup: Setup, training: Training) -> Outcome:
    """One agent's life. Its fit has one check per episode, and its seconds include the planning."""
    assert isinstance(setup.dataset, Environment)
    settings, member, layers = setup.settings, Member(training.seed), layer_names(setup)
    started, clock, scoring_seconds = time.time(), time.perf_counter(), 0.0
    start_rates, _ = training.rates.start(layers)
    checks: list[Check] = []
    episodes: list[Episode] = []
    with setup.dataset.make() as environment, training_state():
        bounds = environment.action_space.low, environment.action_space.high
        seen = _episode(environment, member, 0)
        for number in range(1, settings.agent.episodes + 1):
            model = Dynamics(setup, training, seen, start_rates)
            kept = model.fit.best if model.fit.status == "ok" else model.fit.checks[-1]
            steps = model.fit.steps + (checks[-1].step if checks else 0)
            checks.append(kept.model_copy(update={"step": steps}))
            if model.fit.status != "ok":
                break
            generator = np.random.default_rng(member.seed_for(f"plans {number}"))
            planner = Planner(model.sample, bounds, settings.agent, generator)
            new = _episode(environment, member, number, planner)

            pause = time.perf_counter()
            scores = model.score(new)
            episode = Episode(
                reward=new.effects[:, -1].sum(),
                random_reward=_episode(environment, member, number).effects[:, -1].sum(),
                epistemic=scores["mc"].metrics["epistemic"],
            )
            episodes.append(episode)
            scoring_seconds += time.perf_counter() - pause
            seen += new

    status = model.fit.status
    seconds = time.perf_counter() - clock - scoring_seconds
    last = len(checks) - 1
    fit = Fit(
        status=status, start_rates=start_rates, checks=checks, kept=last, seconds=seconds, stack=1
    )
    return Outcome(
        status=status,
        layers=list(layers),
        fits=[fit],
        scores=_with_returns(scores, episodes) if status == "ok" else {},
        episodes=episodes,
        started=started,
        ended=time.time(),
        device=describe(choose_device(settings.train.device)),
    )


def _episode(
    environment: Any, member: Member, number: int, policy: Callable[[Array], Array] | None = None
) -> Transitions:
    """Its start depends on the seed and the number alone. Without a policy it acts at random."""
    observation, _ = environment.reset(seed=member.seed_for(f"start {number}"))
    environment.action_space.seed(member.seed_for(f"actions {number}"))
    causes, effects, ended = [], [], False
    while not ended:
        action = policy(observation) if policy else environment.action_space.sample()
        following, reward, terminated, truncated, _ = environment.step(action)
        causes.append([*observation, *action])
        effects.append([*(following - observation), reward])
        observation, ended = following, terminated or truncated
    return Transitions(np.array(causes, dtype=float), np.array(effects, dtype=float))


def _with_returns(
    scores: dict[Inference, Scores], episodes: list[Episode]
) -> dict[Inference, Scores]:
    """The last model's scores. The agent planned with samples, so its return belongs to `mc`."""
    later = episodes[len(episodes) // 2 :]
    returns = {
        "return": sum(episode.reward for episode in later) / len(later),
        "random_return": sum(episode.random_reward for episode in later) / len(later),
    }
    mc = scores["mc"]
    return {**scores, "mc": mc.model_copy(update={"metrics": mc.metrics | returns})}
