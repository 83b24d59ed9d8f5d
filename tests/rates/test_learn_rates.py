"""The Lightning callback against a plain loop, and the default held-out loss against formulas."""

from copy import deepcopy

import lightning
import pytest
import torch
from scipy.stats import norm
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from study import LearnRates, convert, dropout_rates, kl_divergence
from study.engines.machine import silence_lightning
from study.rates.losses import combined_nll


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = convert(nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2)))

    def forward(self, x):
        return self.network(x)

    def training_step(self, batch):
        return cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.3)


def fit(module, batches, callback, epochs):
    with silence_lightning():
        options = {"accelerator": "cpu", "barebones": True}
        lightning.Trainer(max_epochs=epochs, callbacks=[callback], **options).fit(module, batches)


def test_the_callback_equals_a_plain_loop_with_the_kl_term():
    x, y, module = torch.randn(24, 4), torch.arange(24) % 2, Module()
    twin = deepcopy(module)
    batches = DataLoader(TensorDataset(x, y), 8, generator=torch.Generator())
    torch.manual_seed(1)
    fit(module, batches, LearnRates(length_scale=2.0, lr=0.1), epochs=2)

    logits = [own for name, own in twin.named_parameters() if name.endswith("logit")]
    weights = [own for name, own in twin.named_parameters() if not name.endswith("logit")]
    optimisers = torch.optim.SGD(weights, 0.3), torch.optim.Adam(logits, 0.1, (0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimisers[1], 6)
    torch.manual_seed(1)
    for batch in [*batches, *batches]:
        twin.zero_grad()
        (twin.training_step(batch) + kl_divergence(twin, 2.0) / 24).backward()
        for optimiser in optimisers:
            optimiser.step()
        schedule.step()
    torch.testing.assert_close(module.state_dict(), twin.state_dict())


def test_heldout_rates_follow_the_validation_rows():
    x = torch.randn(64, 4)
    y, start = (x[:, 0] > 0).long(), Module()
    rates = []
    for labels in (y, 1 - y):  # Confidence pays on the first, and costs on the second.
        callback = LearnRates(0.1, heldout=[(x, labels)], every=1)
        fit(module := deepcopy(start), DataLoader(TensorDataset(x, y), 64), callback, epochs=30)
        rates.append(dropout_rates(module)["network.0"])
    assert rates[0] < 0.05 < 0.3 < rates[1]


def test_heldout_rates_leave_the_weights_true_masks():
    x, y, module, inputs = torch.ones(8, 4), torch.arange(8) % 2, Module(), []
    module.network[0].layer.register_forward_pre_hook(
        lambda layer, given: inputs.append(given[0]) if layer.training else None
    )
    fit(module, DataLoader(TensorDataset(x, y), 8), LearnRates(heldout=[(x, y)]), epochs=9)
    assert max(len(each.unique()) for each in inputs) == 2


def test_the_combined_nll_of_classes_pixels_and_numbers():
    logits = torch.tensor([[[0.9, 0.1]], [[0.5, 0.5]]]).log()
    assert combined_nll(logits, torch.tensor([0])) == pytest.approx(0.356675, abs=1e-5)
    binary = combined_nll(logits[..., :1] - logits[..., 1:], torch.tensor([1.0]))
    assert binary == pytest.approx(0.356675, abs=1e-5)
    pixels = logits[..., None, None].expand(-1, -1, -1, 1, 2)
    assert combined_nll(pixels, torch.tensor([[[0, 255]]])) == pytest.approx(0.356675, abs=1e-5)
    outputs, y = torch.tensor([[[1.0, 0.0]], [[3.0, 0.0]]]), torch.tensor([5.0])
    assert combined_nll(outputs, y) == pytest.approx(-norm.logpdf(5, 2, 2**0.5), abs=1e-5)
    assert combined_nll(outputs[..., :1], y) == pytest.approx(-norm.logpdf(5, 2, 3), abs=1e-5)
