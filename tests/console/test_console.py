"""What the commands print: its width, its order, and that nothing waits in silence."""

import os
import re
import sys
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from study.analysis.problem import problems
from study.commands import running
from study.commands.preparation import prepare
from study.console import output, progress
from study.console.summary import show_findings
from study.core.progress import Progress
from study.core.records import Fit
from study.core.specs import FitSpec
from study.scheduling import jobs, watcher
from study.scheduling.scheduler import Job
from study.scheduling.time_estimator import Outlook
from tests.helpers import TINY, requests_for
from tests.report.made_up import CONTROLS, WOBBLE, selection

NINE = (*CONTROLS, "linear", "none", "none-slow+scaled", "fixed", "search")
NINE += ("concrete", "concrete-heldout")


def printed(capsys, study, verbose=False):
    show_findings(study, verbose)
    return capsys.readouterr().out


@pytest.mark.slow
def test_four_datasets_fit_a_screen_and_verbose_has_the_rest(capsys):
    study = selection(dict.fromkeys("abcd", 0.3 + 0.01 * WOBBLE), methods=NINE)
    brief, whole = printed(capsys, study), printed(capsys, study, verbose=True)
    assert len(brief.splitlines()) <= 50
    assert max(map(len, (brief + whole).splitlines())) <= 100
    assert "16 more rows" in " ".join(brief.split())
    row = re.compile(r"^[ >] ?\d+ (.+?)  ", re.MULTILINE)
    assert (len(row.findall(brief)), len(row.findall(whole))) == (20, 36)
    assert {"Optuna search", "Learned rates (held-out)"} <= set(row.findall(brief))
    assert ("Does it learn?" in brief, whole.count("Does it learn?")) == (False, 4)
    for text in brief, whole:
        advice = text.partition("\nRecommendation\n")[2]
        assert re.findall(r"^- (\w): Use", advice, re.MULTILINE) == list("abcd")
        assert "\n\n" not in advice, "no finding follows it"


def test_long_names_wrap_and_numbers_stay_whole(capsys):
    label = "A method with a name that takes far more room than the table has for it"
    study = selection({"d" * 70: WOBBLE}, f"labels.search={label}")
    text = printed(capsys, study)
    assert max(map(len, text.splitlines())) <= 100
    assert text.count("4.50 ± ") == 2


def test_a_name_cannot_steer_the_terminal(capsys):
    text = printed(capsys, selection({"\x1b[2J[bold]d": WOBBLE}))
    assert "\x1b" not in text
    assert text.count(r"\x1b[2J[bold]d") == 2


def test_a_diverged_method_is_named_even_if_its_row_is_not_shown(capsys):
    study = selection(dict.fromkeys("abcd", (1, 1, np.nan)), methods=(*CONTROLS, "search", "fixed"))
    warnings = " ".join(printed(capsys, study).partition("Warnings")[2].split())
    assert warnings.startswith("- Diverged, and left out of the means: Fixed rate on a (1 run);")


def test_an_indented_line_stays_whole_and_a_path_is_not_broken(capsys):
    path, command = "/a-long/path" * 10, "  run " + "key=value " * 12 + "end"
    output.say(f"{'word ' * 25}{path} and:\n{command}")
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines if len(line) > 100] == [path, command]


def test_a_pipe_whose_reader_has_left_stops_nothing(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        output.say("Nobody reads this.")
        assert os.write(writer, b"Nor this.") == 9


@pytest.mark.parametrize(
    ("budget", "first"), [(None, "10% trained"), ("10m", "10% of budget=10m used")]
)
def test_a_pipe_gets_a_line_for_each_tenth(capsys, budget, first):
    arm = problems(selection({"d": WOBBLE}))[0].arms[0]
    with progress.showing_progress(budget) as show:
        for step in range(1025):
            show(Outlook(step / 1024, 100 * (1 - step / 1024), is_timed=True), arm)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == f"{first}, about 0:01:30 left (d: Optuna search)"
    assert (len(lines), lines[-1][:4]) == (10, "100%")


@pytest.fixture
def heard(monkeypatch):
    """Makes the console impatient. Gives what it says, and an event for its first complaint."""
    said, complained = [], threading.Event()

    def say(text="", **_):
        said.append(text)
        if "No progress" in text or "has not ended" in text:
            complained.set()

    monkeypatch.setattr(output, "say", say)
    monkeypatch.setattr(output, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(watcher, "_POLL_SECONDS", 0.01)
    return said, complained


def hang_until(event, *_):
    assert event.wait(60)
    raise KeyboardInterrupt


def test_a_training_that_hangs_in_this_process_is_named(heard, monkeypatch, tmp_path):
    prepared = prepare(TINY, ["methods=linear"], tmp_path)
    said, complained = heard
    said.clear()  # Planning has tried its patience too.
    complained.clear()
    monkeypatch.setattr(jobs, "fit", partial(hang_until, complained))
    with pytest.raises(KeyboardInterrupt):
        running.execute(prepared, workers=0)
    assert re.match(r"No progress for .* in training diabetes: Linear model \(seed 0\)", said[0])


@pytest.mark.parametrize(
    ("function", "task"), [("load_datasets", "Loading the data"), ("plan", "Planning the study")]
)
def test_a_users_code_that_hangs_before_training_is_named(function, task, monkeypatch, tmp_path):
    complained = threading.Event()

    def say(text="", **_):
        if text.startswith(f"{task} has not ended after"):
            complained.set()

    monkeypatch.setattr(output, "say", say)
    monkeypatch.setattr(output, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(f"study.commands.preparation.{function}", partial(hang_until, complained))
    with pytest.raises(KeyboardInterrupt):  # Without that complaint, `hang_until` fails instead.
        prepare(TINY, [], tmp_path)


def test_only_a_new_report_is_a_sign_of_life(monkeypatch):
    now, silences = [0.0], []
    monkeypatch.setattr(watcher, "time", SimpleNamespace(monotonic=lambda: now[0]))
    job = watcher._Followed(lambda _: None, silences.append, heard_at=0.0)
    for now[0], reported in ((2, None), (6, 5), (8, 5), (70, 5), (72, 71), (73, 71)):
        job.tell(reported and Progress(share=0.5, seconds=reported, fit=Fit()))
    assert silences == [2, 2, 64, 1]


def test_slow_work_is_complained_of_ever_more_seldom(capsys, tmp_path):
    (load,) = prepare(TINY, [], tmp_path).loads
    job, alarm = Job(load.planned, requests_for(FitSpec(0))), progress.SilenceAlarm()
    for seconds in [*range(100), *range(100), *range(300)]:
        alarm.check(job, seconds)
    waits = re.findall(r"No progress for (.*?) in", capsys.readouterr().out)
    assert waits == ["60 seconds", "2 minutes", "4 minutes"]
