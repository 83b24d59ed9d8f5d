"""Trains what `FitSpec`s describe on the engine that suits them, and returns the records."""

import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from datamodules.core.devices import choose_device
from datamodules.core.seeding import Member
from study.config.schema import Settings
from study.core.records import Fit
from study.core.specs import FitSpec, Setup
from study.engines import ENGINES, engine_for, stack
from study.engines.checks import History, OnStep, State
from study.engines.heartbeat import Heartbeat
from study.engines.machine import describe, gpu_tuning, training_state
from study.engines.passes import passes
from study.engines.rate_settings import scheduled_start


def fit(
    setup: Setup,
    specs: Sequence[FitSpec],
    saves: Path | None = None,
    *,
    engine: str | None = None,
    on_step: OnStep | None = None,
) -> list[tuple[Fit, State]]:
    """Train fits that share a rule and settings as one stack. The other engines take one fit.

    Args:
        setup: The dataset and the network.
        specs: The trainings. There may be several only if the stack engine takes them.
        saves: A folder where a job leaves its progress, and a long one the state to resume from.
        engine: A name in `ENGINES`, in place of the one that suits the fits.
        on_step: A function to give the number of steps so far, in place of the progress file.

    Returns:
        Each fit's record, and the weights of its best validation.
    """
    ((rule, refit),) = {(spec.rule, spec.refit) for spec in specs}
    drawing_began = time.perf_counter()
    tuned = dict(specs[0].tuning()) if specs[0].tuning else {}  # Such a fit trains alone.
    drawing_seconds = time.perf_counter() - drawing_began
    network = setup.network.with_settings({**specs[0].settings, **tuned})
    loading = network.loading(refit)
    name = engine or engine_for(network, rule)
    module = import_module(ENGINES[name])
    members = [Member(spec.seed, spec.replica) for spec in specs]
    setup.dataset.prepare(loading)
    # A fit is charged for drawing its settings, but not for preparing data or naming its layers.
    started, clock = time.time(), time.perf_counter() - drawing_seconds
    with training_state():
        if name == "stack":
            data = setup.dataset.stacked(members, loading)
        else:
            (member,) = members
            data = setup.dataset.datamodule(member, loading)
        pause = time.perf_counter()
        layers = module.layer_names(network, data.input)
        clock += time.perf_counter() - pause

        def train(histories: list[History]) -> tuple[str, str | None]:
            listener = on_step or Heartbeat(saves, layers, histories[0])
            ran_on, fallback = module.train(network, data, rule, histories, listener, saves)
            return ran_on, fallback

        histories = [_new_history(spec, layers, network.settings) for spec in specs]
        ran_on, fallback = train(histories)
        if (first := histories[0]).bfloat16 and first.status == "diverged":
            # The trial steps before a training cannot try every kernel that it will use.
            again = _new_history(specs[0], layers, network.settings)
            again.bfloat16_fault = "its training gave NaN"
            again.earlier_seconds = first.earlier_seconds
            histories = [again]
            ran_on, fallback = train(histories)
    seconds, ended = time.perf_counter() - clock, time.time()
    if name == "lightning" and network.model in stack.MODELS:
        lacking = stack.lacks(network, rule)
        if lacking:
            fallback = (
                f"MLPs train one by one in Lightning, since the stack engine lacks {lacking}."
            )

    tuning = gpu_tuning(network) if name == "lightning" else ()
    # The members of a stack share its time by the steps that each has taken.
    steps = np.array([history.checks[-1].step if history.checks else 1 for history in histories])
    records = (
        Fit(
            status=history.status,
            layers=list(layers),
            start_rates=history.start_rates,
            frozen_layers=history.frozen_layers,
            scheduled_start=history.first_rates
            or scheduled_start(rule, network.settings, history.start_rates),
            tuned=tuned,
            checks=history.checks,
            kept=history.kept,
            seconds=history.earlier_seconds + seconds * taken / steps.sum(),
            passes=passes(network, data, rule, history.checks) + history.further_passes,
            stack=np.minimum(steps, taken).sum() / taken,
            started=started,
            ended=ended,
            device=describe(choose_device(network.device), history.bfloat16, tuning),
            engine=ran_on,
            fallback=fallback,
            nan_untrained=history.nan_untrained,
        )
        for history, taken in zip(histories, steps, strict=True)
    )
    return [(record, history.state) for record, history in zip(records, histories, strict=True)]


def _new_history(spec: FitSpec, layers: Sequence[str], settings: Settings) -> History:
    """Return the history of a fit that has yet to take a step."""
    rates, pruner = spec.rates.start(layers)  # A search's own work, so it is charged too.
    steps, tolerance = int(settings.train.steps), float(settings.validation.tolerance)
    last_step = min(spec.last_step or steps, steps)
    return History(Member(spec.seed, spec.replica), rates, last_step, pruner, tolerance)
