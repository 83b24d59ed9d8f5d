"""Trains the contenders on Cora in a plain loop, with the library as its users have it."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import optuna
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, nll_loss

from benchmarks.regret.gcn import IGNORED, Gcn, Graph
from benchmarks.regret.results import Outcome
from benchmarks.regret.tasks import HELDOUT, SEARCH_STARTUP, SEARCH_TRIALS, Contender
from study import RateOptimizer, convert, dropout_rates, mc_predict
from study.core.records import Inference
from study.methods.concrete import shared_rate

LR, WEIGHT_DECAY = 0.01, 5e-4
STEPS_PER_CHECK, VALIDATION_SAMPLES, TEST_SAMPLES = 5, 16, 100
LATE_START = 0.2
SEARCH_RANGE = 0.02, 0.95


class Checkpoint(NamedTuple):
    step: int
    nll: float
    nll_off: float
    model: Gcn


@dataclass
class Training:
    best: Checkpoint
    lowest_nll_off: float
    passes: int
    """The passes of the whole graph through the network. A backward pass counts as two."""
    last_rates: list[float]


@dataclass
class Cora:
    graph: Graph
    steps: int = 200
    _outcomes: dict[tuple[Contender, Inference, int], Outcome] = field(default_factory=dict)

    def train(
        self, contender: Contender, inference: Inference, seeds: Sequence[int]
    ) -> list[Outcome]:
        for seed in seeds:
            if (contender, inference, seed) not in self._outcomes:
                if contender.method == "search":
                    training = self._search(contender, inference, seed)
                elif contender.method == HELDOUT and inference == "mean":
                    training = self._fit_twice(contender, seed)
                else:
                    training = self.fit(contender, inference, seed)
                self._outcomes[contender, inference, seed] = self._tested(training, seed)
        return [self._outcomes[contender, inference, seed] for seed in seeds]

    def fit(self, contender: Contender, inference: Inference, seed: int) -> Training:
        """Train one network, and keep its best checkpoint on the validation nodes."""
        torch.manual_seed(seed)
        x, labels = self.graph.x, self.graph.labels
        model, rates = self._build(contender)
        # The KL term of `concrete` holds the weight decay already.
        decay = 0.0 if contender.method == "concrete" else WEIGHT_DECAY
        optimiser = torch.optim.Adam(model.parameters(), LR, weight_decay=decay)
        checkpoints, passes = [], 0

        def count_pass(*_: object) -> None:
            nonlocal passes
            passes += 3

        for step in range(1, self.steps + 1):
            if contender.method == "late":
                has_begun = step > LATE_START * self.steps
                model.input.p = model.hidden.p = contender.p if has_begun else 0.0
            optimiser.zero_grad()
            with model.register_forward_hook(count_pass):
                cross_entropy(model(x), labels["train"]).backward()
                if rates is not None:
                    rates.step()
            optimiser.step()
            if step % STEPS_PER_CHECK == 0:
                nll = nll_off = cross_entropy(self._logits(model), labels["validation"]).item()
                is_sampled = inference == "mc" and any(_rates(model))
                if is_sampled:
                    nll = self._sampled_nll(model, "validation", VALIDATION_SAMPLES)
                passes += VALIDATION_SAMPLES if is_sampled else 1
                checkpoints.append(Checkpoint(step, nll, nll_off, copy.deepcopy(model)))
        best = min(checkpoints, key=lambda checkpoint: checkpoint.nll)
        lowest_nll_off = min(checkpoint.nll_off for checkpoint in checkpoints)
        return Training(best, lowest_nll_off, passes, _rates(model))

    def _fit_twice(self, contender: Contender, seed: int) -> Training:
        """Train again at one shared learned rate, and keep the better network, as a study does."""
        learned = self.fit(contender, "mean", seed)
        retrained = self.fit(Contender("fixed", shared_rate(learned.last_rates)), "mean", seed)
        return _best_of([learned, retrained])

    def _build(self, contender: Contender) -> tuple[Gcn, RateOptimizer | None]:
        model, x, labels = Gcn(self.graph, contender.p), self.graph.x, self.graph.labels
        if contender.method not in ("concrete", HELDOUT):
            return model, None
        with torch.random.fork_rng([]):
            model = cast(Gcn, convert(model, where="in-place", example=x))
        if contender.method == HELDOUT:
            # Each sample is a pass over the whole graph, so the rates step half as often as usual.
            heldout = [(x, labels["validation"])]
            return model, RateOptimizer(model, heldout, steps=self.steps, every=8)
        targets = int((labels["train"] != IGNORED).sum())
        length_scale = math.sqrt(WEIGHT_DECAY * targets)
        rates = RateOptimizer(model, steps=self.steps, targets=targets, length_scale=length_scale)
        return model, rates

    def _search(self, contender: Contender, inference: Inference, seed: int) -> Training:
        """Search by TPE, without pruning. The best rates are high, so draws are uniform."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(n_startup_trials=SEARCH_STARTUP, seed=seed)
        search = optuna.create_study(sampler=sampler)
        search.enqueue_trial({"p": contender.p})
        trials = []
        for _ in range(SEARCH_TRIALS):
            trial = search.ask()
            fixed = Contender("fixed", trial.suggest_float("p", *SEARCH_RANGE))
            trials.append(self.fit(fixed, inference, seed))
            search.tell(trial, trials[-1].best.nll)
        return _best_of(trials)

    def _tested(self, training: Training, seed: int) -> Outcome:
        best, labels = training.best, self.graph.labels
        logits = self._logits(best.model)

        def scaled_nll(log_temperature: float, part: str = "validation") -> float:
            return cross_entropy(logits.double() / math.exp(log_temperature), labels[part]).item()

        log_temperature = minimize_scalar(scaled_nll, bounds=(-5, 5), method="bounded").x
        return Outcome(
            seed,
            training.passes,
            step=best.step,
            rates=_rates(best.model),
            validation_nll=best.nll,
            validation_nll_off=best.nll_off,
            sampled_nll=self._sampled_nll(best.model, "test", TEST_SAMPLES),
            scaled_nll=scaled_nll(log_temperature, "test"),
            is_best_with_dropout_off=best.nll_off == training.lowest_nll_off,
        )

    @torch.no_grad()
    def _logits(self, model: Gcn) -> Tensor:
        logits: Tensor = model.eval()(self.graph.x)
        model.train()
        return logits

    def _sampled_nll(self, model: Gcn, part: str, samples: int) -> float:
        """Return the NLL under sampling, with the same noise in every call."""
        if not any(_rates(model)):
            return cross_entropy(self._logits(model), self.graph.labels[part]).item()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            logits = mc_predict(model, self.graph.x, samples)
        log_probabilities = logits.log_softmax(2).logsumexp(0) - math.log(samples)
        return nll_loss(log_probabilities, self.graph.labels[part]).item()


def _best_of(trainings: Sequence[Training]) -> Training:
    """Return the training that validates best, charged with the compute of them all."""
    winner = min(trainings, key=lambda training: training.best.nll)
    return replace(winner, passes=sum(training.passes for training in trainings))


def _rates(model: Gcn) -> list[float]:
    if type(model.input) is nn.Dropout:
        return [model.input.p, model.hidden.p]
    return list(dropout_rates(model).values())
