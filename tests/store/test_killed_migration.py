"""A run that is killed while it upgrades an earlier release's folder loses nothing."""

import multiprocessing
import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

from study import load_results
from study.commands.preparation import prepare
from study.core.records import FORMAT
from study.store.folder import StudyFolder
from tests import examples
from tests.helpers import ROOT, record

FIXTURES = ROOT / "tests/fixtures"
_CHANGES = ("os.mkdir", "os.link", "os.rename", "os.remove")


def upgrade_and_die_before_write(prepared, number):
    """Begin a run as `execute` does, and get SIGKILL just before its write of this number."""
    writes = count(1)

    def watch(event, arguments):
        opens_to_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_write = opens_to_write or event in _CHANGES
        is_in_folder = is_write and str(arguments[0]).startswith(str(prepared.folder.path))
        if is_in_folder and next(writes) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    with prepared.folder.locked():
        prepared.folder.adopt(prepared.manifest)


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in paths}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fixture", "fewer_runs", "snapshot_name"),
    [
        ("format-1/diabetes", "methods=concrete", "results-of-format-1"),
        ("format-2/finished", "datasets=pets", "results-of-format-2"),
    ],
)
def test_a_kill_at_any_write_leaves_a_whole_folder(fixture, fewer_runs, snapshot_name, tmp_path):
    """The new plan drops some runs, so the upgrade also takes a snapshot of the old results."""
    examples.pets(tmp_path / "pets")
    original = shutil.copytree(FIXTURES / fixture, tmp_path / "original")
    config = original / "config.yaml"
    config.write_text(config.read_text().replace("/example", str(tmp_path)))
    old_results, old_files = load_results(original).drop(columns="run_id"), files_in(original)
    plan_files = {Path("study.json"), Path("config.yaml")}

    folder = shutil.copytree(original, tmp_path / "study")
    snapshot = folder / snapshot_name
    prepared = prepare(folder, [fewer_runs])
    new_results = record(folder, fewer_runs, source=folder)[0].results
    whole_snapshot = files_in(snapshot)
    assert 0 < len(new_results) < len(old_results)
    pd.testing.assert_frame_equal(load_results(snapshot).drop(columns="run_id"), old_results)

    stages = set()
    for number in count(1):
        shutil.rmtree(folder)
        shutil.copytree(original, folder)
        run = multiprocessing.get_context("fork").Process(
            target=upgrade_and_die_before_write, args=(prepared, number)
        )
        run.start()
        run.join()
        if run.exitcode == 0:  # The upgrade has fewer writes than this.
            break
        assert run.exitcode == -signal.SIGKILL

        opened = StudyFolder.existing(folder)
        is_upgraded = opened.manifest.format == FORMAT
        stages.add((snapshot.exists(), is_upgraded))
        assert opened.damaged == []
        expected = new_results if is_upgraded else old_results
        pd.testing.assert_frame_equal(load_results(folder)[expected.columns], expected)
        files = files_in(folder)
        assert {name for name in old_files if files.get(name) != old_files[name]} <= plan_files

        # The same command completes the upgrade, and has nothing to train.
        resumed = prepare(folder, [fewer_runs])
        assert not any(load.to_train for load in resumed.loads)
        with resumed.folder.locked():
            resumed.folder.adopt(resumed.manifest)
        assert files_in(snapshot) == whole_snapshot
        assert not list(folder.glob("*.partial"))
        pd.testing.assert_frame_equal(load_results(folder), new_results)

    assert stages == {(False, False), (True, False), (True, True)}
