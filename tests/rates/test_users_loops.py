"""LearnRates learns the same rates however a user's training is set up."""

import pickle
import subprocess
import sys
import warnings
from typing import NamedTuple

import lightning
import pytest
import torch
import transformers as hf
from lightning.pytorch.plugins import MixedPrecision
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss, one_hot
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

from study import LearnRates, convert, dropout_rates
from study.adapters.counting import rows_of
from study.dropout.modes import evaluating
from study.engines.machine import silence_lightning
from study.rates.losses import DefaultLoss
from tests.dropout import networks
from tests.helpers import ROOT

X = torch.randn(2, 32, 4, generator=torch.Generator().manual_seed(0))
Y = (X[..., 0] + X[..., 1] ** 3 > 0).long()


class Module(lightning.LightningModule):
    fused = False

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layers = nn.Linear(4, 16), nn.Dropout(0.2), nn.Tanh(), nn.Dropout(0.3), nn.Linear(16, 2)
        self.network = convert(nn.Sequential(*layers), where="in-place")

    def forward(self, x):
        return self.network(x)

    def training_step(self, batch):
        return cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02, fused=self.fused)


def learned(module, heldout, pack=lambda x, y: (x, y), rows=16, epochs=6, **options):
    """Return the rates after a training whose batches `pack` has arranged."""

    def collate(examples):
        return pack(*map(torch.stack, zip(*examples, strict=True)))

    train = DataLoader(TensorDataset(X[0], Y[0]), rows, collate_fn=collate)
    batches = [pack(X[1], Y[1])] if heldout else None
    callback = LearnRates(1.0, heldout=batches, every=2, samples=4)
    torch.manual_seed(1)
    fit(module, train, callback, max_epochs=epochs, **options)
    assert pickle.loads(pickle.dumps(callback)).optimizer is None
    return list(dropout_rates(module).values())


def fit(module, batches, callback, **options):
    with silence_lightning():
        options |= {"accelerator": "cpu", "barebones": True, "callbacks": [callback]}
        lightning.Trainer(**options).fit(module, batches)


class Usual(NamedTuple):
    """One rule, and the rates that it learns in the plainest setup."""

    is_heldout: bool
    rates: object


@pytest.fixture(scope="module", params=[False, True], ids=["objective", "heldout"])
def usual(request):
    rates = learned(Module(), request.param)
    assert abs(rates[0] - 0.2) > 0.02
    return Usual(request.param, pytest.approx(rates, abs=2e-3))


def test_one_hot_targets(usual):
    assert (
        learned(Module(), usual.is_heldout, lambda x, y: (x, one_hot(y, 2).float())) == usual.rates
    )


@pytest.mark.parametrize("key", ["x", "features"])
def test_dict_batches_and_output_objects(usual, key):
    class Named(Module):
        def forward(self, x):
            return hf.modeling_outputs.SequenceClassifierOutput(logits=self.network(x))

        def training_step(self, batch):
            return cross_entropy(self(batch[key]).logits, batch["label"])

    assert (
        learned(Named(), usual.is_heldout, lambda x, y: {key: x, "label": y, "id": "a"})
        == usual.rates
    )


def test_tuples_of_several_inputs(usual):
    class Halves(Module):
        def forward(self, left, right):
            return self.network(torch.cat([left, right], 1))

        def training_step(self, batch):
            return cross_entropy(self(*batch[:2]), batch[2])

    assert learned(Halves(), usual.is_heldout, lambda x, y: (*x.chunk(2, 1), y)) == usual.rates


def test_tokens_with_labels_of_minus_100(usual):
    class Tokens(Module):
        def forward(self, x):
            return self.network(x)[:, None].expand(-1, 3, -1)

        def training_step(self, batch):
            return cross_entropy(self(batch[0]).mT, batch[1])

    def pack(x, y):
        return x, nn.functional.pad(y[:, None], (1, 1), value=-100)

    assert learned(Tokens(), usual.is_heldout, pack) == usual.rates


def test_a_module_that_comes_in_evaluation_mode(usual):
    assert learned(Module().eval(), usual.is_heldout) == usual.rates


def test_double_precision(usual):
    rates = learned(Module(), usual.is_heldout, precision="64-true")
    assert abs(rates[0] - 0.2) > 0.02


def test_a_module_without_forward(usual):
    class Bare(Module):
        forward = lightning.LightningModule.forward

        def training_step(self, batch):
            return cross_entropy(self.network(batch[0]), batch[1])

    assert learned(Bare(), usual.is_heldout) == usual.rates


@pytest.mark.parametrize("fused", [False, True])
def test_a_loss_scale(usual, fused):
    module, expected = Module(), Module()
    module.fused = fused
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 1024.0))
    assert learned(module, usual.is_heldout, plugins=[plugin]) == usual.rates
    learned(expected, usual.is_heldout)
    torch.testing.assert_close(
        module.network[0].weight, expected.network[0].weight, atol=0.01, rtol=0
    )


def test_an_overflow_skips_the_rates_step():
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 2.0**40))
    assert learned(Module(), False, epochs=1, plugins=[plugin]) == pytest.approx([0.2, 0.3])


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(usual, reentrant):
    class Thrifty(Module):
        def forward(self, x):
            return checkpoint(self.network[1:], self.network[0](x), use_reentrant=reentrant)

    assert learned(Thrifty(), usual.is_heldout) == usual.rates


def test_accumulation(usual):
    class InHalves(Module):
        def training_step(self, batch):
            halves = zip(*(part.chunk(2) for part in batch), strict=True)
            return sum(cross_entropy(self(x), y) for x, y in halves) / 2

    expected = pytest.approx(learned(InHalves(), usual.is_heldout), abs=1e-5)
    assert learned(Module(), usual.is_heldout, rows=8, accumulate_grad_batches=2) == expected


def test_frozen_weights_keep_their_rates_learning_and_frozen_rates_stay(usual):
    module = Module()
    for frozen in module.network[:2]:
        frozen.requires_grad_(False)
    weight = module.network[0].weight.clone()
    first, second = learned(module, usual.is_heldout)
    assert (first, torch.equal(module.network[0].weight, weight)) == (pytest.approx(0.2), True)
    assert abs(second - 0.3) > 0.01


class Language(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.model = convert(networks.gpt2(hf.GPT2LMHeadModel), where="in-place", tie=True)

    def forward(self, **inputs):
        return self.model(**inputs)

    def training_step(self, batch):
        return self(**batch).loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)


def test_a_causal_model_is_scored_on_its_next_tokens():
    ids = networks.tokens()[0]["input_ids"]
    batch = {"input_ids": ids, "labels": ids.masked_fill(ids == 3, -100)}
    module = Language()
    with evaluating(module):
        output = module(**batch)
    loss = DefaultLoss(module, [batch])(output.logits[None], batch)
    assert loss.item() == pytest.approx(output.loss.item(), 1e-5)


@pytest.mark.slow
def test_a_compiled_model():
    ids, rates = networks.tokens()[0]["input_ids"], []
    batches = DataLoader([{"input_ids": ids, "labels": ids}] * 3, None)
    for compiled in (False, True):
        module = Language()
        if compiled:
            module.model = torch.compile(module.model, backend="eager")
        torch.manual_seed(1)
        with warnings.catch_warnings(action="ignore"):
            fit(module, batches, LearnRates(heldout=batches, targets=40, samples=2), max_epochs=1)
        rates.append(list(dropout_rates(module).values()))
    assert rates[1] == pytest.approx(rates[0], 1e-4)
    assert min(abs(rate - 0.1) for rate in rates[1]) > 0.001


def test_numbers_stay_numbers_in_a_batch_of_zeros_and_ones():
    loss = DefaultLoss(Module(), [(X[0], Y[0].float()), (X[1], 3.0 * Y[1])])
    means = torch.randn(4, 32)
    losses = [loss(means + shift, (X[0], Y[0] + shift)) for shift in (0.0, 5.0)]
    torch.testing.assert_close(*losses)


def test_a_loss_that_sees_no_rate_is_refused():
    module = Module()
    module.training_step = lambda batch: mse_loss(module.network[0](batch[0]), torch.zeros(32, 16))
    with pytest.raises(ValueError, match="depends on no rate"):
        fit(module, DataLoader(TensorDataset(X[0], Y[0]), 32), LearnRates(targets=32), max_epochs=1)


def test_n_counts_the_rows_that_a_sampler_can_draw():
    rows = TensorDataset(X[0])
    samplers = None, SubsetRandomSampler(range(10)), WeightedRandomSampler([1] * 32, 5)
    assert [rows_of(DataLoader(rows, 4, sampler=sampler)) for sampler in samplers] == [32, 10, 32]


DDP = """
import sys
import torch
from lightning import Callback, Trainer
from torch.utils.data import DataLoader, TensorDataset
from study import LearnRates
from tests.rates.test_users_loops import X, Y, Module

class Report(Callback):
    def on_train_end(self, trainer, module):
        state = module.state_dict() | {"targets": trainer.callbacks[0].optimizer.targets}
        torch.save(state, f"{sys.argv[1]}/{len(trainer.callbacks)}-{trainer.global_rank}.pt")

for heldout in (None, [(X[1], Y[1])]):
    module = Module()
    callbacks = [LearnRates(1.0, heldout=heldout, every=1), Report()]
    if heldout:
        callbacks.append(Callback())
    options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "barebones": True}
    trainer = Trainer(max_epochs=5, callbacks=callbacks, **options)
    trainer.fit(module, DataLoader(TensorDataset(X[0], Y[0]), 8))
trainer.strategy.barrier()  # The test reads both files once the first process has ended.
"""


@pytest.mark.slow
def test_two_processes_keep_the_same_weights_and_rates(tmp_path, monkeypatch):
    (tmp_path / "ddp.py").write_text(DDP)
    # Lightning picks the port as it starts. One picked here may be taken before torch has loaded.
    monkeypatch.delenv("MASTER_PORT", raising=False)
    loopback = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    for name, value in (loopback | {"PYTHONPATH": ROOT}).items():
        monkeypatch.setenv(name, str(value))
    subprocess.run([sys.executable, tmp_path / "ddp.py", tmp_path], check=True, timeout=300)
    for callbacks in (2, 3):
        first, second = (torch.load(tmp_path / f"{callbacks}-{rank}.pt") for rank in (0, 1))
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        assert first["targets"] == 32
        assert abs(first["network.1.logit"].sigmoid() - 0.2) > 0.02
