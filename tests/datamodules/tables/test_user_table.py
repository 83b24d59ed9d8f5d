"""Tables as people save them."""

import csv

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules.core import limits
from datamodules.core.descriptions import LoaderSettings
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from datamodules.tables.cells import Cells
from datamodules.tables.column_reading import read_features
from datamodules.tables.sheet import read_sheet
from tests import examples
from tests.datamodules.tables.reading import CLEAN, load


@pytest.fixture
def saved(tmp_path):
    def saved(content, **options):
        text = content if isinstance(content, str) else as_csv(content)
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return load(tmp_path / "t.csv", **options)

    return saved


def as_csv(frame=CLEAN, **options):
    return frame.to_csv(**{"index": False, **options})


def with_cell(column, row, value):
    frame = CLEAN.astype({column: object})
    frame.loc[row, column] = value
    return frame


def workbook(path):
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        pd.DataFrame({"About": ["Sales"]}).to_excel(writer, sheet_name="Notes", index=False)
        CLEAN.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)
        writer.sheets["Data"]["A1"] = "price"


VARIANTS = {
    "semicolons and decimal commas": as_csv(sep=";", decimal=",").encode(),
    "quoted decimal commas": as_csv(decimal=",", quoting=csv.QUOTE_ALL).encode(),
    "no-break space": as_csv().replace(" ", "\N{NO-BREAK SPACE}", 1).encode(),
    "tabs": as_csv(sep="\t").encode(),
    "byte-order mark": as_csv().encode("utf-8-sig"),
    "UTF-16": as_csv(sep="\t").encode("utf-16"),
    "Windows-1252": as_csv().encode("cp1252"),
    "CRLF": as_csv(lineterminator="\r\n").encode(),
    "blank rows": as_csv().replace("\n", "\n\n,,,\n", 9).encode(),
    "title": f"Sales, by price,,\nprice\n\n{as_csv()}".encode(),
    "Excel's hint": f"sep=;\n{as_csv(sep=';')}".encode(),
    "target's name": as_csv().replace("price", "  PRICE ").encode(),
    "target first": as_csv(CLEAN[["price", "area", "town", "rooms"]]).encode(),
    "unnamed index": as_csv(CLEAN.set_axis(CLEAN.index[::-1] % 50), index=True).encode(),
    "trailing delimiters": as_csv().replace("\n", ",\n").encode(),
    "currency": as_csv(CLEAN.assign(price=CLEAN.price.map("${:,.2f}".format))).encode(),
    "totals": f"{as_csv()}{CLEAN.area.sum():.0f},Total,,{CLEAN.price.sum():.0f}\n".encode(),
    "xlsx": workbook,
    "Parquet": lambda path: CLEAN.astype({"town": "category"}).to_parquet(path),
}


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_table(variant, tmp_path, saved):
    content, path = VARIANTS[variant], tmp_path / "table.xlsx"
    content(path) if callable(content) else path.write_bytes(content)
    table = load(path)
    assert table.targets.tolist() == CLEAN.price.tolist()
    assert table.features[:, [0, 2]].tolist() == CLEAN[["area", "rooms"]].to_numpy().tolist()
    assert [table.columns[1].levels[int(code)] for code in table.features[:, 1]] == list(CLEAN.town)
    assert table.info == saved(CLEAN).info


@given(
    values=st.lists(st.floats(-1e9, 1e9).map(lambda x: round(x, 3)), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    marks=st.sampled_from([".,", ",.", ", ", ".'"]),
    form=st.sampled_from(["{:.3f}", "{:,.3f}", "{!r}", "{:.14e}"]),
)
def test_numbers_are_read_exactly_or_refused(tmp_path_factory, values, delimiter, marks, form):
    texts = [form.format(value).translate(str.maketrans(".,", marks)) for value in values]
    path = tmp_path_factory.mktemp("numbers") / "t.csv"
    pd.DataFrame({"name": "a", "x": texts}).to_csv(path, sep=delimiter, index=False)
    try:
        found = Cells(read_sheet(path, ["x"])).numbers("x").tolist()
    except InputError as error:
        found = "ambiguous" in str(error) and all(0 < abs(value) < 1000 for value in values)
    assert found in (values, True)


@pytest.mark.slow
@given(st.binary(max_size=60), st.integers(0, len(as_csv())))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, noise, place):
    path, content = tmp_path_factory.mktemp("damaged") / "t.csv", as_csv().encode()
    path.write_bytes(content[:place] + noise + content[place:])
    try:
        targets = set(load(path).targets)
    except InputError:
        return
    assert len(targets & set(CLEAN.price)) >= len(CLEAN) - 1


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN, {"target": "prize"}, "Unknown column 'prize'. The nearest is 'price'"),
        (with_cell("price", 5, "ask"), {}, "Row 7 .* 'ask' in the column 'price' is not a number"),
        (with_cell("area", 5, "big"), {}, "Row 7 .* is not a number.*categorical=area"),
        (with_cell("area", 5, "71,5"), {}, "Row 7 .* does not have a decimal point"),
        (with_cell("price", 0, "1e999"), {}, "Row 2 .* too large"),
        ("n,price\n" + "".join(f'{i % 3},"{i + 1},250"\n' for i in range(30)), {}, "ambiguous"),
        ("n;price\n" + "".join(f"{i % 3};{i + 1}.250\n" for i in range(30)), {}, "decimal=comma"),
        (CLEAN.assign(sold=["01/02/2024", "03/04/2024"] * 40), {}, "dates=day-first"),
        (CLEAN.assign(born=["13/01/60", "14/02/85"] * 40), {}, "either century"),
        (CLEAN.assign(born=["5-Jan-60", "7-Mar-85"] * 40), {}, "either century"),
        (CLEAN.assign(fee=["$5", "$6", "7", "¥800"] * 20), {}, "Row 5 .* another currency"),
        (CLEAN.assign(month=["1.2021", "12.2020"] * 40), {"time": "month"}, "a month and a year"),
        (
            CLEAN.assign(area=CLEAN.area.astype(object).mask(CLEAN.rooms < 3, "missing")),
            {},
            "'missing'",
        ),
        (CLEAN.assign(price=3), {}, "constant"),
        (CLEAN[:9], {}, "9 rows with a target, which is too few"),
        (CLEAN[["price"]].assign(same=1), {}, "no usable feature"),
        (as_csv() + "70.5,Kö", {}, "Row 82 .* has 2 cells, but the header has 4"),
        (as_csv() + "70,5,Köln,3,200\n", {}, "Row 82 .* has 5 cells"),
        (as_csv() + '70,"Köln,3,200\n', {}, "quote left open"),
        (as_csv().replace("rooms", "area"), {}, "several columns called 'area'"),
        (CLEAN.assign(price=CLEAN.price.map("about {}".format)), {}, "and one unit"),
        (CLEAN, {"split_column": "town"}, "is none of train, validation and test"),
        (with_cell("town", 3, ""), {"group": "town"}, "Row 5 .* no place in the split"),
        ("", {}, "no rows"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_fault_is_refused_with_its_cause(saved, content, options, message):
    with pytest.raises(InputError, match=message):
        saved(content, **options)


def test_options_settle_what_is_ambiguous(saved):
    rows = "".join(f"0{i % 3 + 1}/02/1970;{i + 1}.250\n" for i in range(30))
    table = saved(f"sold;price\n{rows}", decimal="comma", dates="day-first")
    assert (table.targets[1], table.features[:3, 0].tolist()) == (2250, [31, 32, 33])
    table = saved(f"sold;price\n{rows}", decimal="point", dates="month-first")
    assert (table.targets[1], table.features[:3, 0].tolist()) == (2.25, [1, 32, 60])


def test_new_rows_that_show_no_form_are_read_as_the_studys(saved, tmp_path):
    rows = "".join(f"{i % 9 + 13}/02/1970;1.25{i % 9},5;{i}\n" for i in range(30))
    columns = saved(f"sold;area;price\n{rows}").columns
    (tmp_path / "new.tsv").write_text("sold\tarea\n01/02/1970\t1.250\n")
    cells = Cells(read_sheet(tmp_path / "new.tsv", ["area"]))
    assert read_features(cells, columns).tolist() == [[31, 1250]]


def test_each_treatment_is_applied_and_stated(saved):
    frame = CLEAN.assign(
        house_id=CLEAN.index[::-1] + 1000,
        remark=[f"nice house {number}" for number in CLEAN.index],
        country="DK",
        asked=CLEAN.price,
        sold=pd.date_range("1970-01-02", periods=len(CLEAN)),
    ).astype({"area": object})
    frame.loc[0, "area"], frame.loc[1, "price"] = "N/A", None
    table = saved(pd.concat([frame, frame[-1:].assign(house_id=1, remark="again")]))
    assert [column.name for column in table.columns] == ["area", "town", "rooms", "sold"]
    assert table.features[:2, 3].tolist() == [1, 3]
    for note in (
        "for regression",
        "mean and flagged: area.",
        "training rows: town.",
        "keeps one): house_id.",
        "free text or row identifiers: remark.",
        "constant: country.",
        "keeps one): asked.",
        "number of days: sold.",
        "no target: 1 rows.",
        "2 rows have copies",
    ):
        assert sum(note in line for line in table.notes) == 1, note


@pytest.mark.parametrize(
    ("options", "classes"),
    [
        ({"target": "town"}, ("Köln", "Saint-Étienne, Loire", "Århus")),
        ({"target": "rooms"}, tuple("123456")),
        ({"target": "rooms", "task": "regression"}, ()),
    ],
)
def test_the_task_is_inferred_and_settable(saved, options, classes):
    assert saved(CLEAN, **options).classes == classes


def test_missing_values_and_categories_are_encoded_from_training_rows_only(saved):
    frame = CLEAN.assign(part=["train"] * 60 + ["val"] * 10 + ["test"] * 10)
    frame.loc[[0, 79], "area"] = None
    frame.loc[70:78, "area"] += 1000
    frame.loc[79, "town"] = "Oslo"
    table = saved(frame, split_column="part", numeric="area")
    data = table.datamodule(Member(0), LoaderSettings(1, 60, 10))
    x = data.encoder(torch.from_numpy(table.features)[None])[0].numpy()
    area, towns = frame.area[:60], frame.town[:60].value_counts().index
    expected = ((frame.area - area.mean()) / area.std(ddof=0)).fillna(0)
    assert x[:, 0] == pytest.approx(expected.to_numpy(), abs=1e-5)
    assert np.flatnonzero(x[:, 2]).tolist() == [0, 79]
    assert x[:, 3:].tolist() == [[town == t for t in towns] for town in frame.town]


def test_a_new_missing_value_becomes_the_mean_where_the_study_had_none(saved):
    data = saved(CLEAN, ignore="town").datamodule(Member(0), LoaderSettings(1, 60, 10))
    (x,) = data.inputs(np.full((1, 2), np.nan))
    assert x.tolist() == [[0, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_splits_follow_their_rule(saved, seed):
    frame = CLEAN.assign(
        street=np.arange(80) % 13, sold=np.arange(80)[::-1] // 3, rare=np.arange(80) < 10
    )

    def parts(**options):
        found = [part[0] for part in saved(frame, **options).split(len(frame), [seed])]
        assert sorted(np.concatenate(found)) == list(frame.index)
        return [frame.loc[rows] for rows in found]

    assert sum(part.street.nunique() for part in parts(group="street")) == 13
    train, validation, test = parts(time="sold")
    assert train.sold.max() < validation.sold.min() <= validation.sold.max() < test.sold.min()
    assert [part.rare.mean() for part in parts(target="rare")] == pytest.approx(
        [1 / 8] * 3, abs=0.07
    )
    assert [len(part) for part in parts(split="stratified")] == [57, 15, 8]


@pytest.mark.parametrize(
    "limit", ["rows", "columns", "cells", "categories in a column", "inputs after encoding"]
)
def test_a_limit_is_named(saved, monkeypatch, limit):
    monkeypatch.setitem(limits.LIMITS, limit, 2)
    with pytest.raises(InputError, match=f"more than 2 {limit}"):
        saved(CLEAN)


def test_a_digest_does_not_depend_on_the_last_bit_of_a_log_transform(tmp_path, monkeypatch):
    """That bit differs between processors, and a study must not train again for it."""
    orders, arcsinh, path = examples.orders(), np.arcsinh, tmp_path / "orders.csv"
    orders.to_csv(path, index=False)
    here = load(path, target="cost")
    monkeypatch.setattr(np, "arcsinh", lambda values: np.nextafter(arcsinh(values), np.inf))
    elsewhere = load(path, target="cost")
    assert not np.array_equal(here.features, elsewhere.features, equal_nan=True)
    assert here.info.digest == elsewhere.info.digest
    assert here.file_fingerprint == elsewhere.file_fingerprint

    orders.loc[3, "weight"] += 0.01
    orders.to_csv(path, index=False)
    assert load(path, target="cost").info.digest != here.info.digest
