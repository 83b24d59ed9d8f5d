"""The page in a browser, opened from disk, at a laptop's and a phone's width."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from study.analysis.selection import Selection
from study.report.build import build_report
from study.store.folder import StudyFolder
from tests.browser import browser_page, needs_browser
from tests.report.made_up import AWKWARD, changed

pytestmark = [pytest.mark.slow, needs_browser]
LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 375, "height": 667}
UNFOLD = "document.querySelectorAll('details').forEach((part) => (part.open = true))"


def report_of(study, out, change):
    build_report(changed(Selection([StudyFolder(study)]), change), out)
    return out


def interrupted(run):
    return run if run.seed == 0 and run.arm.method != "search" else None


def partly_failed(run):
    status = {("concrete", 2): "diverged"}.get((run.arm.method, run.seed))
    if run.arm.method == "none":
        status = "failed"
    if not status:
        return run
    fit = run.chosen.model_copy(update={"status": status})
    return replace(run, fits=[fit], chosen=fit, final=[fit], evaluation=None, rows=None)


@pytest.fixture(scope="module")
def reports(study, labelled, tmp_path_factory):
    return {
        "finished": labelled,
        "unfinished": report_of(study, tmp_path_factory.mktemp("unfinished"), interrupted),
        "failed": report_of(study, tmp_path_factory.mktemp("failed"), partly_failed),
    }


@pytest.fixture(scope="module")
def visit(reports, tmp_path_factory):
    """Give a function that opens a copy of a report's page, with no other file beside it."""
    alone = tmp_path_factory.mktemp("alone")
    with browser_page() as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda to: to.is_navigation_request() or faults.append(to.url))

        def open_report(name, viewport=LAPTOP):
            page.set_viewport_size(viewport)
            page.goto(shutil.copy(reports[name] / "index.html", alone / f"{name}.html").as_uri())
            return page

        yield open_report
        assert faults == []


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
@pytest.mark.parametrize(
    ("name", "status", "seeds"),
    [
        ("finished", [], {"3"}),
        ("unfinished", ["4 of its 15 runs"], {"1 of 3 (2 missing)", "0 of 3 (3 missing)"}),
        (
            "failed",
            ["3 runs diverged and 3 runs crashed"],
            {"3", "2 of 3 (1 diverged)", "0 of 3 (3 crashed)"},
        ),
    ],
)
def test_the_page_says_what_it_found_and_fits_the_screen(visit, viewport, name, status, seeds):
    page = visit(name, viewport)
    shown = page.locator(".status").all_inner_texts()
    assert len(shown) == len(status)
    assert all(phrase in text for phrase, text in zip(status, shown, strict=True))
    assert page.locator(".advice").bounding_box()["y"] < viewport["height"]
    assert page.locator(".advice").inner_text().startswith('Use "')
    assert set(page.locator(".leaderboard td:last-child").all_inner_texts()) == seeds

    findings = page.locator("h2 + .finding").all_inner_texts()
    assert [text.startswith("So far, ") for text in findings] == [name == "unfinished"] * 4
    assert page.locator("#methods code").all_inner_texts() == ["none", "search", "concrete"]
    assert "(3 trials)" in page.locator("#methods").inner_text()

    page.evaluate(UNFOLD)
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
    assert not {"nan", "None", "inf"} & set(
        page.locator("section:not(#protocol)").evaluate_all(
            "(parts) => parts.flatMap((part) => part.innerText.split(/\\W+/))"
        )
    )
    images = page.locator(".picture img").evaluate_all(
        "(all) => all.map((image) => [image.naturalWidth, image.alt.split(' ').length])"
    )
    assert len(images) > 3
    assert all(pixels > 500 and words > 5 for pixels, words in images)


def test_names_stay_in_view_while_a_wide_table_scrolls(visit):
    page = visit("finished", PHONE)
    page.evaluate(UNFOLD)
    for table in ("#table-leaderboard-diabetes", "#table-results"):
        moved = page.locator(f"{table} .scroll").evaluate(
            "(box) => { box.scrollLeft = 9999; return box.scrollLeft; }"
        )
        assert moved > 100
        for cell in page.locator(f"{table} th[scope=row], {table} .heading span").all():
            box = cell.bounding_box()
            assert 0 <= box["x"] < box["x"] + box["width"] <= PHONE["width"]


def test_every_table_and_figure_downloads_its_files(visit, labelled):
    page = visit("finished")
    offered = page.locator("figure").evaluate_all(
        "(all) => all.map((one) => [one.id, [...one.querySelectorAll('a')].map((a) => a.download)])"
    )
    files = set()
    for anchor, names in offered:
        kind, _, stem = anchor.partition("-")
        third = {"table": "md", "figure": "pdf"}[kind]
        assert set(names) == {f"{stem}.{suffix}" for suffix in ("tex", "csv", third)}
        files |= {labelled / f"{kind}s" / name for name in names}
    assert files == {path for path in labelled.glob("*/*") if path.suffix != ".png"}
    for path in ("tables/leaderboard-diabetes.csv", "figures/quality-diabetes.pdf"):
        with page.expect_download() as download:
            page.click(f"a[download='{path.partition('/')[2]}']")
        assert download.value.path().read_bytes() == (labelled / path).read_bytes()


@pytest.mark.parametrize(("label", "suffix"), [("LaTeX", "tex"), ("Markdown", "md")])
def test_a_table_is_copied_with_or_without_the_clipboard_api(visit, labelled, label, suffix):
    page = visit("finished")
    if label == "Markdown":
        page.evaluate("Object.defineProperty(navigator, 'clipboard', {value: undefined})")
    table = page.locator("#table-leaderboard-diabetes")
    table.get_by_text(f"Copy {label}").click()
    table.get_by_text("Copied").wait_for()
    page.evaluate("document.body.append(document.createElement('textarea'))")
    page.locator("textarea").press("ControlOrMeta+v")
    written = (labelled / f"tables/leaderboard-diabetes.{suffix}").read_text()
    assert page.locator("textarea").input_value() == written


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_a_figure_is_enlarged_and_closed_by_the_keyboard(visit, viewport):
    page = visit("finished", viewport)
    button, enlarged = page.locator(".enlarge").first, page.locator("dialog img")
    button.press("Enter")
    assert enlarged.bounding_box()["width"] > 1.5 * button.bounding_box()["width"]
    assert enlarged.get_attribute("alt") == button.locator("img").get_attribute("alt")
    page.keyboard.press("Escape")
    assert not enlarged.is_visible()


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_the_page_prints_its_folded_parts_and_a_table_prints_alone(visit):
    def printed():
        command = ["pdftotext", "-", "-"]
        text = subprocess.run(command, input=page.pdf(), capture_output=True, check=True).stdout
        return " ".join(text.decode().split())

    page = visit("finished")
    whole = printed()
    assert all(text in whole for text in ("What to use", "Further metrics", "Epistemic", AWKWARD))
    assert "Copy LaTeX" not in whole

    page.evaluate("window.print = () => {}")  # The test prints in place of the user's dialog.
    page.locator("#table-leaderboard-diabetes [data-print]").click()
    alone = printed()
    assert alone.startswith("Methods on")
    assert "Seeds" in alone
    assert len(alone) < 1500
    assert len(printed()) == len(whole)
