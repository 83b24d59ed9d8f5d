"""One training step of a stack, in torch. It does what the Lightning engine and its rules do."""

from collections.abc import Sequence

import torch

from datamodules.core.datamodule import Batch
from study.core.optimiser import ADAM_BETAS, ADAM_EPSILON
from study.core.specs import NetworkSpec
from study.dropout.maths import Masks, logit_of
from study.engines.stack.network import MlpStack
from study.likelihoods import likelihood_for

TRAINING_MASKS: dict[str, Masks] = {
    "off": "off",
    "fixed": "bernoulli",
    "elbo": "relaxed",
    "heldout": "bernoulli",
}


class TorchStep:
    """Members' losses are summed, so each gets the gradient that it would get alone."""

    def __init__(self, stack: MlpStack, spec: NetworkSpec, rule: str, targets: int) -> None:
        self.stack, self.settings, self.masks = stack, spec.settings, TRAINING_MASKS[rule]
        self.likelihood = likelihood_for(spec.info)
        self.kl_scale = spec.settings.kl_weight / targets
        groups = [{"params": [stack.weights]}, {"params": [stack.logits]}]
        # Adam skips a group that has no gradient.
        self.adam = torch.optim.Adam(groups, betas=ADAM_BETAS, eps=ADAM_EPSILON, fused=True)

    def __call__(self, batch: Batch, heldout: Batch | None, share: float) -> None:
        """`share` is the schedule's, of the peak learning rates."""
        stack, train, (x, y) = self.stack, self.settings.train, batch
        for group, lr in zip(self.adam.param_groups, (train.lr, train.rate_lr), strict=True):
            group["lr"] = share * lr
        stack.logits.requires_grad_(self.masks == "relaxed")
        nll = self.likelihood.nll(stack(x, self.masks), y).mean(1)
        nll.add(stack.kl(self.settings.length_scale), alpha=self.kl_scale).sum().backward()
        if train.clip and (gradient := stack.weights.grad) is not None:
            norms = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
            gradient.mul_((train.clip / norms).clamp_(max=1))
        if heldout:
            self._heldout_backward(heldout)
        self.adam.step()
        stack.weights.grad = stack.logits.grad = None
        if heldout:
            options = self.settings.heldout
            stack.logits.data.clamp_(logit_of(options.low), logit_of(options.high))

    def keep(self, positions: Sequence[int]) -> None:
        for state in self.adam.state.values():
            for moment in ("exp_avg", "exp_avg_sq"):
                state[moment] = state[moment][list(positions)]

    def _heldout_backward(self, batch: Batch) -> None:
        (x, y), count = batch, int(self.settings.heldout.samples)
        self.stack.logits.requires_grad_(True)
        outputs = self.stack(torch.cat([x] * count, dim=1), "relaxed")
        samples = outputs.unflatten(2, (count, -1)).movedim(2, 0)
        self.likelihood.combined_nll(samples, y).mean(1).sum().backward(inputs=[self.stack.logits])
