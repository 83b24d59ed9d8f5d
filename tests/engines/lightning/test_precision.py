"""Mixed precision that cannot spoil a training, and trainings that give NaN."""

import json
import random

import numpy as np
import pytest
import torch

from datamodules.builtin import shapes
from datamodules.core.seeding import Member
from datamodules.core.user_code import Code
from study.analysis.selection import Selection
from study.config.budget import with_budget
from study.config.loading import load_study
from study.core.specs import FitSpec, Given, NetworkSpec, Setup, UserCode
from study.engines import fitting
from study.engines.lightning import engine
from study.engines.lightning.trial_steps import bfloat16_fault
from study.models.building import build_network
from study.report.findings import findings
from study.saved_models import predictor
from study.store.folder import StudyFolder
from tests.helpers import TINY, record, train_and_test, trained

NET = """
import random

import numpy as np
import torch
from torch import nn

class Kernel(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, slope):
        return ({gradient}) if slope.dtype == torch.bfloat16 else slope

class Layer(nn.Conv2d):
    calls = 0

    def forward(self, x):
        self.calls = self.calls + (self.training and torch.is_grad_enabled())
        x = Kernel.apply(super().forward(x))
        half = x.dtype == torch.bfloat16
        return {output}

def build(inputs, outputs):
    layers = Layer(inputs, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(inplace=True)
    return nn.Sequential(*layers, nn.Conv2d(6, outputs, 1))
"""
BRIEF = "train.steps=8", "train.batch_size=2", "validation.checks=2", "test.samples=2"
FIXED = FitSpec(0, "fixed", Given(0.2))


@pytest.fixture(autouse=True)
def _with_bfloat16(monkeypatch):
    """Turn bfloat16 on, which a processor without it emulates."""
    monkeypatch.setattr(engine, "has_bfloat16", lambda _: True)
    monkeypatch.setattr(predictor, "autocast", lambda *_: torch.autocast("cpu", torch.bfloat16))


def setup_for(model, *overrides, code=None):
    images = shapes.load().sample(4)
    settings = with_budget(load_study(TINY, BRIEF + overrides), images.info)
    return Setup(images, NetworkSpec(images.info, model, settings, UserCode(code)))


@pytest.fixture
def own(tmp_path):
    def own(*overrides, gradient="slope", output="x"):
        (tmp_path / "net.py").write_text(NET.format(gradient=gradient, output=output))
        return setup_for("net.build", *overrides, code=Code.read(f"{tmp_path}/net.py:build"))

    return own


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"gradient": "slope * torch.nan"}, "the gradient of 0."),
        ({"gradient": "-slope"}, "the gradient of 0."),
        ({"gradient": "2 * slope"}, "the gradient of 0."),
        ({"gradient": "0 * slope"}, "the gradient of 0."),
        ({"gradient": "-slope if slope.shape[-1] > 16 else slope"}, "the gradient of 0."),
        ({"output": "x + 3 * half"}, "the output of 0"),
        ({"output": "x + 0 * x.detach().numpy().sum()"}, "the network fails (TypeError"),
        ({"output": "x * torch.nan if half and self.calls == 6 else x"}, "its training gave NaN"),
    ],
)
def test_a_fault_in_bfloat16_gives_the_results_of_float32(own, tmp_path, fault, cause):
    crops = "images.crop=16", "images.full_frames=0.25", "train.save_minutes=1e-9"
    (fit,), scores = train_and_test(own(*crops, **fault), FIXED, saves=tmp_path / "saves")
    (plain,), expected = train_and_test(own(*crops, "train.precision=float32", **fault), FIXED)
    assert (fit.status, fit.checks, fit.device) == ("ok", plain.checks, plain.device)
    assert f"trains in float32, since in bfloat16 {cause}" in fit.fallback
    assert scores["mc"].metrics == expected["mc"].metrics


def test_the_trial_changes_nothing_in_a_healthy_training(own, monkeypatch):
    noisy = "x * (1 + torch.randn_like(x)) * (random.random() + np.random.rand() + 1)"

    def train():
        random.seed(0)
        np.random.seed(0)
        return fitting.fit(own(output=noisy), [FIXED])[0]

    fit, state = train()
    assert fit.device.endswith(", bfloat16)")
    assert fit.fallback is None
    monkeypatch.setattr(engine, "_try_bfloat16", lambda *_: None)
    torch.testing.assert_close(train()[1], state, rtol=0, atol=0)


@pytest.mark.parametrize("model", ["segnet", "densenet-small", "densenet-dilated"])
def test_rounding_is_not_taken_for_a_fault(model):
    """SegNet's gradients differ by over 100% between two independent passes."""
    setup = setup_for(model, "model.width=4")
    setup.dataset.prepare(setup.network.loading())
    data = setup.dataset.datamodule(Member(0), setup.network.loading())
    network, _ = build_network(setup.network, data.input, Member(0), [0.2] * 100)
    assert bfloat16_fault(network, next(data.train_batches())[0], "bernoulli") is None


def test_a_built_in_network_passes_once_for_each_shape_and_your_own_each_time(own, monkeypatch):
    tried = []
    monkeypatch.setattr(engine, "_passed_in_bfloat16", [])
    monkeypatch.setattr(engine, "bfloat16_fault", lambda _, x, __: tried.append(len(x)))
    for size, seed in (2, 0), (2, 1), (3, 0):
        setup = setup_for("densenet-small", "train.steps=1", f"train.batch_size={size}")
        fitting.fit(setup, [FitSpec(seed, "fixed", Given(0.2))])
    assert tried == [2, 3]
    setup = own("train.steps=1")
    for _ in range(2):
        fitting.fit(setup, [FIXED])
    assert tried == [2, 3, 2, 2]


def test_a_training_that_fell_back_resumes_in_float32(own, tmp_path):
    late = {"output": "x * torch.nan if half and self.calls == 3 else x"}
    setup, steps = own("train.save_minutes=1e-9", **late), []

    def stop(step):
        steps.append(step)
        if step == 7:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        fitting.fit(setup, [FIXED], tmp_path / "saves", on_step=stop)
    ((resumed, _),) = fitting.fit(setup, [FIXED], tmp_path / "saves", on_step=steps.append)
    ((plain, _),) = fitting.fit(own("train.precision=float32", **late), [FIXED])
    assert steps == [1, 2, 3, *range(1, 8), 7, 8]
    assert (resumed.checks, resumed.device) == (plain.checks, plain.device)


def test_a_training_stops_at_its_first_nan(own):
    setup = own("train.precision=float32", output="x * torch.nan if self.calls == 3 else x")
    ((fit, _),) = fitting.fit(setup, [FIXED])
    assert (fit.status, fit.steps) == ("diverged", 3)


ROWS = """
import torch
from torch import nn

class Net(nn.Linear):
    def forward(self, x):
        x = super().forward(x)
        return {output}

def build(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), Net(8, outputs))
"""


@pytest.mark.parametrize(
    ("output", "lr", "advice"),
    [
        ("x", 1e30, "Try a lower train.lr"),
        ("x.log()", 0.005, "The learning rate is not the cause"),
        ("x + (x - x).sqrt()", 0.005, "The learning rate is not the cause"),
        ("x if self.training else x.log()", 0.005, "The learning rate is not the cause"),
    ],
)
def test_the_advice_names_the_cause_of_a_nan(tmp_path, output, lr, advice):
    (tmp_path / "net.py").write_text(ROWS.format(output=output))
    study = f"models={tmp_path}/net.py:build", "methods=none", "seeds=1", f"train.lr={lr}"
    record(tmp_path / "out", *study)
    (finding,) = findings(Selection([StudyFolder(tmp_path / "out")]))
    assert "diverged" in finding.summary
    assert advice in finding.advice


def test_a_stored_training_that_diverged_in_bfloat16_is_trained_again(tmp_path):
    record(tmp_path)
    for path in (tmp_path / "records").iterdir():
        stored = json.loads(path.read_text())
        for fit in stored["fits"]:
            fit.update(status="diverged", device="cpu (AMD EPYC, 1 thread, bfloat16)")
        path.write_text(json.dumps(stored))
    (finding,) = findings(Selection([StudyFolder(tmp_path)]))
    assert "Run the study again" in finding.advice
    tidy, jobs = record(tmp_path)
    assert (trained(jobs), set(tidy.results.status)) == (2, {"ok"})
    assert trained(record(tmp_path)[1]) == 0
