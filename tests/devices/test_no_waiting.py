"""Within a training step, the host never waits for the pretend device."""

import math

import pytest
import torch

from benchmarks.cuda_paths import MODELS, _setup, never_waits
from datamodules.core.descriptions import Input
from datamodules.core.hub import transformers
from datamodules.core.pretrained import Pretrained
from datamodules.core.seeding import Member
from datamodules.core.tokenizer import PADDING
from study.core.rules import RULES
from study.core.specs import FitSpec
from study.dropout.base import Dropout
from study.engines import fitting
from study.engines.lightning.module import DropoutModule
from study.engines.lightning.nan_watch import NanWatch
from study.models.building import build_network
from study.models.pretrained import PLAIN_ENCODERS, FineTuned
from tests.devices.pretend import DEVICE

pytestmark = pytest.mark.slow

SIZES = {"hidden_size": 8, "num_hidden_layers": 4, "num_attention_heads": 2}


def text_model(folder, kind="bert", **options):
    library, words = transformers(), ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "fine")
    config = library.AutoConfig.for_model(kind, vocab_size=len(words), **SIZES, **options)
    library.AutoModel.from_config(config).save_pretrained(folder)
    library.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(folder)
    return f"hf:{folder}"


def waits_in_steps(pretend, data, model, rule, *keys):
    marks = []

    def watch(is_on):
        marks.append((is_on, len(pretend.waits), pretend.operations))

    never_waits(data, model, rule, *keys, device="cuda", watch=watch)
    watched = [number for number, (is_on, *_) in enumerate(marks) if is_on]
    (_, first, before), (_, last, after) = marks[watched[0]], marks[watched[-1] + 1]
    assert len(watched) == 6
    assert after - before > 100, "The steps did not run on the device."
    return pretend.waits[first:last]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", MODELS)
def test_no_step_waits(pretend, name, rule):
    data, model, *keys = MODELS[name]
    assert not set(waits_in_steps(pretend, data, model, rule, *keys))


@pytest.mark.parametrize("rule", ["fixed", "elbo", "heldout"])
@pytest.mark.parametrize("kind", ["backbone", "fine-tuned"])
def test_no_step_of_a_pretrained_model_waits(pretend, tmp_path, kind, rule):
    library = transformers()
    config = library.Dinov2Config(**SIZES, patch_size=4, image_size=16)
    library.Dinov2Model(config).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"size": 16, "crop_size": 16}')
    if kind == "backbone":
        arguments = "shapes", "pretrained-head", rule, f"backbone.source={tmp_path}"
    else:
        arguments = "images", f"hf:{tmp_path}", rule
    assert not set(waits_in_steps(pretend, *arguments))


@pytest.mark.parametrize("rule", ["fixed", "elbo", "heldout"])
def test_no_step_of_a_text_model_waits(pretend, tmp_path, rule):
    assert not set(waits_in_steps(pretend, "texts", text_model(tmp_path), rule))


def test_a_pass_over_texts_in_windows_waits_once(pretend, tmp_path):
    name = text_model(tmp_path, max_position_embeddings=4)
    model = FineTuned(Pretrained.read(name), outputs=3, blank=False).eval()
    x = torch.tensor([[2, 5, 6, 3, 2, 6, 3], [2, 6, 3, *[PADDING] * 4]])
    expected, model, x = model(x), model.to(DEVICE), x.to(DEVICE)
    pretend.waits.clear()
    found = model(x)
    assert [wait.split()[0] for wait in pretend.waits] == ["nonzero"]
    torch.testing.assert_close(found.cpu(), expected)


@pytest.mark.parametrize(
    ("kind", "options"), [*((kind, {}) for kind in PLAIN_ENCODERS), ("bert", {"is_decoder": True})]
)
def test_a_prepared_attention_mask_hides_what_transformers_would(pretend, tmp_path, kind, options):
    # Large weights, so that it matters which tokens are attended to.
    name = text_model(tmp_path, kind, initializer_range=0.5, **options)
    model = FineTuned(Pretrained.read(name), outputs=3, blank=False).eval()
    x = torch.tensor([[2, 5, 6, 5, 3], [2, 6, 3, PADDING, PADDING], [PADDING] * 5])
    expected = model(x)
    torch.testing.assert_close(model.to(DEVICE)(x.to(DEVICE)).cpu(), expected)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_nan_stops_a_training_within_a_few_steps(pretend, monkeypatch, device):
    def spoilt(module, batch):
        return training_step(module, batch) * (math.nan if module.global_step == 4 else 1)

    training_step, steps = DropoutModule.training_step, []
    monkeypatch.setattr(DropoutModule, "training_step", spoilt)
    keys = "train.steps=40", "validation.checks=1", "train.precision=float32"
    ((fit, _),) = fitting.fit(
        _setup(device, "images", "cnn", *keys), [FitSpec(0)], on_step=steps.append
    )
    assert (fit.status, steps[-1]) == ("diverged", 5 if device == "cpu" else 7)


def test_without_a_loss_the_weights_are_watched(pretend):
    setup = _setup("cuda", "images", "cnn")
    network = build_network(setup.network, Input((3, 16, 16)), Member(0))[0].to(DEVICE)
    watch = NanWatch(network)
    assert [watch.is_suspect(None) for _ in range(4)] == [False] * 4
    network.weights()[-1].data.fill_(math.nan)
    assert [watch.is_suspect(None) for _ in range(3)] == [False, False, True]


def test_a_step_that_reads_its_loss_is_caught(pretend, monkeypatch):
    monkeypatch.setattr(DropoutModule, "on_before_backward", lambda _, loss: loss.item())
    waits = waits_in_steps(pretend, "images", "cnn", "fixed")
    assert len(waits) == 6
    assert all(wait.startswith(f"item in {__file__}") for wait in waits)


def test_attention_would_wait_if_it_had_to_read_its_fixed_rate(pretend, monkeypatch):
    monkeypatch.setattr(Dropout, "known_rate", property(lambda _: None, lambda *_: None))
    assert len(waits_in_steps(pretend, "characters", "gpt", "fixed")) == 6


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.cpu(),
        lambda x: x.tolist(),
        lambda x: 1 if x.sum() > 0 else 0,
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x.new_tensor([1.0]),
        lambda x: torch.tensor([1.0], device=x.device),
        lambda x: torch.ones(3).to(x.device, non_blocking=True),
        lambda x: torch.ones(3).copy_(x),
    ],
)
def test_each_way_of_waiting_is_counted(pretend, wait):
    x = torch.ones(3).pin_memory().to(DEVICE, non_blocking=True)
    assert not pretend.waits
    wait(x)
    assert len(pretend.waits) == 1
