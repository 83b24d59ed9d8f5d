"""`seeds=auto` adds seeds round by round, and takes the same decisions after any interruption."""

import pandas as pd
import pytest

from datamodules.core.errors import InputError
from study import load_results, load_verdicts
from study.analysis.rounds import ROUNDS, plan_all_seeds
from study.analysis.selection import Selection
from study.commands.preparation import prepare
from study.config.keys import as_typed
from study.config.loading import load_study
from study.scheduling.workers import InProcess
from study.store.folder import StudyFolder
from tests.helpers import TINY, launch, wait_for
from tests.scheduling.simulated import Machine, seeds_of, train

pytestmark = pytest.mark.slow

STUDY = TINY | {
    "methods": ["constant", "none+scaled", "fixed", "search", "concrete-heldout"],
    "seeds": "auto",
    "train.steps": 150,
    "search.trials": 2,
}
SCORES = ["dataset", "method", "condition", "seed", "inference", "nll"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"), source=STUDY)


def assert_same_decision(path, other):
    pd.testing.assert_frame_equal(load_results(path)[SCORES], load_results(other)[SCORES])
    pd.testing.assert_frame_equal(load_verdicts(path), load_verdicts(other))


def test_only_the_methods_in_question_get_further_rounds(unbroken):
    stored = StudyFolder(unbroken.path)
    counts = {method: len(seeds) for (_, method, _), seeds in seeds_of(stored).items()}
    (plan,) = plan_all_seeds(Selection([stored])).values()
    assert (plan.done, plan.seeds) == (True, counts)
    assert min(counts.values()) == ROUNDS[0] < max(counts.values())
    assert len(stored.runs) == sum(counts.values()), "nothing else was trained"
    assert (stored.manifest.auto_seeds, stored.manifest.extended) == (["diabetes"], [])


def test_a_finished_folder_has_nothing_to_train_and_keeps_its_seeds(unbroken):
    prepared = prepare(unbroken.path)
    assert (prepared.unfinished, prepared.manifest.arms) == ([], unbroken.manifest.arms)


def test_neither_key_is_part_of_a_results_identity(unbroken):
    assert prepare(unbroken.path, ["seeds=5", "budget=3h"]).unfinished == []


def test_a_killed_run_resumes_to_the_same_decision(unbroken, tmp_path):
    settings = [f"{key}={as_typed(value)}" for key, value in STUDY.items()]
    (tmp_path / "study.yaml").write_text("sweep: null")
    out = tmp_path / "out"

    def records():
        return len(list(out.glob("records/*.json")))

    with launch("run", tmp_path / "study.yaml", *settings, "--workers=0", "--out", out) as process:
        try:
            assert any(f"training up to {ROUNDS[1]} seeds" in line for line in process.stdout)
            after_first_round = records()
            wait_for(lambda: records() > after_first_round)
        finally:
            process.kill()
    assert len(StudyFolder(out).runs) < len(unbroken.runs)
    train(out, source=out)
    assert_same_decision(out, unbroken.path)


def test_a_run_that_is_interrupted_again_and_again_ends_in_the_same_decision(unbroken, tmp_path):
    class Interrupting(InProcess):
        jobs = 0

        def submit(self, setup, requests, saves):
            self.jobs += 1
            if self.jobs > 3:
                raise KeyboardInterrupt
            return super().submit(setup, requests, saves)

    interruptions = 0
    while True:
        try:
            train(tmp_path, source=STUDY, workers=Interrupting())
            break
        except KeyboardInterrupt:
            interruptions += 1
    assert interruptions > 4
    assert_same_decision(tmp_path, unbroken.path)


def test_budgets_that_cut_the_rounds_short_end_in_the_same_decision(
    unbroken, tmp_path, monkeypatch
):
    most_seeds = []
    while not most_seeds or prepare(tmp_path).unfinished:
        folder = train(tmp_path, "budget=3m", source=STUDY, workers=Machine(monkeypatch))
        counts = [len(arm.runs) for arm in folder.manifest.arms]
        assert counts == [len(seeds) for seeds in seeds_of(folder).values()]
        assert set(counts) <= {*ROUNDS, max(counts)}, "a round's methods have equal seeds"
        most_seeds.append(max(counts))
    assert set(most_seeds) - set(ROUNDS)
    assert_same_decision(tmp_path, unbroken.path)


def test_swept_values_and_a_dataset_with_its_own_seeds_get_no_rounds(unbroken, tmp_path):
    changes = "datasets=diabetes,line", "per_dataset.line.seeds=2"
    found = seeds_of(train(tmp_path, *changes, "sweep.init_p=0.3", source=STUDY))
    expected = seeds_of(unbroken)
    for (dataset, method, condition), seeds in found.items():
        first_round = list(range(ROUNDS[0]))
        of_diabetes = expected.get((dataset, method, condition), first_round)
        assert seeds == ([0, 1] if dataset == "line" else of_diabetes)
    assert ("diabetes", "concrete-heldout", "init_p=0.3") in found


def test_a_method_that_always_crashes_is_tried_once_in_each_run(tmp_path, monkeypatch):
    tries = []

    def crash(setup, requests, saves):
        tries.extend(request.key for request in requests)
        raise RuntimeError("broken")

    monkeypatch.setattr("study.scheduling.jobs.fit", crash)
    for runs in (1, 2):
        train(tmp_path, "seeds=auto")
        assert len(tries) == runs * len(set(tries)) == runs * ROUNDS[0]


def test_a_misspelt_auto_is_named():
    with pytest.raises(InputError, match=r"seeds=atuo is not valid.*the nearest is 'auto'"):
        load_study({}, ["seeds=atuo"])


def test_rounds_after_a_fixed_number_of_seeds_go_by_the_reports_wider_intervals(tmp_path):
    train(tmp_path, "seeds=3", source=STUDY)
    assert prepare(tmp_path, ["seeds=auto"]).manifest.extended == ["diabetes"]
    folder = train(tmp_path, "seeds=auto", source=tmp_path)
    (plan,) = plan_all_seeds(Selection([StudyFolder(tmp_path)])).values()
    assert plan.done
    assert plan.seeds == {arm.method: len(arm.runs) for arm in folder.manifest.arms}
