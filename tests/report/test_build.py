import csv
import html
import re
import shutil

import pandas as pd
import pytest
from matplotlib.text import Text
from PIL import Image

from datamodules.core.errors import InputError
from study import figure, load_model
from study.analysis.options import parse_options
from study.analysis.selection import Selection
from study.engines import fitting
from study.report import build
from study.report.build import build_report
from study.report.findings import findings
from study.store.folder import StudyFolder
from tests.helpers import record
from tests.report import made_up
from tests.report.made_up import AWKWARD
from tests.report.tables import tables_of


def selection(*folders, options=()):
    return Selection([StudyFolder(folder) for folder in folders], parse_options(options))


def content(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


def test_the_table_holds_the_means_and_errors_of_the_results(study, labelled):
    table = pd.read_csv(labelled / "tables/results.csv")
    results = selection(study).results.query("inference == 'mc' and condition == 'base'")
    groups = results.groupby("method", sort=False)
    assert table["NLL"].tolist() == pytest.approx(groups.nll.mean().tolist())
    assert table["RMSE SE"].tolist() == pytest.approx(groups.rmse.sem().tolist())
    assert table["Steps"].tolist() == [20, 60, 20]


def test_figures_have_the_chosen_width(labelled):
    kinds = ["break-even", "cost", "landscape", "paired", "quality", "rates", "reliability"]
    kinds += ["retention"]
    names = {"overview", "sweep-init_p-diabetes", *(f"{kind}-diabetes" for kind in kinds)}
    assert {path.stem for path in labelled.glob("figures/*.pdf")} == names
    with Image.open(labelled / "figures/cost-diabetes.png") as image:
        assert image.width == 5 * 300


def test_names_stay_text(labelled):
    page = (labelled / "index.html").read_text()
    assert "<b>a_1" not in page
    assert AWKWARD in html.unescape(page)
    with (labelled / "tables/results.csv").open() as file:
        assert list(csv.reader(file))[1][0] == f"'{AWKWARD}"
    header, _, first, *_ = (labelled / "tables/results.md").read_text().splitlines()
    cells = re.split(r"(?<!\\)\|", first)
    assert len(cells) == header.count("|") + 1
    assert re.sub(r"\\(.)", r"\1", cells[1].strip()) == AWKWARD


@pytest.mark.slow
def test_a_rebuild_gives_the_same_bytes_drops_stale_files_and_keeps_a_users(study, tmp_path):
    few = selection(study, options=["methods=none"])
    build_report(few, tmp_path / "once")
    build_report(selection(study, options=["methods=search"]), tmp_path / "twice")
    (tmp_path / "twice/figures/mine.png").write_bytes(b"mine")
    build_report(few, tmp_path / "twice")
    assert content(tmp_path / "twice") == content(tmp_path / "once") | {"figures/mine.png": b"mine"}
    drawn = tmp_path / "once/figures/cost-diabetes.png"
    time = drawn.stat().st_mtime_ns
    build_report(few, tmp_path / "once")
    assert drawn.stat().st_mtime_ns == time
    with pytest.raises(InputError, match="other than a report"):
        build_report(few, study)


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 4])
def test_an_unfinished_study_shows_what_is_missing(tmp_path, jobs):
    def stop(_job, left=list(range(jobs - 1))):  # noqa: B006 - a countdown
        left.pop()

    with pytest.raises(IndexError):
        record(tmp_path, "methods=concrete,search", "seeds=3", "train.stack=2", on_job=stop)
    page = build_report(selection(tmp_path), tmp_path / "report").read_text()
    assert "0 of 3 (3 missing)" in page
    assert ("2 of 3 (1 missing)" in page) == (jobs == 4)
    assert "Runs that have not finished" in page


def test_folders_from_two_machines_are_joined_and_labelled(tmp_path, monkeypatch):
    record(tmp_path / "a", "methods=none,fixed")
    monkeypatch.setattr(fitting, "describe", lambda *_: "cuda (H100)")
    record(tmp_path / "b", "methods=fixed,concrete", "seeds=1,2", "train.device=auto")
    joined = selection(tmp_path / "a", tmp_path / "b", options=["methods=concrete,fixed"])
    results = tables_of(joined)["results"]
    assert [(row[1].name, row[-1]) for row in results.rows] == [("concrete", "2"), ("fixed", "3")]
    assert [row[-4].text.partition(" ")[2] for row in results.rows] == ["(B)", "(A, B)"]
    assert "(B) cuda (H100)" in results.note
    assert any("different hardware" in finding.summary for finding in findings(joined))


def test_conflicting_folders_are_refused(tmp_path):
    record(tmp_path / "a")
    record(tmp_path / "b", "methods=none", "train.steps=21")
    with pytest.raises(InputError, match=r"train\.steps is 20 in one and 21 in the other"):
        selection(tmp_path / "a", tmp_path / "b")
    copy = shutil.copytree(tmp_path / "a", tmp_path / "copy")
    path = copy / "records/000002.json"
    path.write_text(re.sub(r'"rmse":[\d.]+', '"rmse":1', path.read_text()))
    with pytest.raises(InputError, match="different results for diabetes/mlp/fixed/base/0"):
        selection(tmp_path / "a", copy)
    path = copy / "study.json"
    path.write_text(path.read_text().replace('"digest": "', '"digest": "0'))
    with pytest.raises(InputError, match="data for diabetes differs"):
        selection(tmp_path / "a", copy)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("widht=3", "The nearest is 'width'"),
        ("width=100", "less than or equal to 12"),
        ("rope.nll=-1", "rope.nll=-1 is not valid"),
        ("methods=serch", "The nearest is 'search'"),
        ("labels.diabets=D", "The nearest is 'diabetes'"),
    ],
)
def test_bad_report_settings_are_named(study, option, message):
    with pytest.raises(InputError, match=message):
        selection(study, options=[option])


@pytest.mark.slow
def test_segmentation_gets_the_papers_rows_classes_depths_and_the_panel(tmp_path):
    study = "datasets=shapes", "models=segnet", "model.width=4", "train.steps=4", "seeds=1"
    tidy, _ = record(tmp_path, *study, "methods=none,fixed,concrete", "train.batch_size=2")
    build_report(selection(tmp_path), tmp_path / "report")
    table = pd.read_csv(tmp_path / "report/tables/iou-shapes.csv")
    assert list(zip(table.Method, table.MC, strict=True)) == [
        ("none", "no"),
        *((method, mc) for method in ("fixed p=0.2", "concrete") for mc in ("no", "yes")),
    ]
    expected = 100 * tidy.results.query("method == 'concrete' and inference == 'mc'").miou.item()
    classes = pd.read_csv(tmp_path / "report/tables/classes-shapes.csv")
    assert (table["mIoU (%)"].iloc[-1], classes.concrete.mean()) == pytest.approx((expected,) * 2)
    assert {"panel-shapes", "depth-shapes"} <= {p.stem for p in tmp_path.glob("report/figures/*")}


@pytest.mark.slow
def test_a_figure_is_found_by_name_and_saves_without_type_3_fonts(study, tmp_path):
    drawn = figure(study, "cost")
    labels = {text.get_text() for text in drawn.findobj(Text)}
    assert {"No dropout", "Optuna search", "Concrete Dropout"} <= labels
    drawn.savefig(tmp_path / "own.pdf")
    assert b"/CIDFontType2" in (pdf := (tmp_path / "own.pdf").read_bytes())
    assert b"/Type3" not in pdf
    with pytest.raises(InputError, match=r"no figure 'costs' .* overview, .*cost, "):
        figure(study, "costs")
    with pytest.raises(InputError, match=r"no dataset 'boston'\. It has: diabetes"):
        figure(study, "cost", "boston")


@pytest.mark.slow
def test_many_datasets_are_folded_and_one_without_runs_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "_draw_all", lambda wanted, folder: [[] for _ in wanted])
    study = made_up.selection(dict.fromkeys("abcde", 0.01 * made_up.WOBBLE - 0.5))
    study = made_up.changed(study, lambda run: None if run.arm.dataset == "e" else run)
    page = build_report(study, tmp_path).read_text()
    assert re.findall(r'<details class="dataset" id="dataset-(.)" open', page) == ["a"]
    assert 'On <a href="#dataset-e">e</a>, no training has ended' in page
    assert "has the best test NLL on 4 datasets." in page


def test_the_page_introduces_the_dataset_and_gives_code_that_loads_its_model(study, labelled):
    page = html.unescape((labelled / "index.html").read_text())
    assert "Regression from 10 inputs after encoding, with the network mlp" in page
    assert "conformal sets" not in page
    arguments = re.search(r"study\.load_model\(folder, (.*?)\)\.predict", page)[1]
    model = load_model(study, **dict(re.findall(r"(\w+)='(.*?)'", arguments)))
    assert "averages the saved models of 3 seeds with different splits" in model.summary
    assert "averages the predictions of the saved models of 3 seeds" in page
