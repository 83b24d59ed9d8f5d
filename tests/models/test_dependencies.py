"""What a user's code reads besides its own text: files, modules and environment variables."""

import json
import pickle
import shutil
import sys

import pytest
import torch
from safetensors.torch import save_file

from datamodules.core import code_origins
from datamodules.core.errors import InputError
from datamodules.core.sources import ModuleSource
from datamodules.core.user_code import forget_loaded_code
from datamodules.loaders import user_loaders
from study.commands.preparation import prepare
from study.saved_models.loading import SavedModel
from tests.helpers import TINY, record, trained

pytestmark = pytest.mark.slow

NET = """
import importlib, json, os, sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn

HERE = Path(__file__).parent

def scale():
    return float({read})

ON_IMPORT = {on_import}

class Net(nn.Sequential):
    def forward(self, x):
        return super().forward(x) * ON_IMPORT * self.in_build * {in_forward}

def build(inputs, outputs):
    net = Net(nn.Linear(inputs, 4), nn.ReLU(), nn.Linear(4, outputs))
    net.in_build = {in_build}
    return net
"""
BESIDE = 'json.loads((HERE / "net.json").read_text())'
STUDY = "models=project/net.py:build", "methods=none", "seeds=1", "train.steps=4"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # It goes by times in whole seconds.
    for folder in ("project", "lib", "classes"):
        (tmp_path / folder).mkdir()
    return tmp_path / "project"


def write_net(project, read, when="in_build"):
    times = {"on_import": 1, "in_build": 1, "in_forward": 1, when: "scale()"}
    (project / "net.py").write_text(NET.format(read=read, **times))


def text(name, form="{}"):
    return lambda root, value, _: (root / name).write_text(form.format(value))


def tensors(save, name):
    return lambda root, value, _: save({"w": torch.tensor(value)}, root / name)


def variable(name):
    return lambda _, value, patch: patch.setenv(name, str(value))


def marker(name):
    return lambda root, value, _: value > 1 and (root / name).touch()


SAFETENSORS = tensors(save_file, "project/w.safetensors")
WAYS = {
    "on import": (BESIDE, text("project/net.json"), "on_import"),
    "in build": (BESIDE, text("project/net.json"), "in_build"),
    "in forward": (BESIDE, text("project/net.json"), "in_forward"),
    "working directory": ('open("scale.txt").read()', text("scale.txt"), "on_import"),
    "pandas": ('pd.read_csv("a.csv").s[0]', text("a.csv", "s\n{}"), "in_build"),
    "torch.load": (
        'torch.load(HERE / "w.pt")["w"]',
        tensors(torch.save, "project/w.pt"),
        "in_build",
    ),
    "load_file": ('load_file(str(HERE / "w.safetensors"))["w"]', SAFETENSORS, "in_build"),
    "safe_open": (
        'safe_open(f"{HERE}/" + "w.safetensors", "pt").get_tensor("w")',
        SAFETENSORS,
        "in_build",
    ),
    "variable": ('os.environ["NET_SCALE"]', variable("NET_SCALE"), "on_import"),
    "job array": ('os.getenv("SLURM_ARRAY_TASK_ID")', variable("SLURM_ARRAY_TASK_ID"), "in_build"),
    "made-up variable": ('os.getenv("NET_" + "a".upper())', variable("NET_A"), "in_forward"),
    "copied environment": ('dict(os.environ)["GAIN"]', variable("GAIN"), "in_build"),
    "dynamic import": (
        'importlib.import_module("dynamic").S',
        text("project/dynamic.py", "S = {}"),
        "in_build",
    ),
    "module elsewhere": (
        'sys.path.append(str(HERE.parent / "lib")) or __import__("elsewhere").S',
        text("lib/elsewhere.py", "S = {}"),
        "on_import",
    ),
    "optional file": ('1 + (HERE / "wide").exists()', marker("project/wide"), "in_build"),
    "listing": ('1 + len(os.listdir("classes"))', marker("classes/cat"), "in_build"),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_change_trains_anew_and_the_old_model_is_refused(project, monkeypatch, way):
    read, change, when = WAYS[way]
    write_net(project, read, when)
    change(project.parent, 1, monkeypatch)
    first, _ = record("out", *STUDY)
    assert trained(record("out", *STUDY)[1]) == 0
    SavedModel(first.runs[0].model)

    change(project.parent, 2, monkeypatch)
    with pytest.raises(InputError, match=r"net.py:build reads .*(has changed|was not there)"):
        SavedModel(first.runs[0].model)
    second, jobs = record("out", *STUDY)
    assert trained(jobs) == 1
    write_net(project, "2", when)
    assert (
        second.results.nll[0] == record("plain", *STUDY)[0].results.nll[0] != first.results.nll[0]
    )


@pytest.mark.parametrize(
    ("source", "installer", "trainings"),
    [({"dir_info": {}}, "pip", 1), ({"vcs_info": {}}, "uv", 1), ({"dir_info": {}}, "conda", 0)],
)
def test_a_package_that_was_installed_from_source_is_watched(
    project, monkeypatch, request, source, installer, trainings
):
    packages = project.parent / "site-packages"
    for folder in ("mine", "mine-1.0.dist-info"):
        (packages / folder).mkdir(parents=True)
    files = {"RECORD": "mine/__init__.py,,", "INSTALLER": installer}
    for name, content in (files | {"direct_url.json": json.dumps(source)}).items():
        (packages / "mine-1.0.dist-info" / name).write_text(content)
    monkeypatch.syspath_prepend(packages)
    code_origins._installed_from_source.cache_clear()
    request.addfinalizer(lambda: sys.modules.pop("mine", None))
    write_net(project, '__import__("mine").S')

    (packages / "mine/__init__.py").write_text("S = 1")
    assert [trained(record("out", *STUDY)[1]) for _ in range(2)] == [1, 0]
    (packages / "mine/__init__.py").write_text("S = 2")
    assert trained(record("out", *STUDY)[1]) == trainings


def test_restoring_or_moving_the_files_brings_their_results_back(project):
    write_net(project, BESIDE)
    for value, trainings in ((1, 1), (2, 1), (1, 0)):
        (project / "net.json").write_text(str(value))
        assert trained(record("out", *STUDY)[1]) == trainings
    shutil.move(project, "moved")
    assert trained(record("out", *STUDY, "models=moved/net.py:build")[1]) == 0


def test_what_shapes_no_network_is_no_dependency(project, monkeypatch):
    """Logs, logins and libraries leave the keys as they are, so nothing trains again."""
    monkeypatch.setenv("HF_TOKEN", "private")
    (project.parent / "data.csv").write_text("only named")
    harmless = (
        'open(HERE / "log.txt", "a").write("built") and torch.save([], "dump.pt")',
        'os.path.join(".", "data.csv") and Path("data.csv") and os.listdir(HERE)',
        'os.makedirs("logs", exist_ok=True), os.mkdir("logs/" + str(len(os.listdir("logs"))))',
        'dict(os.environ), os.getenv("HF_TOKEN"), os.getenv("CUDA_VISIBLE_DEVICES")',
        '__import__("scipy.signal"), __import__("inspect").stack(), Path("~").expanduser()',
    )
    write_net(project, f"bool([{', '.join(harmless)}])")
    (load,) = prepare(TINY, STUDY, "out").loads
    assert load.planned.setup.network.code.model.dependencies == ()
    assert set(load.planned.identity.origin) == {"algorithm", "model.digest", "data", "model"}


def test_a_change_during_a_study_fails_its_trainings(project):
    write_net(project, BESIDE, "in_forward")
    (project / "net.json").write_text("1")
    edit = lambda _: (project / "net.json").write_text("2.5")  # noqa: E731
    tidy, _ = record("out", *STUDY, "seeds=2", on_job=edit)
    assert set(tidy.results.status) == {"failed"}
    assert all("net.json, which has changed" in run.records[-1].error for run in tidy.runs)


def test_a_model_is_refused_rather_than_run_without_the_file_beside_it(project):
    write_net(project, f'{BESIDE} if (HERE / "net.json").exists() else 1')
    (project / "net.json").write_text("3")
    model = record("out", *STUDY)[0].runs[0].model
    (project / "net.py").unlink()
    forget_loaded_code()
    with pytest.raises(InputError, match="runs only from its own folder"):
        SavedModel(model)


def test_a_lightning_modules_optimiser_and_a_method_are_watched_too(project):
    (project / "own.py").write_text(OWN)
    study = "models=project/own.py:Net", "methods=constant,none,project/own.py:Noise", *STUDY[2:]
    for lr, noise, trainings in ((0.1, 0.1, 3), (0.1, 0.2, 1), (0.2, 0.2, 2)):
        (project.parent / "lr").write_text(str(lr))
        (project.parent / "noise").write_text(str(noise))
        assert trained(record("out", *study)[1]) == trainings


OWN = """
import torch
from lightning import LightningModule

class Net(LightningModule):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(inputs, outputs)

    def forward(self, x):
        return self.layer(x)

    def training_step(self, batch):
        return torch.nn.functional.mse_loss(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), float(open("lr").read()))

class Noise(torch.nn.Module):
    def __init__(self, layer, p):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x + float(open("noise").read()) * torch.randn_like(x))
"""


@pytest.mark.parametrize("when", ["on_import", "in_build"])
def test_random_constants_are_the_same_when_the_model_is_loaded_again(project, when):
    write_net(project, 'np.random.rand() + __import__("random").random() + torch.rand(())', when)
    folder, x = record("out", *STUDY)[0].runs[0].model, torch.ones(1, 10)

    def predict():
        forget_loaded_code()
        with SavedModel(folder).predicting("mean") as function:
            return function(x).guess

    assert predict() == predict()


def test_a_network_that_is_made_once_on_import_is_refused(project):
    (project / "net.py").write_text(
        "import torch\nFIRST = torch.nn.Linear(10, 4)\n"
        "def build(i, o): return torch.nn.Sequential(FIRST, torch.nn.Linear(4, o))"
    )
    with pytest.raises(InputError, match=r"two calls share the weight 0\.weight"):
        prepare(TINY, STUDY, "out")


DATA = """
import json, random
import torch
from torch.utils.data import DataLoader, TensorDataset

SETTINGS = json.load(open("data.json"))

class Rows(TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return SETTINGS["scale"] * x * (-1 if {flips} else 1), y

class Data:
    def prepare_data(self): ...
    def setup(self, stage): ...

    def train_dataloader(self):
        return DataLoader(Rows(torch.randn(20, 3), torch.randn(20)))

    val_dataloader = test_dataloader = train_dataloader
"""


@pytest.mark.parametrize("augmented", [False, True])
def test_a_datamodules_settings_count_where_they_can_change_a_batch(project, augmented):
    flips = 'random.random() < SETTINGS["flip"]' if augmented else "False"
    (project / "data.py").write_text(DATA.format(flips=flips))

    def load(scale, flip):
        (project.parent / "data.json").write_text(json.dumps({"scale": scale, "flip": flip}))
        return user_loaders.load(ModuleSource(datamodule="project/data.py:Data"))

    first = load(1, 1e-5)
    assert pickle.loads(pickle.dumps(first)).examples.train.size == 20
    assert load(1, 1e-5).info.digest == first.info.digest != load(2, 1e-5).info.digest
    assert (load(1, 2e-5).info.digest != first.info.digest) == augmented


def test_a_file_that_the_first_run_fetches_trains_nothing_again(project):
    fetch = '(HERE / "w").exists() or (HERE / "w").write_text("2")'
    write_net(project, f'({fetch}) and (HERE / "w").read_text()')
    assert [trained(record("out", *STUDY)[1]) for _ in range(2)] == [1, 0]
