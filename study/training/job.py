"""A job: a function from plain descriptions to plain outcomes, which may run anywhere."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import save

from datamodules.core.datamodule import StackDataModule
from datamodules.core.seeding import Member
from study.config.keys import flatten
from study.config.schema import Settings
from study.core.records import Fit, Outcome, Status
from study.core.specs import Setup, Training
from study.store.model_card import PREPROCESSING, WEIGHTS, ModelCard
from study.training.checks import History
from study.training.fitting import fit_stack
from study.training.machine import choose_device, describe, training_state
from study.training.networks import layer_names
from study.training.scoring import Tester


def train(setup: Setup, trainings: Sequence[Training], saves: Path | None = None) -> list[Outcome]:
    """Train and score models that learn their rates in the same way, as one stack.

    A long training keeps the state that it can resume from in the folder `saves`.
    """
    settings = setup.settings
    setup.dataset.prepare(setup.loading())
    ((learning, refit),) = {(t.learning, t.refit_steps is not None) for t in trainings}
    layers = layer_names(setup)
    started, clock = time.time(), time.perf_counter()
    courses = [_courses(training, settings, layers) for training in trainings]
    queue = [course for own in courses for course in own]
    # Choosing the rates is a search's own work, so it is charged too.
    choosing = (time.perf_counter() - clock) / len(queue)

    with training_state():
        size = setup.stack_size  # Only an ensemble can be larger than one stack.
        fits = [
            fit.model_copy(update={"seconds": fit.seconds + choosing})
            for first in range(0, len(queue), size)
            for fit in fit_stack(setup, learning, queue[first : first + size], refit, saves)
        ]
        ended = time.time()

        outcomes = []
        for training, own in zip(trainings, courses, strict=True):
            own_fits, fits = fits[: len(own)], fits[len(own) :]
            status: Status = next((fit.status for fit in own_fits if fit.status != "ok"), "ok")
            scores, model = {}, {}
            if status == "ok" and _can_be_chosen(training, own_fits[0]):
                tester = Tester(setup, refit, own)
                scores = tester.score(training)
                if training.seed in setup.kept_seeds:
                    model = _model_files(setup, training, own, tester.data)
            outcome = Outcome(
                status=status,
                layers=list(layers),
                fits=own_fits,
                scores=scores,
                model=model,
                started=started,
                ended=ended,
                device=describe(choose_device(settings.train.device)),
            )
            outcomes.append(outcome)
    return outcomes


def _courses(training: Training, settings: Settings, layers: Sequence[str]) -> list[History]:
    rates, pruner = training.rates.start(layers)
    last_steps = training.refit_steps or (int(settings.train.steps),) * training.networks
    return [
        History(Member(training.seed, replica), rates, last_step, pruner)
        for replica, last_step in enumerate(last_steps)
    ]


def _can_be_chosen(training: Training, fit: Fit) -> bool:
    to_beat = math.inf if training.to_beat is None else training.to_beat
    return fit.best.loss is None or fit.best.loss < to_beat


def _model_files(
    setup: Setup, training: Training, courses: Sequence[History], data: StackDataModule
) -> dict[str, bytes]:
    fitted = data.preprocessing()
    card = ModelCard(
        model=setup.model,
        own=setup.own,
        info=setup.dataset.info,
        settings=flatten(setup.settings),
        seed=training.seed,
        learning=training.learning,
        start_rates=[course.start_rates for course in courses],
        input=data.input,
        columns=fitted.columns,
        size=fitted.size,
        fingerprint=fitted.fingerprint,
    )
    weights = {
        f"{i}/{n}": own for i, course in enumerate(courses) for n, own in course.state.items()
    }
    return card.files() | {
        name: save({key: tensor.contiguous() for key, tensor in tensors.items()})
        for name, tensors in ((WEIGHTS, weights), (PREPROCESSING, fitted.tensors))
    }
