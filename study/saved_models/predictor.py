"""Predicts with one trained network or several, and with any post-hoc step on top."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import chain
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.core.datamodule import Batch, DataModule
from datamodules.core.devices import choose_device
from datamodules.core.precision import autocast
from datamodules.core.seeding import Member
from study.config.keys import flatten
from study.config.loading import load_study
from study.core.model_card import ModelCard, NetworkCard
from study.core.records import INFERENCES, Inference
from study.core.specs import FitSpec, NetworkSpec
from study.dropout.maths import Masks
from study.engines import ENGINES, engine_for
from study.engines.checks import State
from study.engines.machine import keep_freed_memory
from study.engines.sampling import Evaluator, Sampler
from study.likelihoods import likelihood_for
from study.likelihoods.base import Prediction
from study.likelihoods.categorical import Probabilities
from study.likelihoods.gaussian import Mixture
from study.likelihoods.recentring import Recentring
from study.likelihoods.regression import least_variance
from study.methods import METHODS
from study.posthoc import STEPS
from study.posthoc.laplace import Curvature, LastLayer, Linearised


class Predictor:
    """The networks of one model card, which predict together, followed by its post-hoc step.

    Args:
        spec: The description of the networks.
        card: Lists the networks, and names any post-hoc step.
        weights: The tensors, named as in a saved model: `0/...` for the first network, and so on.
        batched: Whether to fill each forward pass with as many examples and samples as suit the
            device. The dropout masks then depend on its memory.
    """

    def __init__(
        self, spec: NetworkSpec, card: ModelCard, weights: State, batched: bool = True
    ) -> None:
        self.spec, self.card, self.info = spec, card, spec.info
        self.device = choose_device(spec.device)
        keep_freed_memory()
        first = spec.with_settings(card.networks[0].settings)
        self.likelihood = likelihood_for(first)
        self.recentring = nn.ModuleDict()
        """The correction of the mean for each kind of inference, if the likelihood has one."""
        if first.likelihood == "recentred-gaussian":
            self.recentring.update({inference: Recentring() for inference in INFERENCES})
            if saved := with_prefix("recentring/", weights):
                self.recentring.load_state_dict(saved)
        self.has_dropout = any(network.rule != "off" for network in card.networks)
        grid = weights.get("0/grid")
        self.floor = 0.0 if grid is None else least_variance(grid).item()
        """The least variance that a prediction may have, for targets that lie on a grid."""
        self.networks: list[tuple[Sampler, Masks]] = []
        for index, network in enumerate(card.networks):
            state = with_prefix(f"{index}/", weights)
            own_spec = spec.with_settings(network.settings)
            engine = import_module(ENGINES[engine_for(own_spec, network.rule)])
            sampler = engine.load(own_spec, card.input, Member(card.seed, network.replica), state)
            self.networks.append((sampler, "off" if network.rule == "off" else "bernoulli"))
        options = {"mixed": spec.mixed, "batched": batched, "quick_masks": card.quick_masks}
        self._evaluators = [Evaluator(each, self.device, **options) for each, _ in self.networks]
        self.passes = 0
        """The number of examples that have gone through its networks so far."""
        self.steps = nn.ModuleDict()
        """The post-hoc step, fitted for each kind of inference."""
        if card.step:
            kind = resolve_name(f"study.posthoc.{STEPS[card.step].module}")
            self.steps.update({inference: kind() for inference in INFERENCES})
            self.steps.load_state_dict(with_prefix("step/", weights) or self.steps.state_dict())
        self.curvatures: list[Curvature] = []
        """Each network's last-layer curvature, for `+laplace`. Otherwise the list is empty."""
        for index in range(len(self.networks)):
            if state := with_prefix(f"curvature/{index}/", weights):
                on_device = {name: tensor.to(self.device) for name, tensor in state.items()}
                self.curvatures.append(Curvature(**on_device))

    def posthoc_state(self) -> State:
        """Return the tensors that were fitted after training, named as in a saved model."""
        state = {f"step/{name}": tensor for name, tensor in self.steps.state_dict().items()}
        state |= {f"recentring/{n}": t for n, t in self.recentring.state_dict().items()}
        for index, curvature in enumerate(self.curvatures):
            state |= {f"curvature/{index}/{n}": t for n, t in curvature._asdict().items()}
        return state

    def batches(self, batches: Iterable[Batch]) -> Iterable[Batch]:
        """Return the same examples, in batches that suit the networks and their device."""
        if self.curvatures:  # Then all samples of a batch are in memory at once.
            return batches
        return self._evaluators[0].batches(batches)

    def is_uncertain(self, inference: Inference) -> bool:
        """Return whether its predictions have any epistemic uncertainty."""
        sampling = self.has_dropout and inference == "mc"
        return sampling or len(self.networks) > 1 or bool(self.curvatures)

    @contextmanager
    def predicting(
        self,
        inference: Inference,
        purpose: str = "test masks",
        by_row: bool = False,
        sample_count: int | None = None,
    ) -> Iterator[Callable[[Tensor], Any]]:
        """Yield a function from a batch of inputs to its predictive distribution.

        The dropout masks are the same each time that this is entered, so results repeat.

        Args:
            inference: `mc` to sample dropout masks, or `mean` to turn dropout off.
            purpose: Names the random stream that the masks are drawn from.
            by_row: Whether every row gets the same masks, so that its position changes nothing. A
                test set is better off without that, since its rows' sampling errors then cancel.
            sample_count: The number of masks. The default is the setting `test.samples`.
        """
        sampling = self.has_dropout and inference == "mc"
        sample_count = sample_count or int(self.spec.settings.test.samples)
        draws = sample_count if sampling or self.curvatures else 1
        combine = partial(self._recentred, inference) if self.recentring else self._combine
        pairs = list(zip(self._evaluators, (masks for _, masks in self.networks), strict=True))

        def samples(x: Tensor, evaluator: Evaluator, masks: Masks) -> Iterable[Tensor]:
            if not sampling:
                return self._samples(evaluator, x, "off")
            if not by_row:
                return self._samples(evaluator, x, masks, draws)
            rows: list[Tensor] = []
            for row in x:
                with evaluator.network.noise_for(purpose):
                    rows += self._samples(evaluator, row.expand(draws, *row.shape), masks)
            return torch.stack(rows, dim=1).unbind()

        @torch.no_grad()
        def predict(x: Tensor) -> Any:
            x = self._evaluators[0].on_device(x)
            prediction: Prediction | Linearised
            if self.curvatures:
                layers = [
                    LastLayer(curvature, self._features(pair[0], x), list(samples(x, *pair)))
                    for curvature, pair in zip(self.curvatures, pairs, strict=True)
                ]
                prediction = Linearised(layers, combine, draws)
            else:
                each = zip(*(samples(x, *pair) for pair in pairs), strict=True)
                prediction = combine(chain.from_iterable(each))
            return self.steps[inference](prediction) if self.steps else prediction

        with ExitStack() as contexts:
            if self.spec.mixed:
                # Autocast keeps its bfloat16 copies of the weights until its outermost use ends.
                contexts.enter_context(autocast(self.device, False))
            for network, _ in self.networks:
                contexts.enter_context(network.noise_for(purpose))
            yield predict

    @torch.no_grad()
    def measure_curvatures(self, data: DataModule) -> None:
        """Measure each network's last-layer curvature on the training rows, for `+laplace`."""

        def batches(evaluator: Evaluator) -> Iterator[tuple[Tensor, Mixture | Probabilities]]:
            for x in (evaluator.on_device(x) for x, _ in data.train_pass()):
                outputs = self._samples(evaluator, x, "off")
                yield self._features(evaluator, x), self._combine(outputs)

        self.curvatures = [Curvature.of(batches(evaluator)) for evaluator in self._evaluators]

    def fit_recentring(self, inference: Inference, data: DataModule) -> None:
        """Fit the correction of the mean to the networks' own predictions.

        It takes only `validation.samples` masks, since the sampling errors cancel over the rows.
        """
        count = int(self.spec.settings.validation.samples)
        with self.predicting(inference, "validation masks", sample_count=count) as predict:
            training = (predict(x).points(y) for x, y in self.batches(data.train_pass()))
            validation = (predict(x).points(y) for x, y in data.val_dataloader())
            self.recentring[inference].fit(training, validation)  # type: ignore[operator]

    def fit_step(self, inference: Inference, base: "Predictor", data: DataModule) -> None:
        """Fit the post-hoc step to what `base`, which has no step, predicts for validation rows."""
        step = STEPS[str(self.card.step)]
        rows = data.calibration_pass() if step.calibrates else data.val_dataloader()
        with base.predicting(inference, "validation masks") as predict:
            if step.linearises:
                batches = ((predict(x), y.to(self.device)) for x, y in rows)
            else:
                batches = (predict(x).points(y) for x, y in base.batches(rows))
            self.steps[inference].fit(batches)  # type: ignore[operator]

    def _samples(
        self, evaluator: Evaluator, x: Tensor, masks: Masks, count: int = 1
    ) -> Iterator[Tensor]:
        self.passes += 0 if self.spec.estimator else count * len(x)
        return evaluator.samples(x, masks, count)

    def _features(self, evaluator: Evaluator, x: Tensor) -> Tensor:
        self.passes += len(x)
        with autocast(self.device, True) if self.spec.mixed else nullcontext():
            return evaluator.network.features(x)

    def _recentred(self, inference: Inference, samples: Iterable[Tensor]) -> Mixture:
        prediction: Mixture = self.recentring[inference](self._combine(samples))
        return prediction

    def _combine(self, samples: Iterable[Tensor]) -> Mixture | Probabilities:
        prediction: Mixture | Probabilities = self.likelihood.combine(samples)
        if isinstance(prediction, Mixture):
            return replace(prediction, floor=self.floor)
        return prediction


def describe_model(
    spec: NetworkSpec, fits: Sequence[FitSpec], data: DataModule, step: str | None = None
) -> ModelCard:
    """Return the card of the model that these fits make up. `spec` is the study's network."""
    fitted = data.preprocessing()
    return ModelCard(
        model=spec.model,
        code=spec.code,
        estimator=spec.estimator.name if spec.estimator else None,
        info=spec.info,
        settings=flatten(spec.settings),
        seed=fits[0].seed,
        networks=[
            NetworkCard(replica=fit.replica, rule=fit.rule, settings=dict(fit.settings))
            for fit in fits
        ],
        step=step,
        input=data.input,
        columns=fitted.columns,
        size=fitted.size,
        fingerprint=fitted.fingerprint,
        quick_masks=True,
    )


def network_spec(card: ModelCard) -> NetworkSpec:
    """Return the description of a saved model's network, on whichever device this machine has."""
    settings = load_study(card.settings, ["train.device=auto"])
    estimator = METHODS[card.estimator].estimator if card.estimator else None
    return NetworkSpec(card.info, card.model, settings, card.code, estimator)


def with_prefix(prefix: str, tensors: State) -> State:
    """Return the tensors whose names begin with `prefix`, with that prefix removed."""
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
