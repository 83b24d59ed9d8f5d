"""Training steps of a stack, in torch. They do what the Lightning engine and its rules do."""

from collections.abc import Sequence

import torch
from torch import Tensor

from study.core.optimiser import ADAM_BETAS, ADAM_EPSILON, schedule
from study.core.specs import NetworkSpec
from study.dropout.maths import Masks
from study.engines.rate_settings import heldout_step, kl_factors, rate_lr
from study.engines.stack.blocks import Block
from study.engines.stack.network import MlpStack
from study.likelihoods import likelihood_for
from study.likelihoods.regression import beta_weights

TRAINING_MASKS: dict[str, Masks] = {
    "off": "off",
    "fixed": "bernoulli",
    "annealed": "bernoulli",
    "late": "bernoulli",
    "elbo": "relaxed",
    "heldout": "bernoulli",
}
"""The kind of mask that the weights train under, for each rate rule that the stack supports."""


class TorchSteps:
    """The optimiser of a stack, which takes training steps in torch on any device.

    The members' losses are summed, so each gets the gradient that it would get alone.
    """

    def __init__(self, stack: MlpStack, spec: NetworkSpec, rule: str, targets: int) -> None:
        self.stack, self.spec, self.masks = stack, spec, TRAINING_MASKS[rule]
        self.likelihood, self.heldout = likelihood_for(spec), heldout_step(spec.settings)
        kl_weight, self.length_scale = kl_factors(spec.settings, rule)
        self.kl_scale = kl_weight / targets
        self.rate_lr = rate_lr(spec.settings, rule)
        groups = [{"params": [stack.weights]}, {"params": [stack.logits]}]
        # Adam skips a group that has no gradient.
        self.adam = torch.optim.Adam(groups, betas=ADAM_BETAS, eps=ADAM_EPSILON, fused=True)

    def __call__(self, block: Block) -> Tensor:
        """Take the block's steps, and return each member's sum of losses."""
        totals = torch.zeros_like(self.stack.logits[:, 0])
        heldout = zip(*(part.unbind(1) for part in block.heldout or ()), strict=True)
        train, logits = self.spec.settings.train, self.stack.logits
        peak_lrs = float(train.lr), self.rate_lr
        inputs, targets = block.train
        for step, x, y in zip(block.steps, inputs.unbind(1), targets.unbind(1), strict=True):
            for group, lr in zip(self.adam.param_groups, peak_lrs, strict=True):
                group["lr"] = schedule(train, step) * lr
            totals += self._backward(x, y)
            if block.heldout and step % self.heldout.every == 0:
                self._heldout_backward(*next(heldout))
                with self.heldout.stepping([logits], step):
                    self.adam.step()
            else:
                self.adam.step()
            self.stack.zero_grad()
            if block.logits is not None:
                logits.data.copy_(block.logits[:, step - block.steps.start])
        return totals

    def keep(self, positions: Sequence[int]) -> None:
        """Keep only the members at these positions."""
        for state in self.adam.state.values():
            for moment in ("exp_avg", "exp_avg_sq"):
                state[moment] = state[moment][list(positions)]

    def _backward(self, x: Tensor, y: Tensor) -> Tensor:
        stack, settings = self.stack, self.spec.settings
        stack.logits.requires_grad_(self.masks == "relaxed")
        outputs = stack(x, self.masks)
        nll = self.likelihood.nll(outputs, y)
        if self.spec.beta:
            nll = nll * beta_weights(outputs, self.spec.beta)
        nll.mean(1).add(stack.kl(self.length_scale), alpha=self.kl_scale).sum().backward()
        if settings.train.clip and (gradient := stack.weights.grad) is not None:
            norms = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
            gradient.mul_((settings.train.clip / norms).clamp_(max=1))
        return nll.detach().mean(1)

    def _heldout_backward(self, x: Tensor, y: Tensor) -> None:
        def nll(samples: Tensor) -> Tensor:
            return self.likelihood.combined_nll(samples, y).mean(1).sum()

        count, logits = self.heldout.samples, self.stack.logits
        logits.requires_grad_(True)
        logits.grad = self.heldout.prior.gradient(logits.detach(), torch.zeros_like(logits))
        outputs = self.stack(torch.cat([x] * count, dim=1), "gaussian")
        samples = outputs.unflatten(2, (count, -1)).movedim(2, 0)
        self.heldout.loss(nll, samples).backward(inputs=[logits])
