"""The Lightning engine against the public layers in a plain loop."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from datamodules.core.seeding import Member
from study import kl_divergence
from study.dropout.modes import forcing
from study.engines.lightning import engine
from study.models.building import build_network
from tests.helpers import FIRST_RECIPE, fit, setup_of, table, tiny


def plain_nll(outputs, y):
    """Return the mean NLL of the combined prediction of (samples, rows, outputs)."""
    if not y.is_floating_point():
        return functional.nll_loss(outputs.softmax(2).mean(0).log(), y)
    means, noise = outputs[..., 0], outputs[..., 1].exp() + 1e-6
    variance = noise.mean(0) + means.var(0, correction=0)
    return -torch.distributions.Normal(means.mean(0), variance.sqrt()).log_prob(y).mean()


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "rows", "batch"), [(0, 100, 8), (3, 100, 50), (3, 200, 8)])
@pytest.mark.parametrize("rule", ["fixed", "elbo", "heldout"])
def test_it_minimises_the_mean_nll_plus_kl_over_n(rule, classes, rows, batch, float64):
    options = "validation.checks=1", "train.warmup=0", "kl_weight=3", f"train.batch_size={batch}"
    settings, dataset = tiny(*options, *FIRST_RECIPE), table(classes, rows)
    (trained,) = fit(dataset, settings, rule, [1], engine="lightning")

    spec, train = setup_of(dataset, settings).network, settings.train
    data = dataset.datamodule(Member(1), spec.loading())
    model, _ = build_network(spec, data.input, Member(1), [0.2] * 3)
    weights = [p for name, p in model.named_parameters() if ".layer." in name]
    logits = [layer.logit for layer in model.layers.values()]
    rate_lr = train.rate_lr * (4 if rule == "heldout" else 1)
    groups = [{"params": weights, "lr": train.lr}, {"params": logits, "lr": rate_lr}]
    adam = torch.optim.Adam(groups, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 20)
    heldout = data.heldout_batches(16)
    for step, (x, y) in enumerate(data.train_dataloader()):
        adam.zero_grad()
        with forcing(model, "relaxed" if rule == "elbo" else "bernoulli"):
            nll = plain_nll(model(x)[None], y)
        loss = nll + 3 * kl_divergence(model, settings.length_scale) / (0.72 * rows)
        loss.backward(inputs=weights + logits * (rule == "elbo"))
        nn.utils.clip_grad_norm_(weights, train.clip)
        steps_rates = rule == "heldout" and step % 4 == 0
        if steps_rates:
            x, y = next(heldout)
            halves = []
            for masks in ("gaussian", "mirrored"):
                with forcing(model, masks):
                    halves.append(model(x.repeat(4, 1)))
            samples = torch.cat(halves).view(8, len(x), -1)
            of_halves = plain_nll(samples[0::2], y) + plain_nll(samples[1::2], y)
            (2 * plain_nll(samples, y) - of_halves / 2).backward(inputs=logits)
            for logit in logits:
                logit.grad /= logit.detach().exp()
        adam.step()
        for logit in logits if steps_rates else ():
            logit.data.clamp_(max=math.log(0.2 / 0.8) if step == 0 else math.log(9))
        schedule.step()

    torch.testing.assert_close(trained.state, dict(model.state_dict()), rtol=0, atol=1e-9)
    assert any(abs(layer.p - 0.2) > 0.005 for layer in model.layers.values()) == (rule != "fixed")


def test_the_entropy_weight_scales_the_entropy_and_not_the_weight_penalty(float64):
    options = "validation.checks=1", "train.warmup=0", "train.clip=null", "length_scale=0.7"
    settings, dataset = tiny(*FIRST_RECIPE, *options, "kl.entropy_weight=30"), table(3, 100)
    (trained,) = fit(dataset, settings, "elbo", [1], engine="lightning")

    spec, train = setup_of(dataset, settings).network, settings.train
    data = dataset.datamodule(Member(1), spec.loading())
    model, _ = build_network(spec, data.input, Member(1), [0.2] * 3)
    weights = [p for name, p in model.named_parameters() if ".layer." in name]
    logits = [layer.logit for layer in model.layers.values()]
    groups = [{"params": weights, "lr": train.lr}, {"params": logits, "lr": train.rate_lr}]
    adam = torch.optim.Adam(groups, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 20)
    for x, y in data.train_dataloader():
        adam.zero_grad()
        with forcing(model, "relaxed"):
            nll = plain_nll(model(x)[None], y)
        kl = 0
        for layer in model.layers.values():
            p, weight = layer.logit.sigmoid(), layer.layer.weight
            entropy = -p * p.log() - (1 - p) * (1 - p).log()
            kl += 0.7**2 * weight.square().sum() / (2 * (1 - p)) - 30 * weight.shape[1] * entropy
        (nll + kl / 72).backward()
        adam.step()
        schedule.step()

    torch.testing.assert_close(trained.state, dict(model.state_dict()), rtol=0, atol=1e-7)


def test_the_default_recipe_is_the_beta_nll_of_student_t_noise_on_an_embedding(float64):
    options = "validation.checks=1", "train.warmup=0", "length_scale=0.7", "model.hidden=[]"
    settings, dataset = tiny(*options), table(whole=True)
    (trained,) = fit(dataset, settings, "off", [1], engine="lightning")

    spec = setup_of(dataset, settings).network
    data = dataset.datamodule(Member(1), spec.loading())
    model, _ = build_network(spec, data.input, Member(1))
    frequencies, layer = model.network.embedding.frequencies, model.network.input.layer
    parameters = [frequencies, layer.weight, layer.bias, model.dof]
    adam = torch.optim.Adam(parameters, settings.train.lr, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 20)
    half_a_whole_number = 0.5 / dataset.targets[data.train_rows].std()
    for x, y in data.train_dataloader():
        angles = (4 * torch.pi * x[:, :, None] * frequencies).flatten(1)
        mean, raw = layer(torch.cat([x, angles.sin(), angles.cos()], 1)).T
        scale = (raw.exp() + half_a_whole_number**2 + 1e-6).sqrt()
        nll = -torch.distributions.StudentT(3 + (model.dof + 2).exp(), mean, scale).log_prob(y)
        weights = (scale * (scale**-2).sum() / (1 / scale).sum()).detach()
        kl = 0.7**2 / 2 * (layer.weight.square().sum() + 40 * frequencies.square().sum())
        adam.zero_grad()
        ((weights * nll).mean() + kl / data.train_targets).backward()
        nn.utils.clip_grad_norm_(parameters, 1)
        adam.step()
        schedule.step()
    expected = dict(model.state_dict(), grid=torch.tensor(2 * half_a_whole_number))
    torch.testing.assert_close(trained.state, expected, rtol=0, atol=1e-9)


def test_missing_weights_are_not_made_up():
    spec = setup_of(table(), tiny()).network
    example = table().datamodule(Member(0), spec.loading()).input
    with pytest.raises(RuntimeError, match="Missing key"):
        engine.load(spec, example, Member(0), {})


def test_slurm_variables_do_not_reach_the_trainer(monkeypatch):
    (expected,) = fit(table(), tiny(), "fixed", [0], engine="lightning")
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_JOB_NAME", "batch")
    assert fit(table(), tiny(), "fixed", [0], engine="lightning")[0].checks == expected.checks
