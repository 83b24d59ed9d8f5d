"""The two kinds of job. Each is a function from plain requests to records, and may run anywhere."""

import math
import time
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save

from datamodules.core.datamodule import DataModule
from datamodules.core.seeding import Member
from study.control import agent
from study.core.model_card import CARD, PREPROCESSING, WEIGHTS
from study.core.records import Evaluation, Fit
from study.core.requests import MODELS, EvaluationRequest, FitRequest, checkpoint_file, rows_file
from study.core.specs import Setup
from study.engines import fitting
from study.engines.checks import State
from study.engines.machine import training_state
from study.metrics import METRICS, evaluation
from study.metrics.rows import RowLog
from study.posthoc import STEPS
from study.predictors.mlflow_model import mlflow_files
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
    started = time.time()
    with training_state():
        if setup.network.info.task == "control":
            spec, weights = request.fits[0].spec, _weights(request, request.fits)
            found: dict[str, Any] = {"scores": agent.score(setup, spec, weights)}
        else:
            found = _test(setup, request)
    found |= {"key": request.key, "started": started, "ended": time.time()}
    return Evaluation(fits=[fit.key for fit in request.fits], known_metrics=list(METRICS), **found)


def _test(setup: Setup, request: EvaluationRequest) -> dict[str, Any]:
    predictor, data, weights = _load(setup, request, request.fits, request.step)
    cost = _fit_step(setup, request, predictor, data) if request.step else {}
    test_set = setup.dataset.test_set(data)
    if request.shift:
        return {"shifted": evaluation.evaluate_shifted(predictor, test_set, request.shift)}
    log = RowLog(test_set, predictor.info.void) if request.keep_rows else None
    scores = evaluation.evaluate(predictor, test_set, log)
    files = {rows_file(request.key): log.file()} if log else {}
    if request.keep_model:
        fitted = data.preprocessing().tensors
        if predictor.card.fingerprint:
            fitted["test_rows"] = torch.from_numpy(test_set.rows)
        model = {
            WEIGHTS: _bytes(weights | predictor.posthoc_state()),
            PREPROCESSING: _bytes(fitted),
        }
        checksums = {name: sha256(content).hexdigest() for name, content in model.items()}
        card = predictor.card.model_copy(update={"checksums": checksums})
        model |= mlflow_files(card, fitted, setup.network)
        model[CARD] = card.model_dump_json(indent=1).encode()  # Last: it marks an end.
        files |= {f"{MODELS}/{request.key}/{name}": content for name, content in model.items()}
    return {"scores": scores, "files": files, **cost}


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


def _fit_step(
    setup: Setup, request: EvaluationRequest, predictor: Predictor, data: DataModule
) -> dict[str, float]:
    """For both kinds of inference. Returns the cost of the one that the study goes by."""
    base, base_data, _ = _load(setup, request, request.tuned_on)
    clock, inference = time.perf_counter(), predictor.spec.settings.inference
    if STEPS[str(request.step)].linearises:
        base.measure_curvatures(base_data)
        predictor.curvatures = base.curvatures
        if request.fits != request.tuned_on:
            predictor.measure_curvatures(data)
    predictor.fit_step(inference, base, base_data)
    cost = {"seconds": time.perf_counter() - clock, "passes": base.passes + predictor.passes}
    predictor.fit_step("mean" if inference == "mc" else "mc", base, base_data)
    return cost


def _weights(request: EvaluationRequest, fits: Sequence[FitRequest]) -> State:
    checkpoints = (request.checkpoints[fit.key] for fit in fits)
    states = (with_prefix(prefix, load(content)) for content, prefix in checkpoints)
    return {f"{place}/{n}": t for place, state in enumerate(states) for n, t in state.items()}


def _bytes(tensors: State) -> bytes:
    return save({name: tensor.contiguous() for name, tensor in tensors.items()})
