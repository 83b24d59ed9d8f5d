"""Damaged weights are noticed wherever they are loaded, and never become a result or a model."""

import shutil

import mlflow.pyfunc
import pytest

from datamodules.core.errors import Halted, InputError
from study.predict.finding import Wanted, find_model
from study.store.folder import StudyFolder
from tests import examples
from tests.helpers import ROOT, fit, record, table, tiny, trained

ONE = "seeds=1", "ensemble.size=2"


def flip_a_bit(path):
    """The lowest bit of a value in the middle, which only a checksum can reveal."""
    content = bytearray(path.read_bytes())
    values = (len(content) - 8 - int.from_bytes(content[:8], "little")) // 4
    content[-4 * (values // 2)] ^= 1
    path.write_bytes(content)


def flip_exponents(path):
    """An exponent's bit in every third value."""
    content = bytearray(path.read_bytes())
    for place in range(8 + int.from_bytes(content[:8], "little") + 3, len(content), 12):
        content[place] ^= 0x40
    path.write_bytes(content)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-10])


def saved_weights(folder):
    return sorted(folder.glob("models/*/weights.safetensors"))


def said(capsys):
    return "".join(capsys.readouterr().out.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "change", "damage", "fits"),
    [
        ("fixed", "test.samples=7", flip_a_bit, 1),
        ("fixed", "test.samples=7", truncate, 1),
        ("fixed", "methods=fixed+scaled", flip_a_bit, 1),
        ("none", "methods=none+laplace", flip_a_bit, 1),
        ("none", "methods=ensemble", flip_a_bit, 2),
        ("ensemble", "methods=none", flip_a_bit, 1),
    ],
)
def test_a_damaged_model_is_named_and_its_fit_trains_again(
    method, change, damage, fits, tmp_path, capsys
):
    expected, _ = record(tmp_path / "whole", *ONE, f"methods={method}", change)
    record(folder := tmp_path / "damaged", *ONE, f"methods={method}")
    (weights,) = saved_weights(folder)
    damage(weights)

    found, jobs = record(folder, change, source=folder)
    assert f"{weights}isdamaged" in said(capsys)
    assert trained(jobs) == fits
    assert list(found.results.nll) == pytest.approx(list(expected.results.nll), rel=1e-6)
    new, whole = (tables.runs[0].model / weights.name for tables in (found, expected))
    assert new.read_bytes() == whole.read_bytes()


def test_a_damaged_checkpoint_trains_again(tmp_path, capsys):
    before, _ = record(tmp_path, *ONE, "sweep.fixed.p=0.4")
    (checkpoint,) = tmp_path.glob("checkpoints/*")
    whole = checkpoint.read_bytes()
    flip_a_bit(checkpoint)
    after, jobs = record(tmp_path, "test.samples=7", source=tmp_path)
    assert f"{checkpoint}isdamaged" in said(capsys)
    assert (trained(jobs), checkpoint.read_bytes()) == (1, whole)
    assert list(after.results.nll)[1::2] == list(before.results.nll)[1::2]  # With dropout off.


@pytest.mark.parametrize("which", [0, 1])
def test_an_intact_copy_in_another_model_serves(which, tmp_path):
    record(tmp_path, *ONE, "methods=fixed,fixed+scaled")
    flip_a_bit(saved_weights(tmp_path)[which])
    tables, jobs = record(tmp_path, "test.samples=7", source=tmp_path)
    assert (trained(jobs), set(tables.results.status)) == (0, {"ok"})


def test_a_checkpoint_stays_while_its_copy_in_a_model_is_damaged(tmp_path):
    def damage_the_model(job):
        for path in saved_weights(tmp_path):
            flip_a_bit(path)

    record(tmp_path, *ONE, on_job=damage_the_model)
    assert trained(record(tmp_path, "test.samples=7", source=tmp_path)[1]) == 0


def test_damage_after_the_first_verification_is_noticed_too(tmp_path):
    record(tmp_path, *ONE)
    folder = StudyFolder(tmp_path)
    (key,) = folder.fits
    assert folder.weights.has(key)
    flip_a_bit(*saved_weights(tmp_path))
    with pytest.raises(Halted, match="damaged"):
        folder.weights.checkpoint(key)


def test_predict_and_mlflow_refuse_a_damaged_model(tmp_path):
    record(tmp_path, *ONE)
    (weights,) = saved_weights(tmp_path)
    flip_a_bit(weights)
    with pytest.raises(InputError, match="is damaged"):
        find_model(tmp_path, Wanted(None, None, None, None))
    with pytest.raises(InputError, match="is damaged"):
        mlflow.pyfunc.load_model(str(weights.parent))


def copy_of_release(format_name, tmp_path):
    examples.houses().to_csv(tmp_path / "houses.csv", index=False)
    examples.orders().to_csv(tmp_path / "orders.csv", index=False)
    fixture = ROOT / "tests/fixtures" / format_name / "finished"
    folder = shutil.copytree(fixture, tmp_path / "finished")
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("/example", str(tmp_path)))
    return folder


def test_the_second_releases_models_are_verified_by_their_cards(tmp_path, processor_of_format_2):
    folder = copy_of_release("format-2", tmp_path)
    for path in saved_weights(folder):
        flip_a_bit(path)
    changes = "datasets=cost", "methods=concrete-heldout", "test.samples=7"
    tables, jobs = record(folder, *changes, source=folder)
    assert (trained(jobs), set(tables.results.status)) == (1, {"ok"})


def test_truncated_weights_without_a_checksum_train_again(tmp_path):
    folder = copy_of_release("format-1", tmp_path)
    for path in saved_weights(folder):
        truncate(path)
    changes = "datasets=houses", "methods=none", "test.samples=7", "sweep=null"
    tables, jobs = record(folder, *changes, "per_dataset=null", source=folder)
    assert (trained(jobs), set(tables.results.status)) == (1, {"ok"})


def test_weights_without_a_checksum_must_reach_their_validation_score(tmp_path):
    folder = copy_of_release("format-1", tmp_path)
    models = saved_weights(folder)
    for path in models:
        flip_exponents(path)
    changes = "datasets=houses", "methods=concrete-heldout", "test.samples=7"
    (run,) = record(folder, *changes, "per_dataset=null", source=folder)[0].runs
    assert run.status == "failed"
    assert "are damaged" in run.evaluation.error
    assert saved_weights(folder) == models


def test_a_damaged_state_is_not_resumed(tmp_path):
    dataset = table()
    settings = tiny("train.save_minutes=0")

    def train(**options):
        return fit(dataset, settings, "fixed", [0], engine="lightning", **options)[0]

    def stop_halfway(step):
        if step == 10:
            raise RuntimeError("stopped")

    with pytest.raises(RuntimeError, match="stopped"):
        train(saves=tmp_path, on_step=stop_halfway)
    flip_a_bit(tmp_path / "0.safetensors")
    steps = []
    with pytest.warns(UserWarning, match="is damaged"):
        again = train(saves=tmp_path, on_step=steps.append)
    assert steps == list(range(1, 21))
    assert again.checks == train().checks
