"""Learns a converted model's dropout rates beside any optimiser of its weights."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from study.dropout.kl import kl_divergence
from study.dropout.layers import dropout_layers, leaders
from study.dropout.maths import logit_bounds
from study.dropout.rows import constant
from study.dropout.saving import adopt_peft_models
from study.rates import mistakes, schedules
from study.rates.batches import moved_to
from study.rates.distributed import is_distributed, mean_over_processes, without_ddp
from study.rates.gradients import add_penalty_gradient, heldout_gradients
from study.rates.heldout import HeldoutStep
from study.rates.prior import SHRINKAGE, WEIGHT, RatePrior
from study.rates.validation import Forward, Loss, Validation


class RateOptimizer:
    """An optimiser of a converted model's dropout rates, which runs beside that of its weights.

    With `heldout` it follows the held-out rule: the rates descend the NLL of Monte Carlo
    predictions on validation batches. Without it, they follow the paper's objective: the training
    loss plus the KL term.

    Call `step` once per step of your own optimiser: after the last `backward`, and before clipping
    and `optimiser.step()`. Your optimiser may hold the rates' logits, and never moves them.

    Args:
        model: A model that `convert` has returned, or one built with `ConcreteDropout`. It may be
            compiled, or wrapped in `DistributedDataParallel`.
        heldout: A loader or a list of validation batches. Each is a tuple that ends in the targets,
            or a dict that has them under "labels", "label", "targets", "target" or "y".
        steps: The number of times that `step` will be called, over which the learning rate warms up
            and decays. Without it, the learning rate is a constant 0.05.
        targets: The number of training targets, N. With it, `step` adds the gradient of KL / N,
            which decays the weights, so your loss should be a mean NLL. The paper's objective needs
            either this or `kl_divergence(model, length_scale) / N` in your loss, and both at once
            are an error. The held-out rule needs neither.
        forward: A function `forward(model, batch)` that returns the outputs for a held-out batch: a
            tensor, or a tuple or dict of them. By default the model is called on the batch's
            inputs.
        nll: A function `nll(samples, targets)` that returns the mean NLL of the samples' combined
            prediction. The samples are those outputs stacked along a new first axis, as in
            (samples, batch, classes). The default handles classes, pixels, tokens, binary labels
            and numbers.
        shift_labels: Whether each output predicts the next token's label, for the default `nll`. It
            is inferred for a causal language model from transformers.
        lr: The peak learning rate of the logits. Given `steps`, the default is 0.4 with `heldout`
            and 0.1 without, as in a study.
        schedule: A function from a step, counted from 0, to the share of `lr` that it gets.
        length_scale: The prior's length scale, which sets the strength of the weight decay. It
            needs `targets`, and is then 1 by default.
        kl: A function `kl(model, length_scale)` that returns the KL term.
        every: The number of weight steps per held-out step.
        samples: The number of dropout samples per held-out step. Above 2, it is rounded up to a
            multiple of 4.
        bounds: The lowest and the highest rate that a held-out step may give.
        prior_weight: How strongly held-out rates are pulled towards 0.2, or towards a pretrained
            model's own rates.
        shrinkage: How strongly held-out rates are pulled towards one shared rate.
        repeat_rows: Whether to draw many samples in one pass, by repeating the rows of a tuple's
            inputs. That is faster for small networks.
        autocast: A function that returns the context in which held-out batches run, as for mixed
            precision.

    Attributes:
        logits: The scalar parameters that hold the rates, one for each group of tied layers.
        steps_done: The number of times that `step` has been called.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from study import RateOptimizer, convert, dropout_rates
        >>> x, y = torch.randn(128, 8), torch.randint(2, (128,))
        >>> model = convert(nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2)))
        >>> optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
        >>> rates = RateOptimizer(model, heldout=[(x[64:], y[64:])], steps=20)
        >>> for _ in range(20):
        ...     optimiser.zero_grad()
        ...     nn.functional.cross_entropy(model(x[:64]), y[:64]).backward()
        ...     rates.step()
        ...     optimiser.step()
        >>> learned = dropout_rates(model)
    """

    def __init__(
        self,
        model: nn.Module,
        heldout: Iterable[Any] | None = None,
        *,
        steps: int | None = None,
        targets: float | None = None,
        forward: Forward | None = None,
        nll: Loss | None = None,
        shift_labels: bool | None = None,
        lr: float | None = None,
        schedule: Callable[[int], float] | None = None,
        length_scale: float | None = None,
        kl: Callable[[Any, float], Tensor] = kl_divergence,
        every: int = 4,
        samples: int = 4,
        bounds: tuple[float, float] = (0.0, 0.9),
        prior_weight: float = WEIGHT,
        shrinkage: float = SHRINKAGE,
        repeat_rows: bool = False,
        autocast: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        mistakes.check_at_least("steps", steps, 1)
        mistakes.check_at_least("targets", targets, 1)
        mistakes.check_at_least("every", every, 1)
        mistakes.check_at_least("samples", samples, 2)
        mistakes.check_at_least("prior_weight", prior_weight, 0)
        mistakes.check_at_least("shrinkage", shrinkage, 0)
        if not 0 <= bounds[0] <= bounds[1] < 1 or bounds[1] == 0:
            raise ValueError(f"bounds must be two rising rates from 0 to below 1, not {bounds}.")
        if length_scale is not None and targets is None:
            raise ValueError("length_scale needs targets=N, the number of training targets.")

        # Held-out passes go past DDP, which would otherwise wait for the weights' gradients.
        self._model = without_ddp(model)
        self._unfrozen = set(adopt_peft_models(self._model))
        self._steps, self._schedule = steps, schedule
        self._length_scale = 1.0 if length_scale is None else length_scale
        self._kl, self._autocast = kl, autocast
        self._lr = _default_lr(heldout is not None, steps) if lr is None else lr
        self.targets = targets
        self.steps_done = 0

        warmup, prior = schedules.rate_warmup_steps(steps), RatePrior(prior_weight, shrinkage)
        self._heldout_step = HeldoutStep(samples, every, logit_bounds(*bounds), warmup, prior)
        self._finite_check = mistakes.FiniteGradientCheck()
        self._validation = None
        if heldout is not None:
            self._validation = Validation(
                self._model, heldout, forward, nll, repeat_rows, shift_labels
            )

        layers = dropout_layers(self._model)
        self._layers = [each for each in layers.values() if isinstance(each.logit, nn.Parameter)]
        self._leaders = [each for each in leaders(layers).values() if each in self._layers]
        self.logits = [layer.logit for layer in self._leaders]
        if not any(logit.requires_grad for logit in self.logits):
            raise ValueError(
                "The model has no rate to learn. Use convert(network), and freeze any layers "
                "before that, or their rates freeze with them."
            )
        for layer in self._layers:
            # Held-out rates need no gradient from the training loss, so its masks are not relaxed.
            layer.training_masks = "relaxed" if heldout is None else "bernoulli"
            layer.touches_logit = is_distributed() and layer.logit.requires_grad
        self._needs_kl_in_loss = heldout is None and targets is None
        self._forget_kl_gradient()
        self._order_check = mistakes.StepOrderCheck(self.logits)
        self.adam = torch.optim.Adam(self.logits, self._lr, schedules.ADAM_BETAS, fused=True)

    @classmethod
    def check_options(cls, options: Mapping[str, Any]) -> None:
        """Raise a TypeError now for an argument that a callback would pass on only later."""
        inspect.signature(cls).bind_partial(**options)

    def step(self, loss_scale: float | None = None) -> None:
        """Add the KL term's gradient, step the rates if they are due, and clear their gradients.

        Args:
            loss_scale: The factor that the gradients still carry under a `GradScaler`. That is
                `scaler.get_scale()`, or 1 after `scaler.unscale_`.
        """
        self._keep_up_with_model()
        mistakes.check_masks_are_drawn(self._model, self._layers)
        if self._needs_kl_in_loss:
            mistakes.check_loss_has_kl_term(self._layers)
            self._needs_kl_in_loss = False  # Only the first step is checked.
        self._order_check.finish()
        learning = [logit for logit in self.logits if logit.requires_grad]
        self.adam.param_groups[0]["lr"] = self._lr * self._share_of_lr()
        for logit in self.logits:  # DDP does not average what was frozen when it was built.
            if logit in self._unfrozen and logit.grad is not None:
                logit.grad = mean_over_processes(logit.grad)
        self.add_kl_gradient(loss_scale)
        with torch.enable_grad():
            if self._validation is None:
                self._step_on_objective(learning, loss_scale)
            elif learning and self.steps_done % self._heldout_step.every == 0:
                self._step_on_heldout(learning, self._validation)
        # An optimiser skips a parameter that has no gradient, its weight decay included.
        self.adam.zero_grad()
        self.steps_done += 1

    def add_kl_gradient(self, loss_scale: float | None = None) -> None:
        """Add the gradient of KL / N, if there are `targets`. `step` does this itself."""
        if self.targets is None:
            return
        mistakes.check_loss_lacks_kl_term(self._layers)
        with torch.enable_grad():
            weight = (loss_scale or 1.0) / self.targets
            penalty = self._kl(self._model, self._length_scale) * weight
            add_penalty_gradient(penalty, self._model, self.logits)
        self._forget_kl_gradient()

    def state_dict(self) -> dict[str, Any]:
        """Return what resuming needs. The rates themselves are in the model's `state_dict`."""
        position = 0 if self._validation is None else self._validation.position
        return {"steps": self.steps_done, "adam": self.adam.state_dict(), "position": position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from what `state_dict` returned."""
        # A checkpoint of an earlier release has no position. It may lack Adam's state too, or
        # have one that leaves out the frozen rates.
        self.steps_done = state["steps"]
        if self._validation is not None:
            self._validation.seek(state.get("position", 0))
        if not (saved := state.get("adam")):
            return
        places = list(range(len(self.logits)))
        if len(saved["param_groups"][0]["params"]) < len(places):
            places = [place for place in places if self.logits[place].requires_grad]
        moments = {places[index]: value for index, value in saved["state"].items()}
        self.adam.load_state_dict(self.adam.state_dict() | {"state": moments})

    def _step_on_objective(self, logits: list[Tensor], loss_scale: float | None) -> None:
        gradients = [logit.grad for logit in logits if logit.grad is not None]
        if self.steps_done == 0 and not gradients:
            raise ValueError(
                "The loss depends on no rate. Call step() after backward(), on a loss of the "
                "converted network."
            )
        if loss_scale is not None and gradients:
            # A GradScaler waits for the GPU in each step anyway, so one more reading costs little.
            if not torch.stack([each.to(gradients[0]) for each in gradients]).isfinite().all():
                return  # An overflow, for which the weights skip their step too.
            torch._foreach_div_(gradients, loss_scale)
        self.adam.step()

    def _step_on_heldout(self, logits: list[Tensor], validation: Validation) -> None:
        batch, step = moved_to(logits[0].device, validation.next_batch()), self._heldout_step

        def draw() -> Any:
            with self._autocast():
                return validation.samples(batch, step.samples // 2)

        def loss(samples: Any) -> Tensor:
            return step.loss(lambda some: validation.loss(some, batch), samples)

        gradients = mean_over_processes(heldout_gradients(self._model, logits, draw, loss))
        self._finite_check.note(gradients)
        # One overflow in float16 must not spoil Adam's moments for good.
        gradients = gradients.nan_to_num(0.0, 0.0, 0.0)
        gradients += self._prior_gradient(gradients)
        for logit, gradient in zip(logits, gradients, strict=True):
            logit.grad = gradient.to(logit.dtype)
        with step.stepping(logits, self.steps_done):
            self.adam.step()

    def _prior_gradient(self, like: Tensor) -> Tensor:
        """Return the prior's gradient by each logit that is not frozen."""
        layers = [layer for layer in self._leaders if layer.logit.requires_grad]
        logits = torch.stack([layer.logit.detach().to(like) for layer in layers])
        own_rates = constant([layer.pretrained_rate for layer in layers], like.dtype, like.device)
        return self._heldout_step.prior.gradient(logits, own_rates)

    def _share_of_lr(self) -> float:
        step, steps = self.steps_done, self._steps
        if self._schedule is not None:
            return self._schedule(step)
        if steps is None:
            return 1.0
        return schedules.warmup_factor(step, steps) * schedules.cosine_factor(step, steps)

    def _keep_up_with_model(self) -> None:
        """Move or cast Adam's state, if the model has been moved or cast since the last step."""
        for layer, logit in zip(self._leaders, self.logits, strict=True):
            if layer.logit is not logit:
                raise RuntimeError(
                    "The model's parameters were replaced. Make a new RateOptimizer."
                )
            moment = self.adam.state.get(logit, {}).get("exp_avg", logit)
            if (moment.dtype, moment.device) != (logit.dtype, logit.device):
                self.adam.load_state_dict(self.adam.state_dict())  # Loading casts the moments.

    def _forget_kl_gradient(self) -> None:
        for layer in self._layers:
            layer.has_kl_gradient = False


def _default_lr(is_heldout: bool, steps: int | None) -> float:
    if steps is None:
        return schedules.CONSTANT_LR
    return schedules.PEAK_LR * schedules.HELDOUT_LR_FACTOR if is_heldout else schedules.PEAK_LR
