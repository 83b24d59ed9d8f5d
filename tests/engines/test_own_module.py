"""A user's LightningModule in a study."""

import pytest
import torch
from lightning import LightningModule
from torch import nn

from datamodules.core.errors import InputError
from study.engines.lightning.trial_trainer import target_form
from tests.helpers import record

pytestmark = pytest.mark.slow

MODULE = """
import torch
from lightning import LightningModule
from torch import nn

class Net(LightningModule):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, 16), nn.Dropout(0.3), nn.Linear(16, outputs))

    def forward(self, x):
        return self.layers(x)

    def training_step(self, batch, index):
        x, y = batch
        self.log("loss", loss := nn.functional.mse_loss(self(x), SIGN * y))
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=RATE)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*settings, sign=1, lr=0.05, module=MODULE):
        (tmp_path / "net.py").write_text(f"SIGN, RATE = {sign}, {lr}\n{module}")
        return record("out", "models=net.py:Net", "seeds=1", "train.steps=60", *settings)[0]

    return run


def rmse(tidy):
    return tidy.results.query("inference == 'mc'").set_index("method").rmse


def test_every_method_learns_by_the_modules_own_step(run):
    tidy = run("methods=constant,none,fixed,search,concrete,concrete-heldout")
    errors = rmse(tidy)
    assert (errors.drop("constant") < 0.9 * errors["constant"]).all()
    learned = tidy.dropout[tidy.dropout.method.str.startswith("concrete")]
    assert (learned.p_last - learned.p_start).abs().min() > 0.001
    assert rmse(run("methods=none", sign=-1))["none"] > errors["constant"]


@pytest.mark.parametrize("output", ["self(x)", "self(x)[:, 0]"])
def test_manual_optimisation_gets_targets_in_its_outputs_shape(run, output):
    manual = MODULE.replace("self(x)", output).replace(
        "return loss",
        "self.optimizers().zero_grad(); self.manual_backward(loss); self.optimizers().step()",
    )
    manual = manual.replace(
        "super().__init__()", "super().__init__(); self.automatic_optimization = 0"
    )
    expected = rmse(run("methods=none"))["none"]
    assert rmse(run("methods=none", module=manual))["none"] == pytest.approx(expected, rel=1e-4)


def test_its_own_learning_rate_changes_in_step_with_the_studys(run):
    doubled = rmse(run("methods=none", "train.lr=0.01", lr=0.01))["none"]
    assert doubled == pytest.approx(rmse(run("methods=none", lr=0.02))["none"], rel=1e-5)
    assert doubled != pytest.approx(rmse(run("methods=none", lr=0.01))["none"], rel=1e-3)


def test_a_batch_hook_may_change_only_the_training_inputs(run):
    hook = """
    def on_after_batch_transfer(self, batch, index):
        return (0 * batch[0], batch[1]) if {} else batch
"""
    with pytest.raises(InputError, match="Move that change into forward"):
        run("methods=none", module=MODULE + hook.format(True))
    errors = rmse(
        run("methods=constant,none", module=MODULE + hook.format("self.trainer.training"))
    )
    assert errors["none"] > 0.9 * errors["constant"]  # It has trained on zeros.


class Regressor(LightningModule):
    """Its head starts at zero, and its step and its scheduler ask the Trainer for numbers."""

    def __init__(self, shape):
        super().__init__()
        self.head, self.shape = nn.Linear(3, 1), shape
        nn.init.zeros_(self.head.weight)

    def training_step(self, batch):
        weight = max(1.0, self.current_epoch / self.trainer.max_epochs)
        return weight * (self.head(batch[0]).view(self.shape) - batch[1]).square().mean()

    def configure_optimizers(self):
        optimiser = torch.optim.AdamW(self.parameters())
        steps = self.trainer.estimated_stepping_batches
        return [optimiser], [torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.1, steps)]


@pytest.mark.parametrize("shape", [(8,), (8, 1)])
def test_the_targets_shape_is_found_from_equal_targets_and_equal_outputs(shape):
    module, y = Regressor(shape), torch.zeros(8)
    form = target_form(module, (torch.randn(8, 3), y), epochs=5, batches=4)
    assert form(y).shape == shape
    assert not module.head.weight.any()
