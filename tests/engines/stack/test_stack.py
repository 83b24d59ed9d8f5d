"""The stack against the Lightning engine, and against the same seeds alone."""

import math
from dataclasses import replace
from importlib import import_module

import pytest
import torch

from datamodules.core.descriptions import Input
from datamodules.core.seeding import Member
from study.core.specs import UserCode
from study.engines import ENGINES, engine_for, stack
from study.engines.stack import blocks
from study.engines.stack.noise import Noise, bernoulli_keep
from study.models.network import Network
from tests.helpers import FIRST_RECIPE, fit, setup_of, table, tiny


@pytest.fixture
def _same_draws(monkeypatch):
    """Hand the Lightning engine's layers the 16-bit draws that the stack would use."""
    forward, streams, latest = Network.forward, {}, {}

    def drawing(self, x, masks=None):
        if not self.drawn:
            streams[self.purpose] = Noise([self.member.seed_for(self.purpose)])
        widths = [layer.features for layer in self.layers.values()]
        seed = self.purpose, self.drawn
        if seed != latest.get("seed"):  # A mirrored pass repeats the seed, and so the draws.
            draws = (streams[self.purpose].draw(sum(widths) * len(x)).double() + 0.5) / 65536
            latest.update(seed=seed, draws=draws.view(sum(widths), -1).split(widths))
        per_layer = iter(latest["draws"])

        def uniform(*_, **__):
            torch.empty(1).uniform_()  # Validation sees from the generator what is random.
            return next(per_layer).T.clone()

        with monkeypatch.context() as patch:
            patch.setattr(torch, "rand", uniform)
            patch.setattr(torch, "randn", lambda *_, **__: torch.special.ndtri(uniform()))
            return forward(self, x, masks)

    monkeypatch.setattr(Network, "forward", drawing)


def weights_of(trained):
    return {name: values for name, values in trained.state.items() if not name.endswith("logit")}


@pytest.mark.slow
@pytest.mark.usefixtures("_same_draws", "float64")
@pytest.mark.parametrize("activation", stack.ACTIVATIONS)
@pytest.mark.parametrize("likelihood", stack.LIKELIHOODS)
@pytest.mark.parametrize("rule", stack.RULES)
def test_all_that_it_declares_trains_as_in_lightning(rule, likelihood, activation):
    """The cases with relu also take the other choices that are not the default."""
    options = ["train.warmup=0.2", "kl_weight=3", "train.clip=0.5", "heldout.high=0.21"]
    options.append("kl.entropy_weight=2")
    if activation == "relu":
        options += [*FIRST_RECIPE, "model.noise=constant"]
    if likelihood != "categorical":
        options.append(f"likelihood={likelihood}")
    settings = tiny(*options, f"model.activation={activation}")
    dataset = table(3 if likelihood == "categorical" else 0, whole=True)
    fast = fit(dataset, settings, rule, [4, 1])[1]
    (plain,) = fit(dataset, settings, rule, [1], engine="lightning")
    assert (fast.engine, plain.engine) == ("stack-torch", "lightning")

    # The tolerance is for the 1e-6 that torch's clipping adds to the norm.
    torch.testing.assert_close(weights_of(fast), weights_of(plain), rtol=0, atol=2e-6)
    assert fast.state.keys() == plain.state.keys()
    for ours, theirs in zip(fast.checks, plain.checks, strict=True):
        assert [ours.nll, *ours.rates] == pytest.approx([theirs.nll, *theirs.rates], abs=1e-5)
        assert ours.training_loss == pytest.approx(theirs.training_loss, abs=1e-5)
    moved = max(abs(p - fast.start_rates[0]) for p in fast.checks[-1].rates) > 0.005
    assert moved == (rule in ("annealed", "elbo", "heldout"))


@pytest.mark.parametrize("trained_by", ["stack", "lightning"])
@pytest.mark.parametrize(
    ("classes", "options"), [(3, ()), (0, ()), (0, ("model.noise=constant", "model.frequencies=0"))]
)
def test_either_engine_loads_what_the_other_trained(trained_by, classes, options):
    dataset, settings = table(classes, whole=True), tiny(*options)
    (trained,) = fit(dataset, settings, "elbo", [0], engine=trained_by)
    spec, x = setup_of(dataset, settings).network, torch.randn(6, 4)
    fast, plain = (
        import_module(ENGINES[name]).load(spec, Input((4,), numbers=4), Member(0), trained.state)
        for name in ("stack", "lightning")
    )
    torch.testing.assert_close(fast(x, "off"), plain(x, "off"))
    rates = [layer.rate for layer in plain.layers.values()]
    assert rates == pytest.approx(trained.checks[trained.kept].rates)
    assert rates == pytest.approx(fast.stack.logits[0].sigmoid().tolist())


def test_it_is_chosen_by_what_it_declares(monkeypatch):
    spec = setup_of(table(), tiny()).network
    assert engine_for(spec, "elbo") == "stack"
    assert engine_for(replace(spec, code=UserCode(method="a user's")), "fixed") == "lightning"
    monkeypatch.setattr(stack, "RULES", ("off",))
    (fallback,) = fit(table(), tiny(), "elbo", [0])
    assert fallback.engine == "lightning"
    assert "lacks the rate rule elbo" in fallback.fallback


@pytest.mark.slow
@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("rule", stack.RULES)
def test_a_member_matches_the_same_seed_alone(rule, classes, float64):
    stacked = fit(table(classes), tiny(), rule, [0, 1, 2])
    (alone,) = fit(table(classes), tiny(), rule, [1])
    torch.testing.assert_close(stacked[1].state, alone.state, rtol=0, atol=1e-11)
    assert [c.nll for c in stacked[1].checks] == pytest.approx([c.nll for c in alone.checks], 1e-11)
    first_layer = "network.input.layer.weight"
    assert not torch.allclose(stacked[0].state[first_layer], alone.state[first_layer])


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


@pytest.mark.parametrize("compiled", ["true", "false"])
def test_a_member_with_a_nan_leaves_before_its_next_check(compiled):
    settings = tiny(f"train.compiled={compiled}", "train.steps=120", "validation.checks=1")
    diverged, survivor = fit(table(), settings, "fixed", [0, 1], [math.nan, 0.2])
    assert diverged.status == "diverged"
    assert diverged.checks[-1].step <= 50
    assert [check.step for check in survivor.checks] == [120]
    torch.testing.assert_close(survivor.state, fit(table(), settings, "fixed", [1])[0].state)


@pytest.mark.parametrize("p", [0.0, 0.0005, 0.2, 0.7])
def test_sixteen_bit_masks_drop_at_the_rate(p):
    every_draw = torch.arange(65536).to(torch.uint16)
    dropped = 1 - bernoulli_keep(every_draw, torch.tensor(p).logit()).mean().item()
    assert dropped == pytest.approx(p, abs=0.51 / 65536)


@pytest.mark.parametrize("limit", ["_MOST_HELD", "_MOST_IN_A_BLOCK"])
def test_how_batches_are_read_changes_nothing(limit, monkeypatch):
    usual = fit(table(), tiny("heldout.every=3"), "heldout", [0, 1])
    monkeypatch.setattr(blocks, limit, 0)
    for one, other in zip(
        usual, fit(table(), tiny("heldout.every=3"), "heldout", [0, 1]), strict=True
    ):
        assert one.checks == other.checks
