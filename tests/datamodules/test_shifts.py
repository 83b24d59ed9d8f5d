import numpy as np
import pytest
import torch
from scipy.signal import fftconvolve

from datamodules.builtin import bundled, shapes
from datamodules.core.columns import Column
from datamodules.core.corruptions import LEVELS, corrupted
from datamodules.core.descriptions import SEVERITIES, LoaderSettings
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from datamodules.tables.table import Table
from study.commands.preparation import prepare
from tests.helpers import record, table, trained

IMAGE = np.random.default_rng(0).uniform(0.4, 0.6, (28, 60, 3))


def test_each_corruption_has_its_stated_size():
    assert (corrupted(IMAGE, 0, "noise", 2) - IMAGE).std() == pytest.approx(0.1, rel=0.03)
    faint = corrupted(IMAGE, 0, "contrast", 2)
    assert faint.std((0, 1)) == pytest.approx(0.5 * IMAGE.std((0, 1)))
    assert faint.mean((0, 1)) == pytest.approx(IMAGE.mean((0, 1)))
    bell = np.exp(-0.5 * np.arange(-4, 5) ** 2)
    expected = fftconvolve(IMAGE, np.outer(bell, bell)[..., None] / bell.sum() ** 2, "valid")
    assert corrupted(IMAGE, 0, "blur", 3)[4:-4, 4:-4] == pytest.approx(expected)


@pytest.mark.parametrize("dataset", [bundled.load("digits"), shapes.load().sample(3)])
@pytest.mark.parametrize("shift", LEVELS)
def test_severity_moves_the_inputs_further_and_leaves_the_targets(dataset, shift):
    dataset.prepare(loading := LoaderSettings(1, 1, 1))
    test_set = dataset.test_set(dataset.datamodule(Member(0), loading))
    (x, y), *shifted = (
        next(iter(b))
        for b in (test_set.batches(), *(test_set.shifted(shift, s) for s in SEVERITIES))
    )
    assert (np.diff([0, *((each - x).norm() for each, _ in shifted)]) > 0).all()
    assert all(torch.equal(targets, y) for _, targets in shifted)
    assert torch.equal(next(iter(test_set.shifted(shift, 5)))[0], shifted[-1][0])


def test_a_gap_tests_on_the_middle_third_of_each_number_in_turn():
    source = table()
    source.features[:, 1], source.features[:, 2] = source.features[:, 1] > 3, np.arange(120) % 5
    columns = Column("a"), Column("yes or no"), Column("c", "category", tuple("vwxyz")), Column("d")
    gapped, seeds = Table(source.features, source.targets, named_columns=columns).with_gap_splits(
        [3, 4, 5, 6]
    )
    assert seeds == [3, 4]
    for seed, column in ((3, 3), (4, 0)):
        train, validation, test = (rows[0] for rows in gapped.split(120, [seed]))
        assert set(test) == set(source.features[:, column].argsort()[40:80])
        assert (sorted([*train, *validation, *test]), len(validation)) == (list(range(120)), 16)


def test_a_study_has_a_row_for_each_severity_and_only_a_gap_trains(tmp_path):
    study = "datasets=diabetes,digits", "methods=fixed", "sweep.fixed.p=0.3", "train.steps=200"
    before, _ = record(tmp_path, *study)
    tables, jobs = record(tmp_path, *study, "shift=gap,noise")
    assert trained(jobs) == 2
    assert tables.results.equals(before.results)
    found = tables.shift.query("inference == 'mc'").groupby(["dataset", "shift", "severity"])
    assert found.size().to_dict() == {("diabetes", "gap", 1): 2} | {
        ("digits", "noise", s): 2 for s in SEVERITIES
    }
    assert found.accuracy.mean()["digits"].is_monotonic_decreasing
    assert set(tables.shift.nll).isdisjoint(tables.results.nll)


def test_a_shift_that_suits_nothing_is_refused_unless_a_shipped_study_brought_it(tmp_path):
    with pytest.raises(InputError, match="shift=blur suits none of the datasets"):
        record(tmp_path, "shift=blur")
    with pytest.raises(InputError, match="should be 'gap'"):
        record(tmp_path, "shift=blurr")
    assert prepare("uci", ["datasets=digits", "seeds=1"], tmp_path).manifest.gap_arms == []


def test_a_gap_that_leaves_too_few_rows_to_calibrate_goes_without_conformal(tmp_path):
    np.savetxt(tmp_path / "t.csv", IMAGE.reshape(-1, 2)[:250], "%f", ",", header="a,y", comments="")
    study = {"data": {"t": {"table": str(tmp_path / "t.csv"), "target": "y"}}}
    manifest = prepare(
        study, ["methods=none,none+conformal", "shift=gap"], tmp_path / "out"
    ).manifest
    assert (len(manifest.arms), [arm.method for arm in manifest.gap_arms]) == (2, ["none"])
