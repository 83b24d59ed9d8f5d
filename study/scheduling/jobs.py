"""The two kinds of job: training and evaluation.

Each is a function from plain requests to records, so it can run in any process.
"""

import math
import time
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save

from datamodules.core.datamodule import DataModule
from datamodules.core.devices import choose_device
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from study.agent import agent
from study.core.model_card import CARD, PREPROCESSING, WEIGHTS, ModelCard
from study.core.records import Evaluation, Fit
from study.core.requests import MODELS, EvaluationRequest, FitRequest, checkpoint_file, rows_file
from study.core.specs import Setup
from study.engines import fitting
from study.engines.checks import State, validate
from study.engines.machine import training_state
from study.engines.sampling import Evaluator, Sampler
from study.metrics import METRICS, evaluation
from study.metrics.rows import RowLog
from study.posthoc import STEPS
from study.saved_models.predictor import Predictor, describe_model, with_prefix
from study.store.flat_weights import upgrade_agent_weights, upgrade_model_weights

_NLL_TOLERANCE = 0.05
"""How many nats worse stored weights may validate, as on another processor or precision."""


def fit(setup: Setup, requests: Sequence[FitRequest], saves: Path | None = None) -> list[Fit]:
    """Train the requested fits together, and return a record with a checkpoint for each.

    A fit that failed, or a trial that did not beat the best so far, gets no checkpoint.
    """
    specs = [request.spec for request in requests]
    if setup.network.info.task == "control":
        results = [agent.live(setup, spec, saves) for spec in specs]
    else:
        results = fitting.fit(setup, specs, saves)
    records = []
    for request, (record, state) in zip(requests, results, strict=True):
        to_beat = math.inf if request.spec.to_beat is None else request.spec.to_beat
        keeps_weights = record.status == "ok" and (record.validation_loss or 0.0) < to_beat
        files = {checkpoint_file(request.key): _serialised(state)} if keeps_weights else {}
        records.append(record.model_copy(update={"key": request.key, "files": files}))
    return records


def evaluate(setup: Setup, request: EvaluationRequest) -> Evaluation:
    """Score stored fits on the test set. The record holds any predictions and saved model."""
    started = time.time()
    with training_state():
        if setup.network.info.task == "control":
            spec = request.fits[0].spec
            weights = upgrade_agent_weights(_weights(request, request.fits), setup.network)
            found: dict[str, Any] = {"scores": agent.score(setup, spec, weights)}
        else:
            found = _score(setup, request)
    found |= {"key": request.key, "started": started, "ended": time.time()}
    return Evaluation(fits=[fit.key for fit in request.fits], known_metrics=list(METRICS), **found)


def _score(setup: Setup, request: EvaluationRequest) -> dict[str, Any]:
    """Score a network's fits, and return the fields of the evaluation's record."""
    predictor, data, weights, cost = _load(setup, request, request.fits, request.step)
    if request.step:
        step_cost = _fit_step(setup, request, predictor, data)
        cost = {name: value + cost.get(name, 0) for name, value in step_cost.items()}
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
        model = _saved_model(predictor.card, weights | predictor.posthoc_state(), fitted)
        files |= {f"{MODELS}/{request.key}/{name}": content for name, content in model.items()}
    return {"scores": scores, "files": files, **cost}


def _saved_model(card: ModelCard, weights: State, preprocessing: State) -> dict[str, bytes]:
    """Return a saved model's files by name, in the order in which they must be written."""
    files = {WEIGHTS: _serialised(weights), PREPROCESSING: _serialised(preprocessing)}
    checksums = {name: sha256(content).hexdigest() for name, content in files.items()}
    card = card.model_copy(update={"checksums": checksums})
    # The card comes last, since a model counts as whole once its card exists.
    return files | {CARD: card.model_dump_json(indent=1).encode()}


def _load(
    setup: Setup, request: EvaluationRequest, fits: Sequence[FitRequest], step: str | None = None
) -> tuple[Predictor, DataModule, State, dict[str, float]]:
    """Load the fits through a model card, so that what is tested is what `predict` loads.

    Returns:
        The predictor, its seed's data, its weights, and the cost of any recentring of its mean.
    """
    specs = [fit.spec for fit in fits]
    network = setup.network.with_settings(specs[0].settings)
    loading = network.loading(specs[0].refit)
    setup.dataset.prepare(loading)
    data = setup.dataset.datamodule(Member(specs[0].seed), loading)
    card = describe_model(setup.network, specs, data, step)
    weights = upgrade_model_weights(_weights(request, fits), setup.network, card)
    cost: dict[str, float] = {}
    if network.likelihood == "recentred-gaussian":
        recentring, cost = _fit_recentring(setup, card, weights, data)
        weights |= recentring
    predictor = Predictor(setup.network, card, weights)
    for fit, (sampler, _) in zip(fits, predictor.networks, strict=True):
        if (recorded := request.checkpoints[fit.key].validation_nll) is not None:
            _verify_by_validation(setup, fit, sampler, data, recorded)
    return predictor, data, weights, cost


def _fit_recentring(
    setup: Setup, card: ModelCard, weights: State, data: DataModule
) -> tuple[State, dict[str, float]]:
    """Fit the recentring, and return its tensors and its cost under the study's inference."""
    predictor = Predictor(setup.network, card.model_copy(update={"step": None}), weights)
    clock, inference = time.perf_counter(), predictor.spec.settings.inference
    predictor.fit_recentring(inference, data)
    cost = {"seconds": time.perf_counter() - clock, "passes": predictor.passes}
    predictor.fit_recentring("mean" if inference == "mc" else "mc", data)
    return predictor.posthoc_state(), cost


def _verify_by_validation(
    setup: Setup, fit: FitRequest, network: Sampler, data: DataModule, recorded: float
) -> None:
    """Raise an error unless weights stored without a checksum reach their validation NLL."""
    spec = setup.network.with_settings(fit.spec.settings)
    device = choose_device(spec.device)
    # Such weights are from earlier releases, and the NLL is comparable only under their masks.
    evaluator = Evaluator(network, device, mixed=spec.mixed, batched=False, quick_masks=False)
    batches = data.val_dataloader()
    ((found, *_),) = validate(evaluator, batches, spec, fit.spec.rule, data.target_scales)
    if found is None or not found <= recorded + _NLL_TOLERANCE:  # NaN fails this too.
        raise InputError(
            f"The stored weights of the training {fit.key} are damaged: their validation NLL is "
            f"{found:.4g}, and was {recorded:.4g}. Restore the study folder from a copy, or train "
            "the method again with --redo."
        )


def _fit_step(
    setup: Setup, request: EvaluationRequest, predictor: Predictor, data: DataModule
) -> dict[str, float]:
    """Fit the post-hoc step for both kinds of inference, and return the study's kind's cost."""
    base, base_data, _, _ = _load(setup, request, request.tuned_on)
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
    """Return the fits' tensors under the names that they have in a saved model."""
    weights: State = {}
    for index, fit in enumerate(fits):
        checkpoint = request.checkpoints[fit.key]
        state = with_prefix(checkpoint.prefix, load(checkpoint.content))
        weights |= {f"{index}/{name}": tensor for name, tensor in state.items()}
    return weights


def _serialised(tensors: State) -> bytes:
    return save({name: tensor.contiguous() for name, tensor in tensors.items()})
