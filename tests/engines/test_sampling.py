"""The passes of validation and testing, against one example and one sample at a time."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from datamodules.builtin import shapes
from datamodules.core.descriptions import Input
from datamodules.core.hub import transformers
from datamodules.core.pretrained import Pretrained
from datamodules.core.seeding import Member
from datamodules.core.transfer import CPU
from datamodules.core.user_code import Code
from study.config.budget import with_budget
from study.config.loading import load_study
from study.core.specs import NetworkSpec, UserCode
from study.dropout import memory
from study.dropout.layers import FixedDropout
from study.dropout.modes import forcing
from study.engines.checks import validate
from study.engines.quick_masks import QuickMasks
from study.engines.sampling import Evaluator
from study.models.building import build_network
from study.models.upsampling import upsampled

pytestmark = pytest.mark.usefixtures("without_gradients")
FRAME = (3, 16, 16)
USERS_NETWORK = """
from torch import nn

def build(inputs, outputs):
    norm = nn.BatchNorm2d(4, track_running_stats={tracks})
    return nn.Sequential(nn.Conv2d(inputs, 4, 1), norm, nn.ReLU(), nn.Conv2d(4, outputs, 1))
"""
CHANGES_ITS_INPUT = """
from torch import nn

class build(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.layer = nn.Conv2d(inputs, outputs, 1)

    def forward(self, x):
        x -= 0.5
        return self.layer(x)
"""


@pytest.fixture
def without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def network_of(model, *keys, shape=FRAME, code=None):
    info = shapes.load().info
    if model.startswith("hf:"):
        info, code = (
            replace(info, task="classification"),
            UserCode(pretrained=Pretrained.read(model)),
        )
    study = load_study({}, ["model.width=8", "backbone.cell=3", "train.device=cpu", *keys])
    spec = NetworkSpec(info, model, with_budget(study, info, model), code or UserCode())
    with torch.enable_grad():
        return build_network(spec, Input(shape), Member(0), [0.3] * 50)[0].eval()


def frames(*sizes):
    return [(torch.randn(n, *FRAME), torch.randint(3, (n, *FRAME[1:]))) for n in sizes]


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        ("segnet", FRAME),
        ("densenet-small", FRAME),
        ("densenet-dilated", FRAME),
        ("pretrained-head", (8 + 27, 4, 4)),
    ],
)
def test_a_shared_prefix_changes_no_sample_and_runs_once(model, shape, monkeypatch):
    def counted(x, weight, *rest):
        first_layers.extend([weight] if x.shape[1:] in (FRAME, (3, 12, 12)) else [])
        return convolve(x, weight, *rest)

    network, x = network_of(model, "model.detail=4", shape=shape), torch.randn(2, *shape)
    with network.noise_for("test masks"):
        expected = torch.stack([network(x, "bernoulli") for _ in range(4)])
    first_layers, convolve = [], nn.functional.conv2d
    monkeypatch.setattr(nn.functional, "conv2d", counted)
    evaluator = Evaluator(network, CPU, batched=False, quick_masks=False)
    with network.noise_for("test masks"):
        assert torch.equal(torch.stack(list(evaluator.samples(x, "bernoulli", 4))), expected)
    assert len(first_layers) == len(set(first_layers)) > 0


@pytest.mark.parametrize("statistics", ["running", "batch"])
def test_validation_without_dropout_does_not_depend_on_memory(statistics, monkeypatch):
    batches, losses, sizes = frames(1, 3, 1, 2), [], []
    for budget in (1, 200_000, 2**30):
        monkeypatch.setattr(memory, "_CPU_BYTES", budget)
        network = network_of("densenet-small", f"model.statistics={statistics}", "metric=miou")
        evaluator = Evaluator(network, CPU)
        regrouped = list(evaluator.batches(batches))
        sizes.append([len(x) for x, _ in regrouped])
        for part in (0, 1):
            assert torch.equal(*(torch.cat([b[part] for b in e]) for e in (regrouped, batches)))
        losses += validate(evaluator, batches, network.spec, "off", [1.0])
    assert sizes == [[1] * 7, [2, 2, 2, 1], [7]]
    x, y = (torch.cat(parts) for parts in zip(*batches, strict=True))
    logits = torch.cat([network(frame[None], "off") for frame in x])
    for nll, negative_miou, _ in losses:
        assert nll == pytest.approx(nn.functional.cross_entropy(logits, y).item(), rel=1e-5)
        assert negative_miou == pytest.approx(losses[0][1], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("masks", ["channel", "element"])
def test_batched_samples_follow_the_law_of_single_ones_and_repeat(masks):
    network = network_of("densenet-small", "model.statistics=batch", f"model.masks={masks}")
    x, count = torch.randn(2, 3, 8, 8), 300

    def batched():
        with network.noise_for("test masks"):
            samples = torch.stack(list(Evaluator(network, CPU).samples(x, "bernoulli", count)))
            assert network.drawn <= 5
        return samples

    found, expected = batched(), torch.stack([network(x, "bernoulli") for _ in range(count)])
    assert torch.equal(found, batched())
    assert len(found.unique(dim=0)) == count
    errors = (found.mean(0) - expected.mean(0)) / (2 * expected.var(0) / count).sqrt()
    assert errors.square().mean() < 2
    assert found.var(0).mean().item() == pytest.approx(expected.var(0).mean().item(), rel=0.1)


@pytest.mark.parametrize(("tracks", "sizes"), [(True, [5]), (False, [2, 3])])
def test_a_users_batches_stay_as_they_are_under_batch_statistics(tmp_path, tracks, sizes):
    (tmp_path / "net.py").write_text(USERS_NETWORK.format(tracks=tracks))
    name = f"{tmp_path / 'net.py'}:build"
    network = network_of(name, code=UserCode(Code.read(name)))
    evaluator, batches = Evaluator(network, CPU), frames(2, 3)
    assert [len(x) for x, _ in evaluator.batches(batches)] == sizes
    with network.noise_for("test masks"):
        list(evaluator.samples(batches[0][0], "bernoulli", 4))
        assert network.drawn == 4


@pytest.mark.parametrize("rate", [0.0, 4e-6, 0.1, 0.9])
def test_quick_masks_drop_independently_at_the_rate(rate):
    layer = FixedDropout(nn.Linear(1, 1), rate)
    with QuickMasks(layer).installed(), forcing(layer, "bernoulli"):
        masks = torch.stack([layer.drop(torch.ones(50_000)) for _ in range(200)])
    assert layer.mask_source is None
    dropped = masks == 0
    assert masks.max().item() == pytest.approx(1 / (1 - rate))
    for events, chance in (
        (dropped, rate),
        (dropped[:, 1:] & dropped[:, :-1], rate**2),
        (dropped[1:] & dropped[:-1], rate**2),
    ):
        mean = chance * events.numel()
        assert events.sum().item() == pytest.approx(mean, abs=5 * math.sqrt(mean) + 0.5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_quick_masks_in_half_precision_are_those_of_float32_rounded(dtype):
    layer, masks = FixedDropout(nn.Linear(1, 1), 0.3), []
    for each in (dtype, torch.float32):
        torch.manual_seed(0)
        with QuickMasks(layer).installed(), forcing(layer, "bernoulli"):
            masks.append(layer.drop(torch.ones(10_001, dtype=each)))
    assert torch.equal(masks[0], masks[1].to(dtype))


def test_a_users_network_that_changes_its_input_gets_it_unchanged_for_each_sample(tmp_path):
    (tmp_path / "net.py").write_text(CHANGES_ITS_INPUT)
    name = f"{tmp_path / 'net.py'}:build"
    network, x = network_of(name, code=UserCode(Code.read(name))), torch.randn(2, *FRAME)
    expected = network(x.clone(), "off")
    for sample in Evaluator(network, CPU).samples(x, "off", 4):
        assert torch.equal(sample, expected)


def tiny_transformer(folder, kind, *keys):
    library, sizes = transformers(), {"hidden_size": 8, "num_attention_heads": 2, "patch_size": 4}
    config = library.AutoConfig.for_model(kind, num_hidden_layers=2, image_size=16, **sizes)
    library.AutoModel.from_config(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 16, "crop_size": 16}')
    return network_of(f"hf:{folder}", *keys)


@pytest.mark.parametrize("kind", ["vit", "dinov2"])
def test_skipping_the_unread_tokens_changes_no_output(tmp_path, kind):
    network, x, tokens = tiny_transformer(tmp_path, kind), torch.randn(3, *FRAME), []
    for name, module in network.named_modules():
        if name.endswith(".mlp"):
            module.register_forward_hook(lambda _, __, output: tokens.append(output.shape[1]))
    expected = network(x, "off")
    with network.network.skipping_unread_tokens():
        torch.testing.assert_close(network(x, "off"), expected)
    assert tokens == [17, 17, 17, 1]


def test_a_body_without_dropout_runs_once_for_all_samples_of_a_row(tmp_path):
    network, rows = tiny_transformer(tmp_path, "vit", "convert.include=dropout"), []
    network.network.body.register_forward_hook(lambda _, __, out: rows.append(len(out[0])))
    x, samples = torch.randn(FRAME).expand(6, *FRAME), []
    for batch in (x, x.contiguous()):
        with network.noise_for("test masks"):
            samples.append(network(batch, "bernoulli"))
    torch.testing.assert_close(*samples)
    assert rows == [1, 6]


@pytest.mark.parametrize("size", [(15, 21), (11, 30), (5, 7)])
def test_upsampling_is_bilinear(size):
    logits = torch.randn(2, 3, 5, 7)
    expected = nn.functional.interpolate(logits, size, mode="bilinear")
    torch.testing.assert_close(upsampled(logits, size), expected)


def test_a_gpus_budget_follows_its_total_memory(monkeypatch):
    card = SimpleNamespace(total_memory=80 * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert memory.activation_budget(torch.device("cuda")) == 640 * 2**20
