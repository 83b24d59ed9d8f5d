"""The job of a control task: act for an episode, train the dynamics model anew, and repeat."""

import time
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
import torch

from datamodules.builtin.environment import Environment
from datamodules.core.seeding import Member
from study.agent.dynamics import Array, Dynamics, Transitions
from study.agent.planner import Planner
from study.core.records import Episode, Fit, Inference, Scores
from study.core.specs import FitSpec, Setup
from study.engines.checks import History, State
from study.engines.heartbeat import Heartbeat
from study.engines.machine import training_state
from study.models.mlp import layer_names

_EXPERIENCE = ("seen causes", "seen effects", "new causes", "new effects", "returns")
_PROBE_EPISODES = 20


def live(setup: Setup, spec: FitSpec, saves: Path | None = None) -> tuple[Fit, State]:
    """Run one agent through all its episodes, and record that as one fit, validated per episode.

    The fit's seconds include the planning. Its state is the last model's weights, the transitions
    that this model has and has not seen, and the returns. As any training does, it leaves its
    progress in the folder `saves`, and ends when the driver asks for a stop there.
    """
    assert isinstance(setup.dataset, Environment)
    settings, member = setup.network.settings, Member(spec.seed)
    options, layers = settings.agent, layer_names(setup.network.hidden)
    start_rates, _ = spec.rates.start(layers)
    life = History(member, start_rates, last_step=options.episodes * int(settings.train.steps))
    heartbeat = Heartbeat(saves, layers, life)
    episodes: list[Episode] = []
    passes = steps = 0

    def on_step(steps_of_this_model: int) -> None:
        heartbeat(steps + steps_of_this_model)

    with setup.dataset.make() as environment, training_state():
        bounds = environment.action_space.low, environment.action_space.high
        seen = _episode(environment, member, 0).thinned(options.transitions)
        probes = _probes(environment, options.probes)
        started, clock = time.time(), time.perf_counter()
        for number in range(1, options.episodes + 1):
            model = Dynamics(setup, spec, seen)
            fit, state = model.fit(on_step)
            passes += fit.passes or 0
            steps += fit.steps
            kept = fit.best if fit.status == "ok" else fit.checks[-1]
            life.checks.append(kept.model_copy(update={"step": steps}))
            if fit.status != "ok":
                break
            model.load({f"0/{name}": tensor for name, tensor in state.items()})
            generator = np.random.default_rng(member.seed_for(f"plans {number}"))
            planner = Planner(model.sample, bounds, options, generator)
            new = _episode(environment, member, number, planner)

            pause = time.perf_counter()  # Scoring is no part of the method's cost.
            episode = Episode(
                reward=new.effects[:, -1].sum(),
                random_reward=_episode(environment, member, number).effects[:, -1].sum(),
                epistemic=model.score(new)["mc"].metrics["epistemic"],
                **(model.probe(probes) if probes else {}),
            )
            episodes.append(episode)
            state |= _experience(seen, new, episodes)
            clock += time.perf_counter() - pause
            seen += new.thinned(options.transitions)

    whole_life = {
        "checks": life.checks,
        "kept": len(life.checks) - 1,
        "episodes": episodes,
        "passes": passes,
        "seconds": time.perf_counter() - clock,
        "started": started,
        "ended": time.time(),
    }
    return fit.model_copy(update=whole_life), state


def _experience(seen: Transitions, new: Transitions, episodes: list[Episode]) -> State:
    """Return what `score` needs beside the weights. Returns are averaged over the later half."""
    later = [[each.reward, each.random_reward] for each in episodes[len(episodes) // 2 :]]
    arrays = (*astuple(seen), *astuple(new), np.mean(later, axis=0))
    return {name: torch.tensor(array) for name, array in zip(_EXPERIENCE, arrays, strict=True)}


def score(setup: Setup, spec: FitSpec, weights: State) -> dict[Inference, Scores]:
    """Score the last model. The agent planned with samples, so its return belongs to `mc`."""
    *parts, returns = (weights.pop(f"0/{name}").numpy() for name in _EXPERIENCE)
    model = Dynamics(setup, spec, Transitions(*parts[:2]))
    model.load(weights)
    scores = model.score(Transitions(*parts[2:]))
    metrics = scores["mc"].metrics | {"return": returns[0], "random_return": returns[1]}
    return scores | {"mc": Scores.model_validate(dict(scores["mc"], metrics=metrics))}


def _probes(environment: Any, count: int) -> Transitions | None:
    """Collect transitions of a random policy, which are the same for all methods and seeds."""
    if not count:
        return None
    episodes = [_episode(environment, Member(0), -1 - number) for number in range(_PROBE_EPISODES)]
    pool = sum(episodes[1:], episodes[0])
    return pool[np.random.default_rng(0).permutation(len(pool.causes))[:count]]


def _episode(
    environment: Any, member: Member, number: int, policy: Callable[[Array], Array] | None = None
) -> Transitions:
    """Play an episode whose start depends only on the seed and `number`, by default at random."""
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
