"""Results that an earlier release got wrong for a user's network are not reused, and others are."""

import pytest

from tests.helpers import record

pytestmark = pytest.mark.slow

NORMALISED = """
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

def build(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 4), nn.Dropout(0.3), weight_norm(nn.Linear(4, outputs)))
"""

SKIPS_LAYERS = """
import torch
from torch import nn

class build(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.block, self.head = nn.Linear(inputs, inputs), nn.Linear(inputs, outputs)
        self.dropout, self.layerdrop = 0.3, {layerdrop}

    def forward(self, x):
        if not (self.training and torch.rand(()) < self.layerdrop):
            x = x + self.block(x)
        return self.head(nn.functional.dropout(x, self.dropout, self.training))
"""

SHIFTS_INPUT = """
from torch import nn

class build(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.layer = nn.Linear(inputs, outputs)

    def forward(self, x):
        return self.layer(x.{operation}(0.5))
"""

MODULE = """
import lightning
import torch

class build(lightning.LightningModule):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.layer = torch.nn.Linear(inputs, outputs)

    def forward(self, x):
        return self.layer(x)

    def training_step(self, batch):
        return (self(batch[0])[:, 0] - batch[1]).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
"""

AUGMENTS = """
    def on_after_batch_transfer(self, batch, index):
        x, y = batch
        return (x + torch.randn_like(x) if self.trainer.training else x), y
"""


@pytest.fixture
def reused(tmp_path, monkeypatch):
    """Run a study without the corrections and then with them. Tell by method what was reused."""
    monkeypatch.chdir(tmp_path)

    def run(code, *overrides):
        (tmp_path / "net.py").write_text(code)
        settings = "models=net.py:build", "methods=fixed", "seeds=1", *overrides
        with monkeypatch.context() as uncorrected:
            uncorrected.setattr("study.planning.corrections.corrections_for", lambda setup: ())
            before = record("out", *settings)[0].results.set_index("method").kept_model
        after = record("out", *settings)[0].results.set_index("method").kept_model
        assert before.notna().all()
        assert after.notna().all()
        return (before == after).to_dict()

    return run


@pytest.mark.parametrize(("where", "is_reused"), [("in-place", False), ("all", True)])
def test_only_a_rate_that_was_paired_with_the_wrong_weight_trains_anew(where, is_reused, reused):
    assert reused(NORMALISED, f"convert.where={where}") == {"fixed": is_reused}


@pytest.mark.parametrize(("layerdrop", "is_reused"), [(0.5, False), (0.0, True)])
def test_only_a_network_that_skips_layers_trains_anew(layerdrop, is_reused, reused):
    assert reused(SKIPS_LAYERS.format(layerdrop=layerdrop)) == {"fixed": is_reused}


@pytest.mark.parametrize(("hook", "is_reused"), [(AUGMENTS, False), ("", True)], ids=["hook", "no"])
def test_a_batch_hook_trains_only_the_heldout_rule_anew(hook, is_reused, reused):
    found = reused(MODULE + hook, "methods=fixed,concrete-heldout")
    assert found == {"fixed": True, "concrete-heldout": is_reused}


@pytest.mark.parametrize(("operation", "is_reused"), [("sub_", False), ("sub", True)])
def test_only_a_network_that_changes_its_input_trains_anew(operation, is_reused, reused):
    assert reused(SHIFTS_INPUT.format(operation=operation)) == {"fixed": is_reused}
