"""Timestamps, workbooks, Parquet's types and JSON Lines."""

import datetime
import json
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

from datamodules.core.errors import InputError
from tests.datamodules.tables.reading import CLEAN, ROWS, as_new, column_of, load, said, saved

MINUTES = np.random.default_rng(0).permutation(365 * 24 * 60)[: len(CLEAN)]
START = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
MOMENTS = [START + datetime.timedelta(minutes=int(minutes)) for minutes in MINUTES]
DAYS = np.array([moment.timestamp() / 86_400 for moment in MOMENTS])


def in_zone(moment, hours):
    return moment.astimezone(datetime.timezone(datetime.timedelta(hours=hours)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "spellings",
    [
        {"%Y-%m-%dT%H:%M:%SZ": 0},
        {"%Y-%m-%dT%H:%M:%SZ": 0, "%Y-%m-%dT%H:%M:%S+05:30": 5.5, "%Y-%m-%dT%H:%M:%S-08:00": -8},
        {"%Y-%m-%dT%H:%M:%S+01:00": 1, "%Y-%m-%dT%H:%M:%S": 0, "%Y-%m-%d %H:%M:%S.000": 0},
        {"%Y-%m-%dT%H:%M:%S.000000000Z": 0},
        {"%Y-%m-%dT%H:%M:%S+01:00[Europe/Paris]": 1},
        {"%Y-%m-%d %H:%M:%S,000": 0},
        {"%Y-%m-%d %H:%M:%S+02": 2},
        {"%Y-%m-%d %H:%M:%S UTC": 0},
        {"%Y-%m-%d %H:%M CET": 1, "%Y-%m-%d %H:%M CEST": 2, "%Y-%m-%d %H:%M PST": -8},
        {"%Y/%m/%d %I:%M:%S %p GMT+1": 1},
        {"%Y%m%dT%H%M%SZ": 0},
        {"%Y:%m:%d %H:%M:%S": 0},
        {"%m/%d/%Y %I:%M %p": 0},
        {"%d.%m.%Y, %H:%M": 0},
        {"%d. %m. %Y %H:%M": 0},
        {"%a, %d %b %Y %H:%M:%S GMT": 0, "%a, %d %b %Y %H:%M:%S -0500": -5},
        {"%a %b %d %H:%M:%S %Y": 0},
        {"%a %b %d %H:%M:%S +0100 %Y": 1},
        {"%a %b %d %Y %H:%M:%S GMT+0100 (Central European Time)": 1},
        {"%d/%b/%Y:%H:%M:%S +0100": 1},
        {"%d%b%Y:%H:%M:%S": 0},
        {"%A, %B %d, %Y at %I:%M %p": 0},
    ],
    ids=lambda spellings: list(spellings)[-1],
)
def test_a_timestamp_is_its_moment_however_it_is_spelled(tmp_path, spellings):
    forms = list(spellings.items()) * len(MOMENTS)
    cells = [
        in_zone(moment, hours).strftime(form)
        for moment, (form, hours) in zip(MOMENTS, forms, strict=False)
    ]
    table = load(saved(CLEAN.assign(sold=cells), tmp_path))
    np.testing.assert_allclose(column_of(table, "sold"), DAYS, rtol=0, atol=1e-6)
    np.testing.assert_allclose(as_new(table, sold=cells[:2]), DAYS[:2], rtol=0, atol=1e-6)


def test_a_zone_with_several_meanings_is_refused(tmp_path):
    cells = [moment.strftime("%Y-%m-%d %H:%M IST") for moment in MOMENTS]
    with pytest.raises(InputError, match=r"Row 2 .* IST' .* is not a date. Write it as"):
        load(saved(CLEAN.assign(sold=cells), tmp_path))


def test_full_width_digits_are_numbers(tmp_path):
    wide = {code: code + 0xFEE0 for code in b"0123456789."}
    table = load(saved(CLEAN.assign(area=CLEAN.area.astype(str).str.translate(wide)), tmp_path))
    assert list(column_of(table, "area")) == list(CLEAN.area)


def parquet(folder, **columns):
    CLEAN.assign(**columns).to_parquet(folder / "table.parquet")
    return folder / "table.parquet"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pd.Series(MOMENTS).dt.tz_convert("Europe/Berlin"), DAYS),
        ([moment.date() for moment in MOMENTS], np.floor(DAYS)),
        ([moment.time() for moment in MOMENTS], MINUTES % 1440 * 60),
        (pd.to_timedelta(MINUTES - 1000.5, "min"), (MINUTES - 1000.5) * 60),
        (pd.to_timedelta(MINUTES, "h"), MINUTES * 3600),
        (pd.to_timedelta(MINUTES % 999, "D"), MINUTES % 999 * 86_400),
        (
            [Decimal(int(1000 + minutes % 999)) / 1000 for minutes in MINUTES],
            1 + MINUTES % 999 / 1e3,
        ),
    ],
    ids=["zone", "date", "time", "duration", "hours", "days", "decimal"],
)
def test_a_parquet_column_of_times_or_decimals_is_read(tmp_path, cells, expected):
    table = load(parquet(tmp_path, other=cells), logarithmic=[])
    np.testing.assert_allclose(column_of(table, "other"), expected, rtol=1e-12)
    written = [str(cell) for cell in list(cells)[:3]]
    np.testing.assert_allclose(as_new(table, other=written), expected[:3], rtol=1e-12)


def test_a_time_of_day_in_a_text_file_is_read_in_seconds(tmp_path):
    cells = [moment.strftime("%I:%M %p") for moment in MOMENTS]
    table = load(saved(CLEAN.assign(at=cells), tmp_path))
    assert list(column_of(table, "at")) == list(MINUTES % 1440 * 60)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([b"\xff\xd8" + bytes([row]) for row in ROWS], "it holds binary data"),
        ([[row, 1.5] for row in ROWS], "it holds lists"),
        ([[{"row": row}] if row % 9 else None for row in ROWS], "it holds lists"),
    ],
)
def test_a_parquet_column_that_is_no_input_is_left_out_with_its_cause(tmp_path, cells, cause):
    path = parquet(tmp_path, other=cells)
    assert load(path).info == load(saved(CLEAN, tmp_path)).info
    assert any(cause in note and note.endswith(": other.") for note in load(path).notes)
    assert load(path, ignore="other").info == load(path).info
    with pytest.raises(InputError, match=f"cannot be a target, as {cause}"):
        load(path, target="other")


def test_text_that_is_stored_as_binary_data_is_read(tmp_path):
    table = load(parquet(tmp_path, town=CLEAN.town.map(str.encode)))
    assert column_of(table, "town") == list(CLEAN.town)


def test_the_fields_of_records_are_columns(tmp_path):
    owners = [{"age": 20 + row % 37, "home": {"floor": row % 7}} if row else None for row in ROWS]
    path = parquet(tmp_path, owner=owners)
    np.testing.assert_equal(column_of(load(path), "owner.age"), [np.nan, *20 + ROWS[1:] % 37])
    np.testing.assert_equal(column_of(load(path), "owner.home.floor"), [np.nan, *ROWS[1:] % 7])
    assert load(path, ignore="owner").info == load(saved(CLEAN, tmp_path)).info


@pytest.mark.parametrize(
    ("name", "options"),
    [("t.jsonl", {"lines": True}), ("t.jsonl.gz", {"lines": True}), ("t.json", {"indent": 2})],
)
def test_json_gives_the_clean_table(tmp_path, name, options):
    frame = CLEAN.assign(area=CLEAN.area.mask(ROWS == 3), zip=np.resize(["01067", "80331"], 80))
    frame.to_json(tmp_path / name, orient="records", **options)
    assert load(tmp_path / name).info == load(saved(frame, tmp_path)).info


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"area": 5', "Line 6 .* is not JSON"),
        ("[1, 2]", "Row 6 .* is not a record"),
        ('{"area": "big", "price": 1}', "Row 6 .* 'big' in the column 'area' is not a number"),
    ],
)
def test_a_fault_in_json_lines_is_refused_with_its_line(tmp_path, line, message):
    lines = [json.dumps(record) for record in CLEAN.to_dict("records")]
    (tmp_path / "t.jsonl").write_text("\n".join([*lines[:4], "", line, *lines[4:]]))
    with pytest.raises(InputError, match=message):
        load(tmp_path / "t.jsonl")


def test_an_empty_json_lines_file_is_refused(tmp_path):
    (tmp_path / "t.jsonl").touch()
    with pytest.raises(InputError, match="has no rows"):
        load(tmp_path / "t.jsonl")


def workbook(folder, merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(list(row))
    for reference in merged:
        sheet.merge_cells(reference)
    book.save(folder / "table.xlsx")
    return folder / "table.xlsx"


BODY = CLEAN.to_numpy().tolist()
TABLE = [list(CLEAN), *BODY]


def test_each_row_of_a_merged_cell_has_its_value_and_an_empty_cell_stays_empty(tmp_path):
    towns = ["north"] * 30 + ["south"] * 45 + [None] * 5
    rows = [list(CLEAN), *CLEAN.assign(town=pd.Series(towns, dtype=object)).to_numpy()]
    table = load(workbook(tmp_path, ["B2:B31", "B32:B76"], Notes=[["Sales"]], Data=rows))
    assert column_of(table, "town") == [town or "" for town in towns]


@pytest.mark.parametrize(
    ("header", "merged", "names"),
    [
        ([["Sales"], list(CLEAN)], ["A1:D1"], ["area", "town", "rooms"]),
        ([["House", None, None, None], list(CLEAN)], ["A1:C1"], ["area", "town", "rooms"]),
        (
            [["House", None, None, "price"], ["area", "town", "rooms"]],
            ["A1:C1", "D1:D2"],
            ["area", "town", "rooms"],
        ),
        (
            [["area", "Place", None, "price"], [None, "town", "rooms"]],
            ["B1:C1"],
            ["area", "town", "rooms"],
        ),
        ([list(CLEAN), []], ["A1:A2", "B1:B2", "C1:C2", "D1:D2"], ["area", "town", "rooms"]),
        (
            [["Plot", None, "House", None], ["size", "town", "size", "price"]],
            ["A1:B1", "C1:D1"],
            ["Plot size", "town", "House size"],
        ),
    ],
)
def test_a_merged_header_names_each_column(tmp_path, header, merged, names):
    table = load(workbook(tmp_path, merged, Data=[*header, *BODY]))
    assert [column.name for column in table.columns] == names
    assert table.targets.tolist() == CLEAN.price.tolist()
    np.testing.assert_equal(table.features, load(saved(CLEAN, tmp_path)).features)


def test_a_cell_that_is_merged_across_fills_its_columns_but_a_footnote_does_not(tmp_path):
    rows = [*TABLE[:2], [50, "Köln", 4, None], *TABLE[2:], ["Source: the land registry"]]
    table = load(workbook(tmp_path, ["C3:D3", "A83:D83"], Data=rows), ignore="area")
    assert table.targets.tolist() == [CLEAN.price[0], 4, *CLEAN.price[1:]]


@pytest.mark.parametrize(
    "other",
    [
        [["variable", "meaning"], *([name, f"The {name}"] for name in CLEAN)],
        [["variable", "meaning"], *([name, "Unused"] for name in [*CLEAN, *map(str, range(30))])],
        [list(CLEAN), ["m²", "its name", "a count", "EUR"]],
        [["town", "price"], ["Köln", 350], ["Århus", 290]],
    ],
    ids=["codebook", "long codebook", "units", "summary"],
)
def test_a_codebook_or_a_summary_is_not_the_table(tmp_path, other):
    table = load(workbook(tmp_path, About=other, Data=TABLE))
    assert table.info == load(saved(CLEAN, tmp_path)).info
    assert "sheet 'Data'" in said(table)


def test_two_sheets_with_the_table_need_a_choice(tmp_path):
    path = workbook(tmp_path, Old=TABLE[:41], New=TABLE)
    with pytest.raises(InputError, match=r"each of \['Old', 'New'\]. Choose with sheet=NAME"):
        load(path)
    assert len(load(path, sheet="Old").targets) == 40
