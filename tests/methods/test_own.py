"""A user's own method has the standing of the study's: a role, a rate rule, a search, the views."""

import pandas as pd
import pytest

from datamodules.core.errors import InputError
from study.analysis.problem import problems
from study.analysis.selection import Selection
from study.commands.preparation import prepare
from study.report.figures.rates import rate_trajectories
from study.saved_models.loading import SavedModel
from study.store.folder import StudyFolder
from tests.helpers import TINY, record, trained
from tests.report.tables import tables_of

pytestmark = pytest.mark.slow

METHODS = """
import torch

class Noise(torch.nn.Module):
    def __init__(self, layer, p):
        super().__init__()
        self.layer, self.p = layer, p

    def forward(self, x):
        return self.layer(x * (1 + self.training * self.p * torch.randn_like(x)))

class Rule:
    def __init__(self, p):
        self.p = p

class Falling(Rule):
    scheduled = True

    def rates(self, training):
        return self.p * (1 - training.step / training.steps)

class Late(Rule):
    role = "learned"

    def rates(self, training):
        return {"hidden1": 0.4} if training.step == 3 else None

class Probing(Rule):
    def rates(self, training):
        if training.step == training.steps:
            losses = training.validation_loss(), training.validation_loss(0.9)
            print("losses", *losses, training.training_loss())

class TooHigh(Rule):
    def rates(self, training):
        return 1.5

class Peeking(Falling):
    def rates(self, training):
        training.validation_loss()

class Searched(Noise):
    role = "searched"

class Boss(Noise):
    role = "boss"
"""
BACKWARDS = """
from torch import nn

class build(nn.Module):
    '''Its layers are defined in another order than they are called.'''

    def __init__(self, inputs, outputs):
        super().__init__()
        self.last, self.first = nn.Linear(8, outputs), nn.Linear(inputs, 8)

    def forward(self, x):
        return self.last(self.first(x).tanh())
"""
BRIEF = "seeds=1", "fixed.p=0.2"


@pytest.fixture(autouse=True)
def _own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(METHODS)


def runs_by_method(tables):
    return {run.arm.method: run for run in tables.all_runs}


def test_a_rule_that_copies_annealed_gives_its_results_also_in_a_refit():
    methods = "methods=annealed,own.py:Falling", "init_p=0.2", "refit=true"
    # With Adam, annealed would train in the stack engine, which draws other masks.
    tables, _ = record("out", *BRIEF, *methods, "train.optimiser=rmsprop")
    ours, theirs = runs_by_method(tables).values()
    for fit, copy in zip(ours.fits, theirs.fits, strict=True):
        assert copy.scheduled_start == pytest.approx(fit.scheduled_start)
        assert copy.best.rates == pytest.approx(fit.best.rates)
    assert theirs.scores["mc"].metrics == pytest.approx(ours.scores["mc"].metrics, rel=1e-4)


def test_a_rule_sets_single_layers_and_a_refit_holds_what_it_found():
    tables, _ = record("out", *BRIEF, "methods=own.py:Late", "refit=true")
    ((first, refit),) = (run.fits for run in tables.all_runs)
    assert first.scheduled_start == pytest.approx([0.2, 0.2, 0.2])
    assert refit.start_rates == pytest.approx([0.2, 0.4, 0.2])
    assert refit.scheduled_start is None


def test_a_rule_reads_the_studys_validation_loss_without_a_trace_and_pays_for_it(capsys):
    methods = "methods=fixed,own.py:Probing", "train.optimiser=rmsprop", "validation.samples=4"
    tables, _ = record("out", *BRIEF, *methods)
    fixed, probing = (run.chosen for run in runs_by_method(tables).values())
    line = [line for line in capsys.readouterr().out.splitlines() if line.startswith("losses")][-1]
    present, at_other_rates, on_training_rows = map(float, line.split()[1:])
    assert present == pytest.approx(fixed.checks[-1].nll) == probing.checks[-1].nll
    assert len({present, at_other_rates, on_training_rows}) == 3
    rows = tables.manifest.datasets["diabetes"].validation_rows
    assert 3 * 4 * rows / 2 <= probing.passes - fixed.passes <= 3 * 4 * rows


@pytest.mark.parametrize("name", ["Noise", "Falling"])
def test_a_searched_method_scores_as_it_does_when_given_the_winning_rate(name):
    settings = "seeds=1", "refit=true", "fixed.p=0.77"
    tables, _ = record("out", *settings, f"methods=search,own.py:{name}@search")
    ours, searched = runs_by_method(tables).values()
    assert searched.arm.role == "searched"
    assert [t.start_rates for t in searched.trials] == [t.start_rates for t in ours.trials]
    winner = searched.chosen.start_rates[0]

    plain, _ = record("plain", *settings, f"methods=own.py:{name}", f"fixed.p={winner!r}")
    (given,) = plain.all_runs
    assert searched.scores["mc"].metrics == pytest.approx(given.scores["mc"].metrics)
    if name == "Noise":
        ((network, _),) = SavedModel(searched.model).networks
        assert {layer.own.p for layer in network.layers.values()} == {winner}


def test_a_search_by_layer_gives_each_layer_and_each_rule_its_own_rate(tmp_path):
    (tmp_path / "net.py").write_text(BACKWARDS)
    methods = "search-layerwise,own.py:Noise@search-layerwise,own.py:Falling@search-layerwise"
    # The first trial, which has one rate for all layers, is at a rate too high to win.
    search = "search.low=0.01", "search.high=0.95", "search.first=0.95", "search.prune=false"
    settings = "seeds=1", "models=net.py:build", "refit=true", "train.steps=40"
    tables, _ = record("out", *settings, *search, f"methods={methods}")
    ours, layer, rule = runs_by_method(tables).values()
    starts = [trial.start_rates for trial in ours.trials]
    assert [t.start_rates for t in layer.trials] == [t.start_rates for t in rule.trials] == starts
    assert [len(set(rates)) for rates in starts] == [1, 2, 2]
    for trial in rule.trials:
        left = 1 - trial.checks[1].step / 40
        assert trial.checks[1].rates == pytest.approx([left * p for p in trial.start_rates])

    ((network, _),) = SavedModel(layer.model).networks
    assert layer.chosen.start_rates != starts[0]
    assert [each.own.p for each in network.layers.values()] == layer.chosen.start_rates


def test_the_views_know_its_role_rates_and_pairs_without_its_file(tmp_path):
    names = ["own.Late", "own.Noise", "own.Falling@grid+scaled"]
    own = [name.replace(".", ".py:") for name in names]
    record(
        "out", f"methods=constant,none,concrete,{','.join(own)}", "grid.rates=0.3", "fixed.p=0.2"
    )
    (tmp_path / "own.py").unlink()
    selection = Selection([StudyFolder("out")])
    (problem,) = problems(selection)
    assert problem.learned == ["concrete", "own.Late"]
    assert problem.searched == names[2:]

    tables = tables_of(selection)
    pairs = [(row[1].name, row[2].name) for row in tables["paired-nll"].rows]
    assert len(set(map(frozenset, pairs))) == len(pairs)
    for name in names:
        rivals = {method for pair in pairs if name in pair for method in pair}
        assert rivals == set(selection.methods)
    table = tables["rates"]
    rates = pd.DataFrame(table.rows, columns=table.csv_header).set_index("Layer")
    assert rates.loc["hidden1", "own.Late"].value == pytest.approx(0.4)
    assert rates.loc["input", "own.Noise"].value == pytest.approx(0.2)
    assert names[2] in rates, "though the study lacks it without its post-hoc step"
    assert set(rate_trajectories(problem).data.method) >= {"concrete", "own.Late", names[2]}


def test_a_change_to_a_rule_or_to_what_it_reads_trains_it_alone_again(tmp_path):
    text = "class Rule:\n def __init__(s, p): s.p = float(open('rate.txt').read())\n"
    text += " def rates(s, training): return s.p\n"
    counts = []
    for code, rate in (text, "0.3"), (text, "0.3"), (text, "0.4"), (text + "X = 1", "0.4"):
        (tmp_path / "rule.py").write_text(code), (tmp_path / "rate.txt").write_text(rate)
        counts.append(trained(record("out", *BRIEF, "methods=fixed,rule.py:Rule")[1]))
    assert counts == [2, 0, 1, 1]


def test_a_rule_works_on_dropout_in_place(tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch.nn import *\n"
        "def build(i, o): return Sequential(Linear(i, 8), Dropout(0.5), Linear(8, o))"
    )
    options = "models=net.py:build", "convert.where=in-place", "methods=own.py:Falling"
    tables, _ = record("out", *BRIEF, *options)
    (run,) = tables.all_runs
    assert run.status == "ok"
    assert [rates[0] for _, rates in run.chosen.rate_path] == pytest.approx(
        [0.2, 0.15, 0.1, 0.05, 0]
    )


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("own.py:TooHigh", "own.py:TooHigh.*below 1, not 1.5"),
        ("own.py:Peeking", "may depend only on the step"),
        ("own.py:Searched", "name the method Searched@search"),
        ("own.py:Boss", "learned, control, reference, not 'boss'"),
        ("own.py:Noise@serch", "search"),
        ("fixed@search", "only a method of your own"),
    ],
)
def test_a_faulty_method_is_refused_before_any_training(method, message):
    with pytest.raises(InputError, match=message):
        prepare(TINY, [f"methods={method}"], "out")
