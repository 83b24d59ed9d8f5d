"""The two kinds of job. Each is a function from plain requests to records, and may run anywhere."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load, save

from datamodules.core.datamodule import DataModule
from datamodules.core.seeding import Member
from study.control import agent
from study.core.model_card import PREPROCESSING, WEIGHTS
from study.core.records import INFERENCES, Evaluation, Fit
from study.core.requests import MODELS, EvaluationRequest, FitRequest, checkpoint_file
from study.core.specs import Setup
from study.engines import fitting
from study.engines.checks import State
from study.engines.machine import training_state
from study.metrics import METRICS, evaluation
from study.predictors.predictor import Predictor, describe_model, with_prefix


def fit(setup: Setup, requests: Sequence[FitRequest], saves: Path | None = None) -> list[Fit]:
    specs = [request.spec for request in requests]
    if setup.network.info.task == "control":
        results = [agent.live(setup, spec) for spec in specs]
    else:
        results = fitting.fit(setup, specs, saves)
    records = []
    for request, (record, state) in zip(requests, results, strict=True):
        to_beat = math.inf if request.spec.to_beat is None else request.spec.to_beat
        wanted = record.status == "ok" and (record.validation_loss or 0.0) < to_beat
        files = {checkpoint_file(request.key): _bytes(state)} if wanted else {}
        records.append(record.model_copy(update={"key": request.key, "files": files}))
    return records


def evaluate(setup: Setup, request: EvaluationRequest) -> Evaluation:
    started, seconds, files = time.time(), 0.0, {}
    with training_state():
        if setup.network.info.task == "control":
            scores = agent.score(setup, request.fits[0].spec, _weights(request, request.fits))
        else:
            predictor, data, weights = _load(setup, request, request.fits, request.step)
            if request.step:
                seconds = _fit_step(predictor, *_load(setup, request, request.tuned_on)[:2])
            test_set = setup.dataset.test_set(data)
            scores = evaluation.evaluate(predictor, test_set)
            if request.keep_model:
                weights |= {f"step/{n}": t for n, t in predictor.steps.state_dict().items()}
                fitted = data.preprocessing().tensors
                if test_set.file_rows is not None:
                    fitted["test_rows"] = torch.from_numpy(test_set.file_rows)
                files = {WEIGHTS: _bytes(weights), PREPROCESSING: _bytes(fitted)}
                files |= predictor.card.files()
    return Evaluation(
        key=request.key,
        fits=[fit.key for fit in request.fits],
        scores=scores,
        known_metrics=list(METRICS),
        seconds=seconds,
        started=started,
        ended=time.time(),
        files={f"{MODELS}/{request.key}/{name}": content for name, content in files.items()},
    )


def _load(
    setup: Setup, request: EvaluationRequest, fits: Sequence[FitRequest], step: str | None = None
) -> tuple[Predictor, DataModule, State]:
    """Through a model card, so that what is tested is what `predict` loads."""
    specs = [fit.spec for fit in fits]
    loading = setup.network.with_settings(specs[0].settings).loading(specs[0].refit)
    setup.dataset.prepare(loading)
    data = setup.dataset.datamodule(Member(specs[0].seed), loading)
    card, weights = describe_model(setup.network, specs, data, step), _weights(request, fits)
    return Predictor(setup.network, card, weights), data, weights


def _fit_step(predictor: Predictor, base: Predictor, data: DataModule) -> float:
    """For both kinds of inference. Returns the seconds of the one that the study goes by."""
    seconds = {}
    for inference in INFERENCES:
        clock = time.perf_counter()
        predictor.fit_step(inference, base, data)
        seconds[inference] = time.perf_counter() - clock
    return seconds[predictor.spec.settings.inference]


def _weights(request: EvaluationRequest, fits: Sequence[FitRequest]) -> State:
    checkpoints = (request.checkpoints[fit.key] for fit in fits)
    states = (with_prefix(prefix, load(content)) for content, prefix in checkpoints)
    return {f"{place}/{n}": t for place, state in enumerate(states) for n, t in state.items()}


def _bytes(tensors: State) -> bytes:
    return save({name: tensor.contiguous() for name, tensor in tensors.items()})
