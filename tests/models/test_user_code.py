"""Studies of a user's own network, method and datamodule."""

import pickle
import sys

import pytest

from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from datamodules.core.sources import ModuleSource
from datamodules.core.user_code import Code
from datamodules.loaders import user_loaders
from study.commands.preparation import prepare
from tests.helpers import ROOT, TINY, record, setup_of, tiny, trained

NET = """
from torch import nn
from parts.sizes import WIDTH

def build(inputs, outputs):
    layers = nn.Linear(inputs, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU(), nn.Dropout(RATE)
    return nn.Sequential(*layers, nn.Linear(WIDTH, OUTPUTS))
"""
METHOD = """
import torch

class Plain(torch.nn.Module):
    def __init__(self, layer, p):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)

class Shrinking(Plain):
    def __init__(self, layer, p):
        super().__init__(layer, p)
        self.p = torch.nn.Parameter(torch.tensor(p))

    def predict(self, x):
        return self.layer(x + torch.randn_like(x))

    def penalty(self, length_scale):
        return self.p**2
"""
DATA = """
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, SubsetRandomSampler

class Noisy(torch.utils.data.Dataset):
    def __getitem__(self, index):
        return torch.full((3, 4, 4), index % 5.0) + 0.1 * torch.randn(3, 4, 4), 100.0 * (index % 5)

class Data(LightningDataModule):
    def loader(self, *span):
        return DataLoader(Noisy(), sampler=SubsetRandomSampler(range(*span)))

    def train_dataloader(self):
        return self.loader(0, 40)

    def val_dataloader(self):
        return self.loader(40, 50)

    def test_dataloader(self):
        return self.loader(50, 70)
"""


@pytest.fixture
def write_net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_net(rate=0.5, outputs="outputs", width=8):
        (tmp_path / "parts").mkdir(exist_ok=True)
        (tmp_path / "parts/sizes.py").write_text(f"WIDTH = {width}")
        (tmp_path / "net.py").write_text(NET.replace("RATE", str(rate)).replace("OUTPUTS", outputs))
        return "models=net.py:build", "seeds=1"

    return write_net


def by_method(tidy, column, inference="mc"):
    return tidy.results.query("inference == @inference").set_index("method")[column]


@pytest.mark.slow
def test_as_is_keeps_the_networks_dropout_and_the_others_remove_it(write_net):
    tidy, _ = record("a", *write_net(), "methods=as-is,none,concrete")
    assert set(tidy.results.model) == {"net.build"}
    assert (by_method(tidy, "epistemic") > 0).to_dict() == {"as-is": 1, "none": 0, "concrete": 1}
    assert by_method(tidy, "epistemic", "mean").max() == 0
    assert list(tidy.dropout.query("method == 'concrete'").layer) == ["0", "4"]
    without, _ = record("b", *write_net(rate=0), "methods=as-is")
    assert by_method(without, "nll")["as-is"] == pytest.approx(by_method(tidy, "nll")["none"])


@pytest.mark.slow
def test_a_single_output_gets_one_learned_noise_or_is_one_logit(write_net):
    study = *write_net(outputs="1"), "methods=none", "train.steps=150", "train.lr=0.01"
    tidy, _ = record("a", *study, "datasets=diabetes,breast-cancer")
    diabetes, cancer = (row for _, row in tidy.results.query("inference == 'mc'").iterrows())
    assert 40**2 < diabetes.aleatoric < 68**2  # It starts at the targets' variance, 77 squared.
    assert cancer.accuracy > 0.9


@pytest.mark.slow
def test_an_edit_to_an_imported_module_trains_anew(write_net):
    first, _ = record("a", *write_net())
    assert list(first.results.method.unique()) == ["as-is", "fixed"]
    assert trained(record("a", *write_net())[1]) == 0
    edited, jobs = record("a", *write_net(width=16))
    assert trained(jobs) == 2
    assert edited.results.nll[0] != first.results.nll[0]


def test_code_carries_its_text(write_net, tmp_path):
    write_net(width=3)
    sent = pickle.dumps(Code.read("net.py:build"))
    for name in ("net.py", "parts/sizes.py"):
        (tmp_path / name).unlink()
    assert pickle.loads(sent).load()(5, 2)[0].weight.shape == (3, 5)


@pytest.mark.parametrize(
    ("change", "reference", "message"),
    [
        ({"outputs": "7"}, "net.py:build", r"returns \(3, 7\), but this regression needs \(3, 2\)"),
        ({"outputs": "typo"}, "net.py:build", "failed at line 7: NameError"),
        ({"outputs": "("}, "net.py:build", "SyntaxError"),
        ({}, "net.py:biuld", "The nearest is 'build'"),
        ({}, "net.py", "FILE.py:NAME"),
        ({}, "absent.py:build", "There is no file"),
    ],
)
def test_a_fault_in_the_code_is_named_before_training(write_net, change, reference, message):
    write_net(**change)
    with pytest.raises(InputError, match=message):
        prepare(TINY, [f"models={reference}"], "out")


@pytest.mark.parametrize("after", ["", "), nn.Unflatten(1, (2, 5)), nn.Flatten("])
def test_probabilities_are_not_taken_for_logits(write_net, after):
    study = write_net(outputs=f"outputs), nn.Softmax(1{after}")
    with pytest.raises(InputError, match="returns probabilities"):
        prepare(TINY, [*study, "datasets=digits"], "out")


def test_a_method_shares_the_start_and_brings_its_penalty_and_prediction(write_net, tmp_path):
    (tmp_path / "mine.py").write_text(METHOD)
    tidy, _ = record("a", "methods=none,mine.py:Plain", "fixed.p=0", "seeds=1")
    assert by_method(tidy, "nll")["mine.Plain"] == pytest.approx(
        by_method(tidy, "nll")["none"], 1e-4
    )
    tidy, _ = record("b", "methods=mine.py:Shrinking", "seeds=1")
    assert tidy.dropout.p_last.between(0.05, 0.15).all()  # From 0.2, by 20 steps of Adam.
    assert by_method(tidy, "epistemic").item() > 0 == by_method(tidy, "epistemic", "mean").item()


@pytest.mark.slow
def test_a_datamodule_repeats_its_augmentations_and_is_scored_in_its_units(write_net, tmp_path):
    (tmp_path / "mine.py").write_text(DATA)
    study = "data.mine.datamodule=mine.py:Data", "datasets=mine", "methods=none", "seeds=1"
    first, second = (record(out, *study, "model.width=8", "train.steps=60")[0] for out in "ab")
    info = first.manifest.datasets["mine"]
    assert (info.task, info.train_rows, info.test_rows) == ("regression", 40, 20)
    assert 1 < first.results.rmse[0] == second.results.rmse[0] < 70  # The targets' std is 141.


def test_train_rows_applies_to_a_datamodule(write_net, tmp_path):
    (tmp_path / "mine.py").write_text(DATA.replace("100.0 * (index % 5)", "float(index)"))
    dataset = user_loaders.load(ModuleSource(datamodule="mine.py:Data"))
    data = dataset.datamodule(Member(0), setup_of(dataset, tiny("train.rows=12")).network.loading())
    seen = {target for _, y in data.train_dataloader() for target in y.flatten().tolist()}
    assert len(seen) == data.train_targets == 12


def test_a_file_imports_its_own_package_named_datamodules(write_net, tmp_path):
    study = write_net(width=3)
    (tmp_path / "parts").rename(tmp_path / "datamodules")
    (net := tmp_path / "net.py").write_text(net.read_text().replace("parts", "datamodules"))
    assert Code.read("net.py:build").load()(5, 2)[0].weight.shape == (3, 5)
    assert set(record("a", *study)[0].results.status) == {"ok"}
    assert sys.modules["datamodules"].__file__ == str(ROOT / "datamodules/__init__.py")


def test_validation_examples_do_not_train(tmp_path):
    code = DATA.replace("Noisy(), sampler", "ROWS, sampler").replace("(40, 50)", "(36, 50)")
    (tmp_path / "mine.py").write_text(f"{code}ROWS = Noisy()")
    own = user_loaders.load(ModuleSource(datamodule=f"{tmp_path}/mine.py:Data"))
    assert (own.info.train_rows, own.info.validation_rows) == (36, 14)


def test_a_datamodule_keeps_every_example_and_its_test_set_apart(tmp_path):
    def load(old, new):
        (tmp_path / "mine.py").write_text(DATA.replace(old, new) + "ROWS = Noisy()")
        return user_loaders.load(ModuleSource(datamodule=f"{tmp_path}/mine.py:Data"))

    weighted = "DataLoader(Noisy(), sampler=torch.utils.data.WeightedRandomSampler([1] * 40, 9))"
    own = load("self.loader(0, 40)", weighted)
    assert pickle.loads(pickle.dumps(own)).examples.train.tolist() == list(range(40))
    with pytest.raises(InputError, match="gives other examples here"):
        pickle.loads(pickle.dumps(load("0.1 *", "__import__('time').time() % 1 *"))).fingerprint()
    with pytest.raises(InputError, match="share so many examples"):
        load("Noisy(), sampler=SubsetRandomSampler(range(*span))", "ROWS, sampler=range(9)")
