"""The tutorial's commands and code run in the order of the page, and do what it says."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import requests
from torch import nn

from study import load_verdicts
from tests.helpers import ROOT, free_port, running_server

PAGE = (ROOT / "docs/tutorial.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.S | re.M)


def shell(command):
    done = subprocess.run(["bash", "-ec", command], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def serving(command, port):
    return running_server(["bash", "-c", f"exec {command}"], port, signal.SIGTERM)


def words(text):
    """The words of some output, without its numbers, which differ between processors."""
    return set(re.findall(r"[A-Za-z_]{3,}", text))


@pytest.mark.slow
def test_the_tutorial_leads_to_a_served_model_and_to_learned_rates(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    (_, installation), *blocks = BLOCKS
    assert "pip install" in installation, "the one block that is not run"
    names, printed, steps = {}, "", iter(blocks)
    for language, code in steps:
        if language == "python":
            exec(code, names)
            printed += capsys.readouterr().out
        elif code.startswith("run-study ui"):
            port = free_port()
            with serving(f"{code.strip()} --port {port}", port):
                assert "MLflow" in requests.get(f"http://127.0.0.1:{port}", timeout=60).text
        elif code.startswith("mlflow models serve"):
            port, (_, request) = str(free_port()), next(steps)
            with serving(code.replace("5001", port), port):
                served = pd.DataFrame(
                    json.loads(shell(request.replace("5001", port)))["predictions"]
                )
        elif language == "sh":
            printed += shell(code)
    print(printed)  # pytest shows it if the test fails.

    # The recommendation is a close call, so its wording may differ too.
    quoted = "".join(
        code.partition("- patients: Use")[0] for kind, code in blocks if kind == "text"
    )
    assert words(quoted) - words(printed + Path("predictions.csv").read_text()) == set()
    (verdict,) = load_verdicts("runs/patients").itertuples()
    assert verdict.learns == "yes"
    assert f"(method {verdict.recommended})" in " ".join(printed.split())
    report = Path("runs/patients/report/index.html").read_text()
    assert [part for part in re.findall(r"^\*\*(.+?)\*\*", PAGE, re.M) if part not in report] == []

    written = pd.read_csv("predictions.csv")
    assert len(written) == 5
    assert written.prediction.between(written.lower_95, written.upper_95).all()
    assert list(names["predictions"].prediction) == pytest.approx(list(written.prediction))
    assert list(served.prediction) == pytest.approx(list(written.prediction))

    learned = list(names["dropout_rates"](names["model"]).values())
    assert max(learned) < 0.4
    assert [each.p for each in names["plain"] if isinstance(each, nn.Dropout)] == learned
    assert names["rmse"] < 0.9 * names["deviation"][-1]
