"""Files that could give a confident, wrong verdict."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.core import limits
from datamodules.core.errors import InputError
from datamodules.core.sources import TableSource
from datamodules.tables import user_table
from tests.datamodules.tables.reading import CLEAN, ROWS, as_new, said


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def load(frame, name="t.csv", saving=None, **options):
        frame.to_csv(folder / name, index=False, **saving or {})
        source = TableSource(table=str(folder / name), **{"target": "price", **options})
        return user_table.load(source)

    return load


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.zip"])
def test_a_compressed_file_gives_the_clean_table(load, name, monkeypatch):
    assert load(CLEAN, name).info == load(CLEAN).info
    monkeypatch.setitem(limits.LIMITS, "bytes in a table", 1_500)
    with pytest.raises(InputError, match="more than 1,500 bytes"):
        load(CLEAN, name)


def test_another_code_page_needs_its_key_and_is_told_so(load):
    frame = CLEAN[["area", "price"]].set_axis(["этаж", "цена"], axis=1)
    saving = {"encoding": "cp1251"}
    with pytest.raises(InputError, match=r"Unknown column.* encoding=cp1251"):
        load(frame, saving=saving, target="цена")
    table = load(frame, saving=saving, target="цена", encoding="windows-1251")
    assert table.columns[0].name == "этаж"
    assert "Read as Windows-1252" in said(load(CLEAN, saving={"encoding": "cp1252"}))


@pytest.mark.slow
@pytest.mark.parametrize(
    "form", ["{} m²", "{}m2", "{} km/h", "{}°C", "EUR {}", "R$ {}", '{}"', "{} kr."]
)
@pytest.mark.parametrize("column", ["area", "price"])
def test_a_unit_is_taken_off_and_named(load, form, column):
    table = load(CLEAN.assign(**{column: CLEAN[column].map(form.format)}))
    assert table.info == load(CLEAN).info
    assert f"in {form.format('').strip()}" in said(table)


def test_new_rows_may_lack_the_unit_but_have_no_other(load):
    table = load(CLEAN.assign(area=CLEAN.area.map("{} m²".format)))
    assert list(as_new(table, area=["1,200.5 M2", "70"])) == [1200.5, 70]
    with pytest.raises(InputError, match=r"'70 ft²' .* is not a number in m²"):
        as_new(table, area=["70 ft²"])


@pytest.mark.parametrize("units", [(" kg", " g"), ("K", "")])
def test_mixed_units_are_refused(load, units):
    with pytest.raises(InputError, match="do not all have the same unit"):
        load(CLEAN.assign(area=[f"{area}{units[i % 2]}" for i, area in enumerate(CLEAN.area)]))


@pytest.mark.slow
@pytest.mark.parametrize("sentinel", [99999, -999, 1e30])
@pytest.mark.parametrize("rows", [[7], [7, 20, 33], list(range(7, 80, 3))])
def test_sentinels_are_missing_values_and_are_named(load, sentinel, rows):
    frame = CLEAN.assign(area=CLEAN.area.mask(CLEAN.index.isin(rows), sentinel))
    table = load(frame)
    assert table.info == load(frame.replace(sentinel, np.nan)).info
    assert f"{float(sentinel)} in row{'s' * (len(rows) > 1)} 9" in said(table)
    assert np.isnan(as_new(table, area=[sentinel, 100])).tolist() == [True, False]
    assert load(frame, numeric="area").features[7, 0] == sentinel


def test_a_sentinel_target_is_left_out_and_named(load):
    frame = CLEAN.assign(price=CLEAN.price.mask(ROWS == 7, 999_999))
    assert load(frame).info == load(CLEAN.drop(7)).info
    assert "999999.0 in row 9" in said(load(frame))
    assert load(frame, numeric="price").targets[7] == 999_999


def test_a_date_that_means_never_is_missing(load):
    ends = (
        pd.Series(pd.date_range("1970-01-01", periods=80))
        .astype(str)
        .mask(ROWS % 2 == 1, "9999-12-31")
    )
    found = load(CLEAN.assign(ends=ends)).features[:, -1]
    np.testing.assert_equal(found, np.where(ROWS % 2, np.nan, ROWS))


@pytest.mark.parametrize("seed", range(10))
def test_a_long_tail_is_taken_by_its_logarithm_and_ordinary_numbers_as_they_are(load, seed):
    draw, rows = np.random.default_rng(seed), 400
    frame = pd.DataFrame(
        {
            "income": 10 ** draw.uniform(2, 6, rows),
            "wealth": draw.lognormal(10, 2, rows),
            "normal": draw.normal(0, 1, rows),
            "waiting": draw.exponential(5, rows),
            "count": draw.poisson(2, rows),
            "rare": draw.random(rows) < 0.02,
            "price": draw.normal(0, 1, rows),
        }
    ).astype(float)
    table = load(frame)
    for place, name in enumerate(["income", "wealth"]):
        assert np.corrcoef(table.features[:, place], np.log(frame[name]))[0, 1] > 0.99
    np.testing.assert_equal(table.features[:, 2:], frame.iloc[:, 2:-1].to_numpy())
    np.testing.assert_equal(as_new(table, income=frame.income), table.features[:, 0])
    assert list(load(frame, logarithmic=[]).features[:, 0]) == list(frame.income)


def test_a_leading_zero_marks_a_code(load):
    frame = CLEAN.assign(area=np.array(["01067", "1067", "80331"])[ROWS % 3])
    assert set(load(frame).columns[0].levels) == {"01067", "1067", "80331"}
    assert list(load(frame, numeric="area").features[:3, 0]) == [1067, 1067, 80331]


@pytest.mark.parametrize(
    "names", [("AS", "EU", "NA"), ("+", "-", "0"), ("High", "Low", "None"), ("01", "1", "2")]
)
def test_a_name_that_looks_like_a_missing_value_is_a_class_and_a_level(load, names):
    labels = np.array([*names, ""])[ROWS % 4]
    table = load(CLEAN.assign(price=labels))
    assert [table.classes[target] for target in table.targets] == list(labels[labels != ""])
    table = load(CLEAN.assign(area=labels))
    assert [table.columns[0].levels[int(code)] for code in as_new(table, area=labels)] == list(
        labels
    )


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (("no", "yes"), {}),
        (("0", "1"), {"task": "classification"}),
        (("a", "b"), {"missing": "NA"}),
    ],
)
def test_na_is_missing_where_it_cannot_be_a_name(load, names, options):
    assert load(CLEAN.assign(price=np.array([*names, "NA"])[ROWS % 3]), **options).classes == names


def test_further_missing_values_and_dates_can_be_named(load):
    area = CLEAN.area.astype(object).mask(ROWS == 0, "Unknown").mask(ROWS == 1, -1.0)
    frame = CLEAN.assign(area=area, sold=19700101 + ROWS % 30)
    table = load(frame, missing=["unknown", -1], dated="sold")
    assert np.flatnonzero(np.isnan(table.features[:, 0])).tolist() == [0, 1]
    assert list(table.features[:, -1]) == list(ROWS % 30)
    assert np.isnan(as_new(table, area=["unknown"])).all()


@pytest.mark.parametrize("levels", [2, 4])
@pytest.mark.parametrize("sentinels", [[99_999] * 3, [-999], [-999, 99_999]])
def test_sentinels_among_few_values_are_missing(load, levels, sentinels):
    area = np.concatenate([sentinels, ROWS[len(sentinels) :] % levels])
    table = load(CLEAN.assign(area=area))
    assert np.flatnonzero(np.isnan(table.features[:, 0])).tolist() == list(range(len(sentinels)))


@pytest.mark.parametrize("area", [[7, *ROWS[1:] % 2], np.array([0, 1, 100])[ROWS % 3]])
def test_a_rare_count_or_a_common_dose_is_not_a_sentinel(load, area):
    assert list(load(CLEAN.assign(area=area)).features[:, 0]) == list(area)


@pytest.mark.parametrize("odd", ["600 ft²", "54"])
def test_one_odd_unit_among_numbers_that_repeat_is_refused(load, odd):
    with pytest.raises(InputError, match=f"same unit, as in 30 m².* {odd}"):
        load(CLEAN.assign(area=[odd, *(f"{30 + row % 25} m²" for row in ROWS[1:])]))


def test_new_rows_in_another_currency_are_refused(load):
    table = load(CLEAN.assign(area=[f"${row % 50}" for row in ROWS]))
    assert list(as_new(table, area=["$120", "7"])) == [120, 7]
    with pytest.raises(InputError, match=r"'€120'.* is not in \$"):
        as_new(table, area=["€120"])


def test_new_rows_that_may_have_the_studys_thousands_mark_are_not_read_as_decimals(load):
    table = load(CLEAN.assign(area=[f"1.2{row % 50:02},5" for row in ROWS]), saving={"sep": ";"})
    assert list(as_new(table, area=[1.125])) == [1.125]
    for other in ("3", "2.1"):
        with pytest.raises(InputError, match="ambiguous"):
            as_new(table, area=["1.250"], version=[other])


_NUMBERS = st.lists(st.integers(1_000, 2_000), min_size=3, max_size=20, unique=True)
_KINDS = {
    "{}.5": "number",
    "-{} kg": "number",
    "${:,}.25": "number",
    "{}%": "number",
    "0{}": "category",
    "Blue cotton shirt with long sleeves, model {}": "category",
    "A{}": "category",
    "{}-12-31": "date",
}


@pytest.mark.slow
@given(_NUMBERS, st.sampled_from(list(_KINDS)), st.sampled_from(["", "N/A", "?"]), st.randoms())
def test_a_columns_kind_follows_its_cells_whatever_their_order_and_missing_values(
    load, numbers, form, marker, random
):
    cells = [form.format(number) for number in numbers * 27][:75] + [marker] * 5
    random.shuffle(cells)
    table = load(CLEAN.assign(area=cells), numeric=[], logarithmic=[])
    assert table.columns[0].kind == _KINDS[form]
    np.testing.assert_equal(as_new(table, area=cells), table.features[:, 0])


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (np.array(["poor", "Average", "good"])[ROWS % 3], "category"),
        (["10+ years" if row == 3 else f"{row % 5} years" for row in ROWS], "category"),
        ([f"{4 * row:03}" for row in ROWS[::-1]], "number"),
        ([f"{row % 40:02}" for row in ROWS], "number"),
        (np.array([1, 2, 3, 4, 5, 6, 50, 100])[ROWS % 8], "number"),
        ([f"{row}{'ABC'[row % 3]}" for row in ROWS], None),
    ],
)
def test_an_ordinary_column_is_left_as_it_is(load, cells, kind):
    table = load(CLEAN.assign(year=2019 + ROWS % 4, other=cells))
    assert len(table.targets) == len(CLEAN)
    assert {column.name: column.kind for column in table.columns}.get("other") == kind
    assert not np.isnan(table.features).any()


def test_a_target_that_many_rows_share_is_not_a_sentinel(load):
    assert len(load(CLEAN.assign(price=np.where(ROWS % 3, ROWS % 29, 365))).targets) == len(CLEAN)


@pytest.mark.parametrize(("usual", "odd"), [("{}%", "61"), ("{} MW", "61 mW")])
def test_a_cell_on_another_scale_is_refused(load, usual, odd):
    column = [odd if row == 5 else usual.format(20 + row) for row in ROWS]
    with pytest.raises(InputError, match=r"no % sign|the same unit"):
        load(CLEAN.assign(load=column))


def test_the_targets_logarithm_is_refused_and_not_ignored(load):
    with pytest.raises(InputError, match="is for features"):
        load(CLEAN, logarithmic=["price"])
