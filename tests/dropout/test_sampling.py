"""The masks that `mc_predict` draws, and the state that it leaves alone."""

import copy

import pytest
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn

from study import ConcreteDropout, mc_predict
from study.engines.machine import silence_lightning


def network():
    return nn.Sequential(
        nn.Linear(4, 30), nn.BatchNorm1d(30), ConcreteDropout(nn.Linear(30, 2), 0.3)
    )


def test_samples_use_true_bernoulli_masks_at_p():
    layer = ConcreteDropout(nn.Linear(1, 1, bias=False), p=0.1, temperature=2 / 3)
    nn.init.ones_(layer.layer.weight)
    samples = mc_predict(layer, torch.ones(1000, 1), 100)
    assert samples.shape == (100, 1000, 1)
    assert samples.unique().tolist() == pytest.approx([0, 1 / 0.9])
    assert (samples == 0).float().mean().item() == pytest.approx(0.1, abs=0.004)


def test_the_same_seed_repeats_the_samples():
    model, x = network(), torch.randn(5, 4)
    torch.manual_seed(3)
    first = mc_predict(model, x, 2)
    torch.manual_seed(3)
    assert torch.equal(mc_predict(model, x, 2), first)
    assert not torch.equal(*first)


def test_buffers_and_training_flags_are_left_alone():
    model = network()
    model[2].eval()
    state, flags = copy.deepcopy(model.state_dict()), [m.training for m in model.modules()]
    mc_predict(model, torch.randn(5, 4), 3)
    with pytest.raises(RuntimeError):
        mc_predict(model, torch.randn(5, 99), 3)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert [module.training for module in model.modules()] == flags
    assert torch.equal(model[2](torch.ones(30)), model[2].layer(torch.ones(30)))


@pytest.mark.parametrize("loop", ["test", "predict"])
def test_samples_differ_inside_lightnings_loops(loop):
    drawn = []

    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            self.model = network()

        def test_step(self, batch):
            drawn.extend(mc_predict(self.model, batch, 2))

        predict_step = test_step

    with silence_lightning():
        trainer = Trainer(accelerator="cpu", barebones=True)
        getattr(trainer, loop)(Module(), torch.utils.data.DataLoader(torch.randn(5, 4), 5))
    assert not torch.equal(*drawn)
