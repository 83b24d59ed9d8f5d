"""Lets a user's own rate rule set the rates during a training.

`study.methods.own` says how to write such a rule, and `TrainingView` is what the rule is given.
"""

from collections.abc import Collection, Mapping
from typing import Any, SupportsFloat

import torch
from torch import Tensor, nn

from datamodules.core.datamodule import evenly_spaced
from datamodules.core.splits import Indices
from study.dropout.modes import evaluating
from study.engines.checks import History, validate
from study.engines.lightning.rules import GivenRates, Training
from study.engines.sampling import Evaluator
from study.models.randomness import all_seeded

Rates = SupportsFloat | Mapping[str, SupportsFloat]
"""One rate for all layers, or rates by layer name. A layer that is not named keeps its rate."""

_LOWEST_LOGIT = -1000.0  # It stands for a rate of 0, as in the study's own schedules.


class OwnRule(GivenRates):
    """A callback that asks the user's rule for the rates before the first step and after each.

    A rule is made with one rate. So where a search starts the layers at different rates, each of
    those gets an instance of the rule, which moves only the layers that started there.
    """

    def __init__(self, training: Training, history: History) -> None:
        super().__init__(training, "bernoulli", lambda _step: self.logits)
        code = training.network.spec.code.rule
        assert code is not None
        self.history = history
        self.logits = _as_logits(training.start_rates)
        layers_by_start: dict[float, list[str]] = {}
        for name, rate in zip(training.network.layers, training.start_rates, strict=True):
            layers_by_start.setdefault(rate, []).append(name)
        with all_seeded(history.member.seed_for("rate rule")):
            self._rules = [(code.load()(rate), names) for rate, names in layers_by_start.items()]

    @property
    def rates(self) -> dict[str, float]:
        """The present rate of each layer."""
        names = self.training.network.layers
        return dict(zip(names, self.logits.sigmoid().tolist(), strict=True))

    def on_train_start(self, *arguments: Any) -> None:
        super().on_train_start(*arguments)
        self._ask(steps_done=0)
        self.history.first_rates = list(self.rates.values())

    def on_train_batch_end(self, *_: Any) -> None:
        self._ask(self.training.step + 1)  # The engine counts the step in a later callback.

    def loss_on(self, rows: Indices, rates: Rates | None, layers: Collection[str]) -> float:
        """Measure the study's metric on these rows as a validation does, and charge for it."""
        network, data = self.training.network, self.training.data
        settings = network.spec.settings
        if network.spec.code.rule_is_scheduled:
            raise ValueError("a rule with `scheduled = True` may depend only on the step")
        samples = int(settings.validation.samples) if settings.inference == "mc" else 1
        self.history.further_passes += rows.shape[-1] * samples
        self._move_rates(self._logits_for(rates, layers))
        with torch.no_grad(), evaluating(network):
            evaluator = Evaluator(network, network.constant.device)
            batches = data.in_order(rows)
            (losses,) = validate(evaluator, batches, network.spec, "fixed", data.target_scales)
        self._move_rates(self.logits)
        assert losses.nll is not None
        return losses.nll if losses.other_loss is None else losses.other_loss

    def _ask(self, steps_done: int) -> None:
        with all_seeded(self.history.member.seed_for(f"rate rule {steps_done}")):
            try:
                for rule, layers in self._rules:
                    rates = rule.rates(TrainingView(self, steps_done, layers))
                    self.logits = self._logits_for(rates, layers)
            except ValueError:
                # NaN weights give NaN rates. The fit has then diverged, and the rule is blameless.
                if all(weight.isfinite().all() for weight in self.training.network.parameters()):
                    raise
        self._move_rates(self.logits)

    def _logits_for(self, rates: Rates | None, layers: Collection[str]) -> Tensor:
        """Return the logits of all layers, of which only `layers` take these rates."""
        if rates is None:
            return self.logits
        present = self.rates
        wanted = rates if isinstance(rates, Mapping) else dict.fromkeys(present, rates)
        for name, rate in wanted.items():
            if name not in present:
                raise ValueError(f"there is no layer {name!r}. The layers are {list(present)}")
            if not 0 <= float(rate) < 1:
                raise ValueError(f"a rate must be at least 0 and below 1, not {float(rate)}")
        changed = {name: float(rate) for name, rate in wanted.items() if name in layers}
        return _as_logits(list((present | changed).values()))


class TrainingView:
    """The argument of a user's `rates(training)`: the training so far, without its test rows.

    Example:
        A rule that halves its rate whenever that lowers the validation loss::

            def rates(self, training):
                if training.step % 50 == 0:
                    self.p = min(self.p, self.p / 2, key=training.validation_loss)
                return self.p
    """

    def __init__(self, rule: OwnRule, step: int, layers: Collection[str]) -> None:
        self._rule, self._data, self._layers = rule, rule.training.data, layers
        self.step = step
        """The number of steps that are done."""
        self.steps = int(rule.training.network.spec.settings.train.steps)
        """The number of steps of the whole training."""
        self.network: nn.Module = rule.training.network.network
        """The module that is training."""
        self.rates = rule.rates
        """The present rate of each layer, by name."""

    def validation_loss(self, rates: Rates | None = None) -> float:
        """Return the study's metric on the validation rows, with the sign at which lower is better.

        Every call draws the same masks, and is added to the method's compute.

        Args:
            rates: The rates to try: one for all layers, or a dict by layer name. By default the
                present ones. Trying rates does not change those that the network trains at.

        Raises:
            ValueError: If a rate is outside [0, 1), a layer is unknown, or the rule is `scheduled`.
        """
        return self._rule.loss_on(self._data.validation_subset, rates, self._layers)

    def training_loss(self, rates: Rates | None = None) -> float:
        """Return what `validation_loss` does, but for as many evenly spaced training rows."""
        rows, count = self._data.train_rows, self._data.validation_subset.shape[-1]
        spaced = evenly_spaced(rows.T, count).T  # Along the last axis.
        return self._rule.loss_on(spaced, rates, self._layers)


def _as_logits(rates: Any) -> Tensor:
    return torch.tensor(rates, dtype=torch.float64).logit().clamp(min=_LOWEST_LOGIT)
