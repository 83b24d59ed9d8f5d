import re

import psutil

from tests.browser import browser_page, needs_browser
from tests.helpers import alive, launch, record


@needs_browser
def test_the_link_opens_on_the_verdicts_and_the_methods_from_best_to_worst(tmp_path):
    tables, _ = record(tmp_path / "runs/study", "methods=constant,linear,none")
    nll = tables.results.query("inference == 'mc'").groupby("method").nll.mean().sort_values()
    assert list(nll.index) not in (["constant", "linear", "none"], ["none", "linear", "constant"])
    ui = launch("ui", cwd=tmp_path)
    try:
        link = re.search(r"http://127\.0\.0\.1:\d+/\S+", ui.stdout.readline())[0]
        server = psutil.Process(ui.pid).children(recursive=True)
        with browser_page() as page:
            page.goto(link)
            names = page.get_by_role("link", name=re.compile("^(diabetes|Verdicts of) "))
            names.nth(len(nll)).wait_for()
            shown = sorted(names.all(), key=lambda name: name.bounding_box()["y"])
            assert [name.inner_text() for name in shown] == [
                "Verdicts of study",
                *(f"diabetes {method}" for method in nll.index),
            ]
            shown[0].click()
            page.get_by_role("columnheader", name="Does it learn?").wait_for()
    finally:
        ui.terminate()
        ui.communicate(timeout=60)
    assert not alive(server)
