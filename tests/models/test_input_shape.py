"""A user's network for inputs with several axes."""

import json

import pytest

from datamodules.core.errors import InputError
from study.commands.preparation import prepare
from study.core.model_card import CARD
from study.saved_models.loading import SavedModel
from tests.helpers import TINY, record

pytestmark = pytest.mark.slow

CODE = """
import math

import torch
from lightning import LightningDataModule
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

class Series(LightningDataModule):
    def loader(self):
        x = torch.randn(40, 12, 2)
        return DataLoader(TensorDataset(x, x[:, -1, 1]))

    train_dataloader = val_dataloader = test_dataloader = loader

def build({arguments}):
    net = nn.Sequential(nn.Flatten(), nn.Linear({width}, 2))
    net.given = {given}
    return net
"""
STUDY = "data.s.datamodule=net.py:Series", "datasets=s", "models=net.py:build", "methods=none"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(arguments, given, width="24"):
        (tmp_path / "net.py").write_text(CODE.format(arguments=arguments, given=given, width=width))

    return write


def given_to(folder):
    return SavedModel(folder).networks[0][0].network.given


@pytest.mark.parametrize(
    ("arguments", "given", "expected"),
    [
        ("inputs, outputs, input_shape", "inputs, outputs, input_shape", (12, 2, (12, 2))),
        ("inputs, outputs, width=5, input_shape=None", "width, input_shape", (5, (12, 2))),
        ("*, input_shape", "input_shape", (12, 2)),
        ("in_features, out_features", "in_features, out_features", (12, 2)),
        ("input_shape, output_shape", "input_shape", 12),
        ("inputs, outputs, input_shape=(24,)", "input_shape", (24,)),
        ("inputs, outputs, **more", "more", {}),
    ],
)
def test_each_signature_gets_its_sizes_in_the_saved_model_too(write, arguments, given, expected):
    write(arguments, given)
    (run,) = record("out", *STUDY, "seeds=1", "train.steps=2")[0].runs
    assert given_to(run.model) == expected


def test_a_network_learns_from_the_whole_input(write):
    write("inputs, outputs, input_shape", "None", "math.prod(input_shape)")
    tidy, _ = record("out", *STUDY, "seeds=1", "train.steps=300", "train.lr=0.02")
    assert tidy.results.rmse[0] < 0.3  # The target is the last input, whose deviation is 1.


def test_a_model_of_an_earlier_release_is_built_as_it_was(write):
    write("inputs, outputs, input_shape=None", "input_shape")
    (run,) = record("out", *STUDY, "seeds=1", "train.steps=2")[0].runs
    card = json.loads((run.model / CARD).read_text())
    for later in ("offers_input_shape", "dependencies"):
        del card["code"]["model"][later]
    (run.model / CARD).write_text(json.dumps(card))
    assert given_to(run.model) is None


def test_a_network_for_the_first_axis_alone_is_told_of_input_shape(write):
    write("in_features, out_features", "None", "in_features")
    with pytest.raises(InputError, match=r"input_shape gets all of \(12, 2\)"):
        prepare(TINY, STUDY, "out")
