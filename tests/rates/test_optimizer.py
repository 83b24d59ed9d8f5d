"""RateOptimizer in a plain loop, and its agreement with both callbacks and with a study."""

import io
import subprocess
import sys

import lightning
import pytest
import torch
import transformers as hf
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from datamodules.core.seeding import Member
from study import LearnRates, LearnRatesCallback, RateOptimizer, convert, dropout_rates
from study.engines.machine import silence_lightning
from study.models.building import build_network
from tests.helpers import ROOT, fit, setup_of, table, tiny

GENERATOR = torch.Generator().manual_seed(0)
X, Y = torch.randn(2, 64, 6, generator=GENERATOR), torch.randint(2, (2, 64), generator=GENERATOR)
HELDOUT = [(X[1, :32], Y[1, :32]), (X[1, 32:], Y[1, 32:])]


def network():
    torch.manual_seed(0)
    layers = nn.Linear(6, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 2)
    return convert(nn.Sequential(*layers), where="in-place")


def train(model, rates, steps, optimiser=None):
    optimiser = optimiser or torch.optim.AdamW(model.parameters(), 0.03)
    for _ in range(steps):
        optimiser.zero_grad()
        cross_entropy(model(X[0].to(model[0].weight)), Y[0]).backward()
        rates.step()
        optimiser.step()
    return dropout_rates(model)["2"]


@pytest.mark.slow
def test_importing_it_loads_nothing_of_the_harness():
    code = "import sys; from study import RateOptimizer; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "study.rates.optimizer" in loaded
    assert not {"lightning", "pydantic", "pandas", "datamodules"} & set(loaded)


@pytest.mark.parametrize("options", [{"heldout": HELDOUT}, {"targets": 64}])
def test_the_users_optimiser_never_moves_a_rate(options):
    model = network()
    assert train(model, RateOptimizer(model, lr=0.0, **options), 10) == pytest.approx(0.1)


@pytest.mark.parametrize("options", [{"heldout": HELDOUT, "every": 3}, {"targets": 64}])
def test_a_resumed_training_equals_an_unbroken_one(options):
    model = network()
    optimiser = torch.optim.AdamW(model.parameters(), 0.03)
    rates = RateOptimizer(model, steps=40, **options)
    train(model, rates, 20, optimiser)
    torch.save([each.state_dict() for each in (model, optimiser, rates)], file := io.BytesIO())
    torch.manual_seed(1)
    expected = train(model, rates, 20, optimiser)

    model = network()
    optimiser = torch.optim.AdamW(model.parameters(), 0.03)
    rates = RateOptimizer(model, steps=40, **options)
    states = torch.load(io.BytesIO(file.getvalue()))
    for each, state in zip((model, optimiser, rates), states, strict=True):
        each.load_state_dict(state)
    torch.manual_seed(1)
    assert train(model, rates, 20, optimiser) == expected != pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_model_may_be_cast_during_the_training(dtype):
    model = network()
    rates = RateOptimizer(model, HELDOUT, steps=160, forward=lambda m, b: m(b[0].to(m[0].weight)))
    train(model, rates, 8)
    assert train(model.to(dtype), rates, 152) > 0.4


def test_a_rate_that_is_frozen_later_stays():
    model = network()
    rates = RateOptimizer(model, HELDOUT)
    before = train(model, rates, 9)
    model[2].requires_grad_(False)
    assert train(model, rates, 9) == before


def test_a_loss_scale_changes_nothing():
    found = []
    for scale in (1.0, 1024.0):
        model, scaler = network(), torch.amp.GradScaler("cpu", scale)
        rates, optimiser = RateOptimizer(model, targets=8), torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(10):
            optimiser.zero_grad()
            scaler.scale(cross_entropy(model(X[0]), Y[0])).backward()
            rates.step(scaler.get_scale())
            scaler.step(optimiser)
            scaler.update()
        found.append(model.state_dict())
    torch.testing.assert_close(*found)


def test_several_outputs_and_weighted_targets_take_a_loss_of_ones_own():
    def nll(samples, targets):
        classes, weights = targets
        log_mean = samples["classes"].softmax(2).mean(0).log()
        return (weights * nn.functional.nll_loss(log_mean, classes, reduction="none")).mean()

    def forward(model, batch):
        return {"classes": (logits := model(batch[0])), "unused": logits.sum()}

    weighted = [(x, (y, torch.ones(len(y)))) for x, y in HELDOUT]
    model = network()
    own = train(model, RateOptimizer(model, weighted, steps=40, forward=forward, nll=nll), 40)
    model = network()
    assert own == pytest.approx(train(model, RateOptimizer(model, HELDOUT, steps=40), 40), 1e-3)
    with pytest.raises(ValueError, match=r"not one tensor\. Give nll="):
        RateOptimizer(model, weighted).step()


def test_two_logits_with_masks_of_floats_are_asked_about():
    model = convert(nn.Conv2d(1, 2, 1))
    batch = torch.randn(3, 1, 4, 4), torch.randint(2, (3, 1, 4, 4)).float()
    with pytest.raises(ValueError, match="may be logits with their classes"):
        RateOptimizer(model, [batch]).step()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"kl_divergence\(model, length_scale\) / N .* or give targets=N"),
        ({"heldout": HELDOUT, "length_scale": 2.0}, "length_scale needs targets=N"),
        ({"heldout": HELDOUT, "every": 0}, "every must be at least 1"),
        ({"heldout": HELDOUT, "shrinkage": -1}, "shrinkage must be at least 0"),
        ({"heldout": HELDOUT, "bounds": (0.5, 0.2)}, "bounds must be"),
        ({"heldout": iter(HELDOUT)}, "a loader or a list"),
        ({"heldout": []}, "has no batch"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        RateOptimizer(network(), **options).step()


def test_stepping_after_the_users_optimiser_is_an_error():
    model = network()
    rates, optimiser = RateOptimizer(model, targets=64), torch.optim.Adam(model.parameters())
    cross_entropy(model(X[0]), Y[0]).backward()
    optimiser.step()
    with pytest.raises(RuntimeError, match=r"before optimiser\.step\(\)"):
        rates.step()


def test_training_in_evaluation_mode_is_an_error():
    model = network().eval()
    with pytest.raises(RuntimeError, match=r"\.train\(\)"):
        train(model, RateOptimizer(model, HELDOUT), 1)


@pytest.mark.parametrize("rule", ["elbo", "heldout"])
def test_a_plain_loop_with_the_defaults_learns_the_rates_of_a_study(rule):
    settings, dataset = (
        tiny("train.steps=60", "validation.checks=1", "model.frequencies=0"),
        table(3),
    )
    (study,) = fit(dataset, settings, rule, [1], [0.4], engine="lightning")

    spec = setup_of(dataset, settings).network
    data = dataset.datamodule(Member(1), spec.loading())
    model, _ = build_network(spec, data.input, Member(1), [0.4] * 3)
    batches = data.heldout_batches(16)
    heldout = [next(batches) for _ in range(15)] if rule == "heldout" else None
    options = {"steps": 60, "targets": data.train_targets, "samples": 8, "repeat_rows": True}
    rates = RateOptimizer(model, heldout, **options)
    adam = torch.optim.Adam(model.parameters(), settings.train.lr, (0.9, 0.99))
    for step, (x, y) in enumerate(data.train_dataloader()):
        cosine = (1 + torch.tensor(torch.pi * step / 60).cos().item()) / 2
        adam.param_groups[0]["lr"] = settings.train.lr * min(1, (step + 1) / 1.2) * cosine
        adam.zero_grad()
        cross_entropy(model(x), y).backward()
        rates.step()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        adam.step()
    assert list(dropout_rates(model).values()) == pytest.approx(study.checks[-1].rates, rel=1e-3)
    assert study.checks[-1].rates != pytest.approx([0.4] * 3, abs=0.02)


def bert():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = hf.BertConfig(vocab_size=20, num_hidden_layers=1, **sizes)
    return convert(hf.BertForSequenceClassification(config), where="in-place")


TEXTS = {"input_ids": torch.randint(20, (16, 5), generator=GENERATOR), "labels": Y[0, :16]}
HELDOUT_TEXTS = [{"input_ids": TEXTS["input_ids"], "labels": 1 - TEXTS["labels"]}]


class SeededSteps(hf.TrainerCallback):
    def on_step_begin(self, args, state, control, **parts):
        torch.manual_seed(state.global_step)


def in_trainer(folder, heldout, resume=None, lr=0.05, length_scale=None, **arguments):
    """Take twelve steps on one batch, whose rows keep their order so that the masks repeat."""
    model = bert()
    arguments = {"max_grad_norm": 0, "save_strategy": "no", "max_steps": 12, **arguments}
    trainer = hf.Trainer(
        model,
        hf.TrainingArguments(folder, use_cpu=True, report_to=[], disable_tqdm=True, **arguments),
        data_collator=lambda rows: TEXTS,
        train_dataset=[{"labels": 0}] * 16,
        optimizers=(optimiser := torch.optim.SGD(model.parameters(), lr), constant(optimiser)),
        callbacks=[LearnRatesCallback(heldout, length_scale=length_scale, every=2), SeededSteps()],
    )
    trainer.train(resume)
    return dropout_rates(model)


def constant(optimiser):
    return torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: 1)


class InLightning(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = bert()

    def training_step(self, batch):
        torch.manual_seed(self.global_step)
        return self.model(**batch).loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("heldout", "targets", "length_scale"),
    [(None, 16, None), (HELDOUT_TEXTS, None, None), (HELDOUT_TEXTS, 16, 2.0)],
    ids=["objective", "heldout", "heldout with a prior"],
)
def test_a_plain_loop_and_both_callbacks_learn_the_same_rates(
    heldout, targets, length_scale, tmp_path
):
    model = bert()
    rates = RateOptimizer(
        model, heldout, steps=12, targets=targets, length_scale=length_scale, every=2
    )
    optimiser = torch.optim.SGD(model.parameters(), 0.05)
    for step in range(12):
        torch.manual_seed(step)
        optimiser.zero_grad()
        model(**TEXTS).loss.backward()
        rates.step()
        optimiser.step()
    expected = pytest.approx(dropout_rates(model), rel=1e-3)
    assert max(abs(rate - 0.1) for rate in dropout_rates(model).values()) > 0.03

    assert in_trainer(tmp_path, heldout, length_scale=length_scale) == expected
    module, loader = InLightning(), DataLoader(range(16), 16, collate_fn=lambda rows: TEXTS)
    with silence_lightning():
        options = {"accelerator": "cpu", "barebones": True, "max_epochs": 12}
        callback = LearnRates(length_scale, heldout=heldout, every=2)
        lightning.Trainer(callbacks=[callback], **options).fit(module, loader)
    assert dropout_rates(module.model) == expected
    torch.testing.assert_close(module.model.classifier.weight, model.classifier.weight)


def test_the_trainers_clipping_does_not_reach_the_rates(tmp_path):
    clipped = in_trainer(tmp_path, None, lr=0.0, max_grad_norm=1e-6)
    assert clipped == pytest.approx(in_trainer(tmp_path, None, lr=0.0), rel=1e-5)


def test_the_trainer_resumes_the_rates(tmp_path):
    expected = in_trainer(tmp_path, HELDOUT_TEXTS, save_strategy="steps", save_steps=6)
    assert in_trainer(tmp_path / "elsewhere", HELDOUT_TEXTS, tmp_path / "checkpoint-6") == expected


DDP = """
import sys
import torch
from study import RateOptimizer
from tests.rates.test_optimizer import HELDOUT, X, Y, network

folder, rank = sys.argv[1], int(sys.argv[2])
# They meet in a file, since a port that was free may be taken by the time that torch has loaded.
torch.distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
model = torch.nn.parallel.DistributedDataParallel(network())
rates = RateOptimizer(model, HELDOUT[rank::2], steps=60, targets=64)
optimiser = torch.optim.Adam(model.parameters(), 0.03)
torch.manual_seed(rank)
for _ in range(60):
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(model(X[0, rank::2]), Y[0, rank::2]).backward()
    rates.step()
    optimiser.step()
torch.save(model.module.state_dict(), f"{folder}/{rank}.pt")
torch.distributed.barrier()
del model  # It holds the process group, whose threads must end before the interpreter does.
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_two_processes_with_their_own_batches_keep_the_same_rates(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, "-c", DDP, str(tmp_path)]
    processes = [subprocess.Popen([*command, str(rank)], cwd=ROOT) for rank in (0, 1)]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first["2.logit"].sigmoid() > 0.2
