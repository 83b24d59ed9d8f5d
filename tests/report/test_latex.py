"""The report's LaTeX, compiled in a two-column document and measured in the PDF."""

import shutil
import subprocess
from dataclasses import replace
from typing import NamedTuple
from xml.etree import ElementTree

import pytest

from study.methods import METHODS
from study.report.formats import Cell, Table
from study.report.latex import table_source
from tests.report.made_up import AWKWARD, WOBBLE, changed, result, selection
from tests.report.tables import tables_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (shutil.which("pdflatex") and shutil.which("pdftohtml")),
        reason="needs pdflatex and pdftohtml",
    ),
]
# ACL's measures, which are narrower than most. The text begins one inch from the paper's corner.
TEXT_WIDTH, TEXT_HEIGHT, MARGIN = 455, 600, 72.27
PREAMBLE = rf"""\documentclass[twocolumn]{{article}}
\usepackage{{booktabs,graphicx}}
\textwidth={TEXT_WIDTH}pt \columnsep=17pt \textheight={TEXT_HEIGHT}pt
\oddsidemargin=0pt \topmargin=0pt \headheight=0pt \headsep=0pt \pagestyle{{empty}}
"""
ZOOM = 3
UNITS_PER_POINT = ZOOM * 72 / 72.27


class Compiled(NamedTuple):
    smallest_font: float
    overflow: float
    """How far any text reaches past the right or the bottom margin, in points."""
    complaints: list[str]
    text: str


def compiled(sources, folder):
    body = "\n".join(sources)
    (folder / "paper.tex").write_text(f"{PREAMBLE}\\begin{{document}}\n{body}\n\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-2000:]
    faults = ("Overfull", "Float too large", "multiply defined")
    complaints = [line for line in run.stdout.splitlines() if any(f in line for f in faults)]

    command = ["pdftohtml", "-xml", "-i", "-nomerge", "-stdout", "-zoom", str(ZOOM), "paper.pdf"]
    xml = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    pages = ElementTree.fromstring(xml)
    pieces = list(pages.iter("text"))
    right = max(int(piece.get("left")) + int(piece.get("width")) for piece in pieces)
    bottom = max(int(piece.get("top")) + int(piece.get("height")) for piece in pieces)
    beyond = right / UNITS_PER_POINT - TEXT_WIDTH, bottom / UNITS_PER_POINT - TEXT_HEIGHT
    return Compiled(
        smallest_font=min(int(font.get("size")) for font in pages.iter("fontspec")) / ZOOM,
        overflow=max(beyond) - MARGIN,
        complaints=complaints,
        text=" ".join("".join(piece.itertext()) for piece in pieces),
    )


def assert_legible(found):
    assert found.complaints == []
    assert found.smallest_font >= 8
    assert found.overflow < 1


def test_every_table_of_a_report_is_legible(labelled, tmp_path):
    assert_legible(compiled([p.read_text() for p in labelled.glob("tables/*.tex")], tmp_path))


def test_every_figure_of_a_report_fits(labelled, tmp_path):
    (tmp_path / "figures").symlink_to(labelled / "figures")
    sources = [path.read_text() for path in labelled.glob("figures/*.tex")]
    found = compiled(sources, tmp_path)
    assert (found.complaints, found.text.count("Figure ")) == ([], len(sources))


def test_a_study_of_every_method_with_long_names_is_legible(tmp_path):
    gaps = {"first": 1e4 * WOBBLE, "second": 0.1 * WOBBLE[:2], "third": [0.0, float("nan")]}
    labels = f"labels.first={'W' * 90}", f"labels.search={AWKWARD} \N{GREEK SMALL LETTER ALPHA}"
    methods = [*METHODS, "none-slow+scaled", f"{'a/long/path/' * 8}own.py:Method"]
    tables = tables_of(selection(gaps, *labels, methods=methods))
    assert_legible(compiled(map(table_source, tables.values()), tmp_path))


def test_a_leaderboard_with_every_column_filled_stays_in_one_piece(tmp_path):
    def scored(run):
        metrics = {"accuracy": 0.9 + run.seed / 1e4, "calibration_rmse": 0.01 + run.seed / 1e3}
        nll = run.scores["mc"].metrics["nll"] / 100
        return replace(run, evaluation=result(nll, **metrics)[1])

    methods = "none", "none-slow+scaled", "search", "concrete-heldout"
    study = selection({"d": WOBBLE}, methods=methods, stack=5)
    study.manifest.arms[0].runs.popitem()  # So that its scores get a star.
    source = table_source(tables_of(changed(study, scored))["leaderboard-d"])
    assert source.count(r"\begin{table*}") == 1
    assert_legible(compiled([source], tmp_path))
    copies = [source.replace("tab:", f"tab:{number}") for number in range(60)]
    assert compiled(copies, tmp_path).text.count("Methods on") == 60  # LaTeX queues 52 floats.


def test_a_wide_and_long_table_is_split_and_loses_no_cell(tmp_path):
    numbers = [[100_000 + 20 * row + place for place in range(20)] for row in range(60)]
    rows = [[f"row{n}x", *(Cell(str(v), v, True) for v in row)] for n, row in enumerate(numbers)]
    source = table_source(Table("t", "Title", ["Name", *["Value"] * 20], rows, 1))
    assert_legible(found := compiled([source], tmp_path))
    words = found.text.split()
    assert all(words.count(str(value)) == 1 for row in numbers for value in row)
    assert (words.count("row59x"), source.count(r"\begin{table*}")) == (2, 4)


def test_a_narrow_table_takes_one_column_and_any_fits_in_a_float_of_ones_own(tmp_path):
    narrow, wide = (
        table_source(Table("t", "Theirs", ["Heading"] * count, [["word"] * count], 1))
        for count in (2, 9)
    )
    assert (r"\begin{table}" in narrow, r"\begin{table*}" in wide) == (True, True)
    own = [rf"\begin{{table*}}\caption{{Mine}}{source}\end{{table*}}" for source in (narrow, wide)]
    assert_legible(found := compiled([*own, wide], tmp_path))
    assert [found.text.count(word) for word in ("Mine", "Theirs", "word")] == [2, 1, 20]


def test_the_measurements_catch_a_scaled_table_and_one_that_is_too_wide(tmp_path):
    line = r"\hbox{" + "word " * 30 + "}"
    assert compiled([rf"\noindent\resizebox{{455pt}}{{!}}{{{line}}}"], tmp_path).smallest_font < 8
    too_wide = compiled([rf"\noindent{line}"], tmp_path)
    assert too_wide.complaints
    assert too_wide.overflow > 100
