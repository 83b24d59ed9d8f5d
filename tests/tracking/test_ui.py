import re
import shutil
from contextlib import closing

import psutil
import pytest
import requests
from playwright.sync_api import expect

from study import run_study
from study.tracking.store import local_client
from study.tracking.ui import UiServer
from tests.browser import browser_page, needs_browser
from tests.helpers import TINY, alive, free_port, launch, record

pytestmark = pytest.mark.slow

PATIENT = {"timeout": 120_000}


@needs_browser
def test_the_link_opens_on_the_leaderboard_whose_rows_lead_to_trials_and_models(tmp_path):
    tables, _ = record(tmp_path / "runs/study", "methods=constant,linear,search")
    nll = tables.results.query("inference == 'mc'").groupby("method").nll.mean().sort_values()
    assert list(nll.index) == ["linear", "search", "constant"]  # Not the study's own order.
    ui = launch("ui", cwd=tmp_path)
    try:
        line = next(line for line in ui.stdout if "http://" in line)  # A slow start says so first.
        link = re.search(r"http://127\.0\.0\.1:\d+/\S+", line)[0]
        server = psutil.Process(ui.pid).children(recursive=True)
        with browser_page() as page:

            def follow(name):
                """A description's links open in a new tab."""
                found = page.get_by_role("link", name=name)
                found.click(trial=True)  # Fails if the description's fade lies over it.
                page.goto(found.evaluate("link => link.href"))

            page.goto(link)
            names = page.get_by_role("link", name=re.compile("^(diabetes|Start here): "))
            names.nth(len(nll) + 1).wait_for()
            shown = sorted(names.all(), key=lambda name: name.bounding_box()["y"])
            assert [name.inner_text() for name in shown] == [
                "Start here: the findings of study",
                "diabetes: what to use, and why",
                "diabetes: Linear model",
                "diabetes: Optuna search",
                "diabetes: Constant prediction",
            ]
            shown[0].click()
            page.get_by_role("columnheader", name="Does it learn?").wait_for()
            follow("the report")
            page.frame_locator("iframe").get_by_text("Does it learn?").first.wait_for(
                state="attached"
            )
            page.go_back()
            page.go_back()
            for column in ("findings", "test/nll", "compute", "Duration", "test/calibration_rmse"):
                heading = page.get_by_role("columnheader", name=column).first
                expect(heading).to_be_in_viewport(**PATIENT)
            page.get_by_role("link", name="diabetes: Optuna search").click()
            follow("6 trials")
            expect(page.get_by_role("link", name=re.compile("^trial "))).to_have_count(6, **PATIENT)
            assert page.get_by_role("link", name="(best)").count() == 2
            page.goto(link)
            page.get_by_role("link", name="diabetes: Linear model").click()
            follow("the model to deploy")
            page.get_by_role("heading", name="diabetes-linear").wait_for()
    finally:
        ui.terminate()
        ui.communicate(timeout=60)
    assert not alive(server)


@pytest.mark.parametrize("fault", ["moved", "damaged"])
def test_a_moved_or_damaged_store_is_mended_before_the_link_is_given(tmp_path, fault):
    (run_id,) = set(run_study(TINY, ["seeds=1"], tmp_path / "before", workers=0).run_id)
    folder = shutil.move(tmp_path / "before", tmp_path / "after")
    if fault == "damaged":
        (folder / "mlflow.db").write_bytes(b"not a database" * 100)
    ui = launch("ui", folder)
    try:
        address, page = re.search(r"(http://127\.0\.0\.1:\d+)(\S+)", ui.stdout.readline()).groups()
        query = {"experiment_ids": ["1"], "filter": "tags.kind = 'run'"}
        reply = requests.post(f"{address}/api/2.0/mlflow/runs/search", json=query, timeout=60)
    finally:
        ui.terminate()
        ui.communicate(timeout=60)
    (run,) = reply.json()["runs"]
    assert "viewStateShareKey=overview" in page
    assert run["info"]["artifact_uri"].startswith(folder.as_uri())
    assert (run["info"]["run_id"] == run_id) == (fault == "moved")


def test_the_server_keeps_mlflows_guard_against_other_sites(tmp_path):
    with local_client(tmp_path):
        port = free_port()
    address = f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/search"

    def status(**headers):
        query = {"max_results": 1}
        return requests.post(address, json=query, headers=headers, timeout=60).status_code

    with closing(UiServer(tmp_path, port)) as server:
        assert server.wait_for_start()
        assert status() == 200
        assert status(Host="example.invalid") == 403
        assert status(Origin="http://example.invalid") == 403
