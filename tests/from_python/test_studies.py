"""Whole studies of Python objects: they equal those of files, resume, move and predict."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import LightningDataModule, LightningModule
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from datamodules.core.errors import InputError
from study import load_model, run_study
from study.commands.objects import objects_stored
from study.config.loading import load_study
from tests import examples
from tests.helpers import ROOT, TINY, record, trained

BRIEF = {key: value for key, value in TINY.items() if key != "datasets"} | {"seeds": 1}
NET = """
from torch import nn

def build(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 6), nn.Tanh(), nn.Linear(6, outputs))
"""
SCRIPT = """
import sys
from torch import nn
from study import run_study
from tests.examples import houses

WIDTH = 5

class Block(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, outputs))

config = {"table": houses(), "target": "price", "models": [lambda i, o: Block(i, o)]}
results = run_study(config | %r, out=sys.argv[1], workers=1)
assert set(results.status) == {"ok"} and set(results.model) == {"python.model"}
"""


def build(inputs, outputs, width=6):
    return nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, outputs))


def run(out, config, **overrides):
    source = BRIEF | config if isinstance(config, dict) else config
    with objects_stored(source, overrides, out) as (source, settings):
        tables, jobs = record(out, *settings, source=source)
    return tables, trained(jobs)


def study_of(config):
    with objects_stored(config, (), None) as (source, settings):
        return load_study(source, settings)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_objects_give_the_scores_of_files():
    examples.houses().to_csv("houses.csv", index=False)
    Path("net.py").write_text(NET)
    files, _ = run("a", {"table": Path("houses.csv"), "target": "price", "models": "net.py:build"})
    objects, _ = run("b", {"table": examples.houses(), "target": "price", "models": build})
    assert list(objects.results.nll) == list(files.results.nll)
    assert set(objects.results.model) == {"python.build"}


@pytest.mark.slow
def test_a_change_trains_anew_and_undoing_it_brings_the_results_back():
    frame = examples.houses()
    config = {"table": frame, "target": "price", "models": [partial(build, width=6)]}
    first, count = run("out", config)
    assert count == 1
    assert run("out", config | {"models": [partial(build, width=6)]})[1] == 0
    files = {path: path.read_bytes() for path in Path("out/from-python").glob("*/*.*")}

    assert run("out", config | {"models": [partial(build, width=7)]})[1] == 1
    price, frame.loc[3, "price"] = frame.price[3], 123.0
    assert run("out", config)[1] == 1
    assert all(path.read_bytes() == content for path, content in files.items())

    frame.loc[3, "price"] = price
    again, count = run("out", "out", table=frame)
    assert (count, list(again.results.nll)) == (0, list(first.results.nll))


@pytest.mark.slow
def test_a_moved_folder_resumes_and_predicts_for_the_frame():
    generator = np.random.default_rng(0)
    frame = examples.houses().set_axis(pd.to_datetime(generator.integers(0, 9999, 80), unit="D"))
    config = {"table": frame, "target": "price", "split": "random", "models": {"small": build}}
    run("before", config)
    Path("before").rename("after")
    tables, count = run("after", "after", seeds=2)
    assert count == 1
    model = load_model("after", seed=0)
    assert "index" in [column.name for column in model.pool.card.columns]
    predictions = model.predict(frame)
    assert predictions.index.equals(frame.index)
    assert predictions.test_row.sum() == tables.manifest.datasets["data"].test_rows


def test_a_method_may_be_a_class_with_a_search():
    class Halving:
        role = "learned"

        def __init__(self, p):
            self.p = p

        def rates(self, training):
            return self.p / 2

    methods = [Halving, {"half@grid": Halving}]
    config = {"datasets": "diabetes", "methods": methods, "grid.rates": [0.6], "fixed.p": 0.2}
    runs = run("out", config)[0].all_runs
    found = {each.arm.method: (each.arm.role, round(each.chosen.best.rates[0], 6)) for each in runs}
    assert found == {"python.Halving": ("learned", 0.1), "python.half@grid": ("searched", 0.3)}


def test_a_lightning_module_and_a_datamodule_may_be_classes():
    class Regressor(LightningModule):
        def __init__(self, in_features=1, out_features=1, lr=0.1):
            super().__init__()
            self.save_hyperparameters()
            self.layers = build(in_features, out_features)

        def forward(self, x):
            return self.layers(x)

        def training_step(self, batch):
            return nn.functional.mse_loss(self(batch[0])[:, 0], batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), self.hparams.lr)

    class Sums(LightningDataModule):
        def train_dataloader(self):
            x = torch.randn(40, 3)
            return DataLoader(TensorDataset(x, x.sum(1)))

        val_dataloader = test_dataloader = train_dataloader

    models = [partial(Regressor, lr=0.05), partial(Regressor, lr=1e-9)]
    tables, _ = run("out", {"datamodule": Sums, "models": models, "methods": "none"})
    trained_well, untrained = tables.results.query("inference == 'mean'").rmse
    assert trained_well < untrained / 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rows", "8-bit images", "float images"])
def test_a_study_of_arrays_predicts_for_the_same_arrays(kind):
    generator, y = np.random.default_rng(0), np.arange(60) % 2
    noise = generator.random((60, 3, 16, 16))
    x = {
        "rows": np.column_stack([np.ones(60), noise[:, 0, 0, 0] + 3 * y, noise[:, 0, 0, 1]]),
        "8-bit images": (100 * (noise + 1.5 * y[:, None, None, None])).astype(np.uint8),
        "float images": noise + 3 * y[:, None, None, None],
    }[kind]
    run("out", {"data": (x, y), "methods": "none", "train.steps": 60, "train.lr": 0.02})
    predictions = load_model("out", method="none").predict(x)
    assert (predictions.prediction == y).mean() > 0.9
    if kind == "float images":
        with pytest.raises(InputError, match=r"\(3, 16, 16\), and fails on \(16, 16, 3\)"):
            load_model("out", method="none").predict(x.transpose(0, 2, 3, 1))


def test_a_table_at_the_top_gets_the_study_of_the_option_and_a_folder_by_its_name():
    models = [partial(build, width=2), partial(build, width=3)]
    config = {"name": "flats", "table": examples.houses(), "target": "price", "models": models}
    study = study_of(config)
    assert study.seeds == "auto"
    assert {"as-is", "boosting"} <= set(study.methods)
    assert [name.rpartition(":")[2] for name in study.models] == ["build", "build_2"]
    assert Path(study.data["data"]["table"]).is_relative_to(Path("runs/flats").absolute())


def test_paths_and_numpy_values_become_plain_and_a_datamodules_arguments_keep_their_form():
    source = {"datamodule": Path("d.py:D"), "arguments": {"models": "a", "root": Path("here")}}
    own = {"models": Path("net.py:build"), "train": {"lr": np.float32(0.5)}}
    config = {"data": {"d": source}, "seeds": np.arange(2), "per_dataset": {"d": own}}
    study = study_of(config)
    assert study.data["d"]["arguments"] == {"models": "a", "root": "here"}
    assert study.seeds == [0, 1]
    assert study.per_dataset["d"] == {"models": [str(own["models"].absolute())], "train.lr": 0.5}
    assert not list(Path().iterdir())


def test_nothing_is_written_to_a_folder_that_holds_something_else(tmp_path):
    Path("thesis.tex").touch()
    with pytest.raises(InputError, match="something other than a study"):
        run(tmp_path, {"table": examples.houses(), "target": "price"})
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_network_in_place_of_its_function_is_refused():
    with pytest.raises(InputError, match="makes a new one for each training"):
        run("out", {"models": [build(3, 2)]})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"target": "prize"}, "Unknown column 'prize'"),
        ({"models": [build, build(3, 2)]}, "makes a new one"),
        ({"models": [lambda inputs, outputs: nn.Linear(inputs)]}, r"return nn.Linear\(inputs\)"),
        ({"budget": "1s"}, "too small"),
    ],
)
def test_a_refused_study_leaves_its_folder_as_it_was(fault, message):
    config = BRIEF | {"table": examples.houses(), "target": "price", "models": build}

    def is_left_as_it_was():
        before = contents()
        with pytest.raises(InputError, match=message):
            run_study(config | {"table": examples.houses(90)} | fault, out="runs/out", workers=0)
        return contents() == before

    assert is_left_as_it_was()
    run("runs/out", config)
    assert is_left_as_it_was()


def test_an_interrupted_study_keeps_its_objects_and_resumes():
    def interrupt(job):
        raise KeyboardInterrupt

    config = BRIEF | {"table": examples.houses(), "target": "price", "models": build}
    with pytest.raises(KeyboardInterrupt), objects_stored(config, (), "out") as (source, settings):
        record("out", *settings, source=source, on_job=interrupt)
    assert set(run("out", "out")[0].results.status) == {"ok"}


@pytest.mark.slow
def test_a_scripts_objects_reach_a_worker_and_outlive_the_script(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    Path("script.py").write_text(SCRIPT % BRIEF)
    subprocess.run([sys.executable, "script.py", "out"], check=True)
    Path("script.py").unlink()
    tables, count = run("out", "out", seeds=2)
    assert (count, set(tables.results.status)) == (1, {"ok"})
