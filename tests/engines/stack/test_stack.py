"""The stack against the same seeds alone, and against plain layers in a plain loop."""

import math
from itertools import pairwise

import pytest
import torch
from torch import nn
from torch.nn import functional

from datamodules.core.dataset import LoaderSettings
from datamodules.core.seeding import Member
from study import ConcreteDropout, kl_divergence
from study.core.specs import Setup
from study.dropout import FixedDropout
from study.dropout.sampling import forcing
from study.engines.stack.noise import Noise, bernoulli_keep
from study.tasks import task_for
from study.training.module import StackModule
from study.training.networks import build_stack
from tests.helpers import fit, table, tiny

LEARNINGS = ["off", "fixed", "elbo", "heldout"]


def plain_network(row, widths, kind, rate):
    """The network of one member's row of weights, from the public layers."""
    layers = [nn.Linear(*pair) for pair in pairwise(widths)]
    nn.utils.vector_to_parameters(row.clone(), nn.ModuleList(layers).parameters())
    return nn.Sequential(*[m for layer in layers for m in (nn.SiLU(), kind(layer, rate))][1:])


def plain_nll(outputs, y):
    """Of the combined prediction of (samples, rows, outputs)."""
    if not y.is_floating_point():
        return functional.nll_loss(outputs.softmax(2).mean(0).log(), y)
    means, noise = outputs[..., 0], outputs[..., 1].exp() + 1e-6
    variance = noise.mean(0) + means.var(0, correction=0)
    return -torch.distributions.Normal(means.mean(0), variance.sqrt()).log_prob(y).mean()


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("learning", ["fixed", "elbo", "heldout"])
def test_the_stack_trains_as_plain_layers_do(learning, classes, float64, monkeypatch):
    settings, dataset = tiny("validation.checks=1", "train.warmup=0", "kl_weight=3"), table(classes)
    trained = fit(dataset, settings, learning, [4, 1])[1]

    member, train = Member(1), settings.train
    data = dataset.datamodule([member], LoaderSettings(20, 16, 1000))
    start = (
        build_stack(Setup(dataset, "mlp", settings).spec, data.input, data.members, [[0.2] * 3])
        .weights[0]
        .detach()
    )
    kind = FixedDropout if learning == "fixed" else ConcreteDropout
    model = plain_network(start, [4, 7, 5, classes or 2], kind, 0.2)
    weights = [p for name, p in model.named_parameters() if "logit" not in name]
    logits = [layer.logit for layer in model[::2]]
    groups = [{"params": weights, "lr": train.lr}, {"params": logits, "lr": train.rate_lr}]
    adam = torch.optim.Adam(groups, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 20)
    noise, heldout = Noise([member.seed_for("training masks")]), data.heldout_batches(32)

    def forward(x, masks):
        """Hands the stack's draws to the plain layers."""
        draws = (noise.draw(16 * len(x)).double().view(16, -1) + 0.5) / 65536
        per_layer = iter(draws.split([4, 7, 5]))
        with monkeypatch.context() as patch, forcing(model, masks):
            patch.setattr(torch, "rand", lambda *_, **__: next(per_layer).T.clone())
            return model(x)

    for step, ((x,), (y,)) in enumerate(data.train_dataloader()):
        adam.zero_grad()
        nll = plain_nll(forward(x, "relaxed" if learning == "elbo" else "bernoulli")[None], y)
        loss = nll + 3 * kl_divergence(model, settings.length_scale) / dataset.info.train_rows
        loss.backward(inputs=weights + logits * (learning == "elbo"))
        nn.utils.clip_grad_norm_(weights, train.clip)
        if learning == "heldout" and step % 4 == 0:
            (x,), (y,) = next(heldout)
            samples = forward(x.repeat(8, 1), "relaxed").view(8, len(x), -1)
            plain_nll(samples, y).backward(inputs=logits)
        adam.step()
        schedule.step()

    expected = {"weights": nn.utils.parameters_to_vector(weights), "logits": torch.stack(logits)}
    # The tolerance is for the 1e-6 that torch's clipping adds to the norm.
    torch.testing.assert_close(trained.state, expected, rtol=0, atol=1e-6)
    assert (abs(model[0].p - 0.2) > 0.005) == (learning != "fixed")


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("learning", LEARNINGS)
def test_a_member_matches_the_same_seed_alone(learning, classes, float64):
    stacked = fit(table(classes), tiny(), learning, [0, 1, 2])
    (alone,) = fit(table(classes), tiny(), learning, [1])
    torch.testing.assert_close(stacked[1].state, alone.state, rtol=0, atol=1e-11)
    assert [c.nll for c in stacked[1].checks] == pytest.approx([c.nll for c in alone.checks], 1e-11)
    assert not torch.allclose(stacked[0].state["weights"], alone.state["weights"])


@pytest.mark.parametrize("compiled", ["true", "false"])
def test_members_that_leave_do_not_affect_the_others(compiled):
    settings = tiny(f"train.compiled={compiled}")
    pruners = [None, lambda step, nll: step >= 10, None]
    diverged, pruned, survivor = fit(
        table(), settings, "heldout", [0, 1, 2], [math.nan, 0.2, 0.2], pruners
    )
    assert (diverged.status, diverged.checks[-1].step) == ("diverged", 5)
    assert (pruned.status, pruned.checks[-1].step) == ("pruned", 10)
    (alone,) = fit(table(), settings, "heldout", [2])
    assert survivor.status == "ok"
    torch.testing.assert_close(survivor.state, alone.state)


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize(("rows", "batch"), [(100, 8), (100, 50), (200, 8)])
def test_loss_less_mean_nll_is_kl_over_n(classes, rows, batch, float64):
    settings, dataset = tiny(), table(classes, rows)
    data = dataset.datamodule([Member(0)], LoaderSettings(1, batch, 1000))
    stack = build_stack(Setup(dataset, "mlp", settings).spec, data.input, data.members, [[0.2] * 3])
    module = StackModule(stack, task_for(dataset.info), data, settings, "elbo")
    x, y = next(data.train_batches())
    with stack.noise_for("one draw"):
        loss = module.loss(x, y)
    with stack.noise_for("one draw"):
        nll = plain_nll(stack(x, "relaxed").mT, y[0])
    plain = plain_network(stack.weights[0].detach(), [4, 7, 5, classes or 2], ConcreteDropout, 0.2)
    kl = kl_divergence(plain, settings.length_scale).item()
    assert (loss - nll).item() == pytest.approx(kl / (0.72 * rows), rel=1e-9)


@pytest.mark.parametrize("p", [0.0, 0.0005, 0.2, 0.7])
def test_sixteen_bit_masks_drop_at_the_rate(p):
    every_draw = torch.arange(65536).to(torch.uint16)
    dropped = 1 - bernoulli_keep(every_draw, torch.tensor(p).logit()).mean().item()
    assert dropped == pytest.approx(p, abs=0.51 / 65536)
