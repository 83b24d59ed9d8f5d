"""Conformal sets and intervals: their coverage, and the rows that they are fitted on."""

import numpy as np
import pandas as pd
import pytest
import torch

from datamodules.catalog import DATASETS, Entry
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from study.likelihoods.categorical import Categorical
from study.likelihoods.gaussian import Mixture
from study.metrics.calibration import Coverage
from study.posthoc.conformal import Conformal
from study.predict.command import for_table
from study.predict.finding import Wanted, find_model
from tests import examples
from tests.helpers import TINY, record, setup_of, table, tiny, trained


def overconfident(classes, rows):
    if classes:
        logits = torch.randn(rows, classes)
        return Categorical().combine([5 * logits]), torch.multinomial(logits.softmax(1), 1)[:, 0]
    return Mixture(torch.randn(3, rows), torch.rand(3, rows) + 0.1), 4 * torch.randn(rows)


@pytest.mark.parametrize("classes", [0, 6])
@pytest.mark.parametrize("rows", [19, 99])
def test_it_covers_95_percent_of_exchangeable_rows(classes, rows):
    conformal, plain = Coverage(classes, 1.0), Coverage(classes, 1.0)
    for _ in range(400):
        (step := Conformal()).fit([overconfident(classes, rows)])
        prediction, y = overconfident(classes, 100)
        conformal.update(step(prediction), y), plain.update(prediction, y)
    assert conformal.compute() == pytest.approx(0.95, abs=0.008)
    assert plain.compute() < 0.85


def test_the_bound_is_the_corrected_quantile_and_the_sets_and_intervals_follow_it():
    numbers, y = overconfident(0, 50)
    (step := Conformal()).fit([(numbers, y)])
    deviation = (numbers.variances.mean(0) + numbers.means.var(0, correction=0)).sqrt()
    scores = ((y - numbers.means.mean(0)).abs() / deviation).numpy()
    assert step.bound.item() == pytest.approx(
        np.quantile(scores, 0.95 * 51 / 50, method="inverted_cdf")
    )
    low, high = step(numbers).interval
    assert (high - low) / 2 == pytest.approx(step.bound.item() * deviation.numpy(), 1e-5)
    classes, y = overconfident(4, 50)
    step.fit([(classes, y)])
    for prediction in (classes, step(classes)):
        assert torch.equal(prediction.members[range(50), y], prediction.covers(y))


@pytest.mark.parametrize("method", ["concrete-heldout", "search"])
def test_its_rows_fit_nothing_else(tmp_path, monkeypatch, method):
    clean, changed = table(rows=300), table(rows=300)
    settings = "seeds=1", f"methods={method}+conformal", "refit=true"
    data = clean.datamodule(
        Member(0), setup_of(clean, tiny("validation.calibration=19")).network.loading()
    )
    changed.targets[data.calibration_rows] += 1000
    found = []
    for name, dataset in (("clean", clean), ("changed", changed)):
        monkeypatch.setitem(DATASETS, "diabetes", Entry("regression", "", lambda _, d=dataset: d))
        found.append(record(tmp_path / name, *settings)[0].results.iloc[0])
    assert found[0].nll == found[1].nll
    assert found[1].width_95 > 1000 > found[0].width_95


@pytest.mark.slow
def test_steps_and_shifts_train_nothing_in_a_finished_study(tmp_path):
    study = "datasets=diabetes,digits", "seeds=1"
    record(tmp_path, *study, "methods=none,search")
    methods = "methods=none,search,none+conformal,search+conformal,none+laplace,search+laplace"
    tables, jobs = record(tmp_path, *study, methods, "shift=blur")
    assert trained(jobs) == 0
    assert set(tables.results.status) == {"ok"}
    assert len(tables.shift) == 6 * 2 * 5
    by_method = tables.results.set_index("method")
    assert list(by_method.nll["search+conformal"]) == list(by_method.nll["search"])


@pytest.mark.slow
@pytest.mark.parametrize("target", ["price", "town"])
@pytest.mark.parametrize("step", ["conformal", "laplace"])
def test_the_saved_model_predicts_as_it_was_tested(tmp_path, target, step):
    (frame := examples.houses(300)).to_csv(path := tmp_path / "t.csv", index=False)
    study = {**TINY, "data": {"t": {"table": str(path), "target": target}}, "datasets": "t"}
    tables, _ = record(tmp_path / "out", f"methods=none+{step}", "seeds=1", source=study)
    for_table(find_model(tmp_path / "out", Wanted(*[None] * 4))[0], path, [], tmp_path / "p.csv")
    rows, tested = pd.read_csv(tmp_path / "p.csv").query("test_row"), tables.results.iloc[0]
    assert rows.epistemic.mean() == pytest.approx(tested.epistemic, rel=1e-3)
    if target == "price":
        assert (rows.upper_95 - rows.lower_95).mean() == pytest.approx(tested.width_95, 1e-4)
    elif step == "conformal":
        sets = rows.set_95.fillna("").str.split(" | ", regex=False)
        covered = [town in names for town, names in zip(frame.town[rows.index], sets, strict=True)]
        assert np.mean(covered) == pytest.approx(tested.coverage_95)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("validation.calibration=0", "holds 0 apart"), ("datasets=shapes", "takes no segmentation")],
)
def test_it_is_refused_where_it_has_no_guarantee(tmp_path, setting, message):
    with pytest.raises(InputError, match=message):
        record(tmp_path, "methods=none+conformal", setting)
