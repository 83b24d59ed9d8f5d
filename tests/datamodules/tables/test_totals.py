"""Only rows that are exact sums are left out; other summaries are asked about."""

import numpy as np
import pandas as pd
import pytest

from datamodules.core.errors import InputError
from datamodules.tables import sums
from datamodules.tables.cells import Cells
from datamodules.tables.sheet import from_frame
from datamodules.tables.totals import without_totals
from tests.datamodules.tables.reading import CLEAN, ROWS, load, said, saved

AMOUNTS = ["area", "rooms", "price"]
BY_TOWN = CLEAN.sort_values("town")


def remaining(frame, summary_rows="auto"):
    """The rows that are taken for data, from cells that are text as a CSV file's are."""
    cells = Cells(from_frame(frame.astype("str").fillna(""), "the table"))
    rest, _ = without_totals(cells, "price", summary_rows)
    return frame.iloc[rest.sheet.cells.index - 1]


def assert_only(clean, frame, summary_rows="auto"):
    assert remaining(frame, summary_rows).price.tolist() == clean.price.tolist()


def summary(rows, label, how="sum", columns=AMOUNTS):
    return rows[columns].agg([how]).round(2).assign(town=label)


def with_subtotals(label, how="sum", above=False, columns=AMOUNTS):
    parts = []
    for town, rows in BY_TOWN.groupby("town"):
        extra = summary(rows, label.format(town), how, columns)
        parts += [extra, rows] if above else [rows, extra]
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize("seed", range(5))
def test_a_class_called_average_keeps_its_rows(tmp_path, seed):
    draw = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "year": np.sort(draw.integers(2019, 2024, 200)),
            "area": draw.normal(90, 15, 200).round(1),
            "price": draw.choice(["Poor", "Average", "Good"], 200),
        }
    )
    table = load(saved(frame, tmp_path))
    assert [table.classes[target] for target in table.targets] == frame.price.tolist()


@pytest.mark.parametrize("label", ["{} Total", "Subtotal", "Total for {}", "Yhteensä", "", "{}"])
@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize("grand_total", [False, True])
def test_subtotals_are_left_out_whatever_their_label(label, above, grand_total):
    parts = [with_subtotals(label, above=above)]
    if grand_total:
        parts.append(summary(CLEAN, "Grand Total"))
    assert_only(BY_TOWN, pd.concat(parts))


def test_the_table_is_the_clean_one_and_the_totals_are_named(tmp_path):
    table = load(saved(with_subtotals("{} Total")[list(CLEAN)], tmp_path))
    assert table.info == load(saved(BY_TOWN, tmp_path)).info
    first = (CLEAN.town == BY_TOWN.town.iloc[0]).sum() + 2
    assert f"hold totals: rows {first}, " in said(table)


@pytest.mark.parametrize("label", ["Total", "TOTAL:", "All houses", "合計", ""])
@pytest.mark.parametrize("columns", [AMOUNTS, ["price"]])
@pytest.mark.parametrize("above", [False, True])
def test_a_grand_total_is_left_out_whatever_its_label(label, columns, above):
    total = summary(CLEAN, label, columns=columns)
    assert_only(CLEAN, pd.concat([total, CLEAN] if above else [CLEAN, total]))


def test_a_total_without_a_label_is_left_out_although_its_target_is_of_ordinary_size():
    clean = CLEAN.assign(price=(CLEAN.price - CLEAN.price.mean() + 0.5).round(2))
    assert_only(clean, pd.concat([clean, summary(clean, "")]))


def test_totals_of_subtotals_are_left_out():
    parts = []
    for year, of_year in CLEAN.groupby(ROWS // 40):
        for quarter, rows in of_year.groupby(np.arange(40) // 10):
            parts += [rows, summary(rows, f"Q{quarter} total")]
        parts.append(summary(of_year, f"{2020 + year} total"))
    assert_only(CLEAN, pd.concat([*parts, summary(CLEAN, "Total of all years")]))


def test_a_total_of_numbers_that_had_further_digits_is_left_out():
    rounded = pd.concat([CLEAN, summary(CLEAN, "Total")]).round(0)
    assert rounded.price.iloc[-1] != rounded.price[:-1].sum()
    assert_only(CLEAN.round(0), rounded)


def test_a_totals_label_may_stand_in_a_column_of_numbers_and_its_sums_may_have_units():
    clean = CLEAN[["rooms", "price"]]
    frame = pd.concat([clean, pd.DataFrame({"rooms": ["Total"], "price": [clean.price.sum()]})])
    assert len(remaining(frame.assign(price=frame.price.map("{:,.2f} kg".format)))) == len(CLEAN)


def test_the_total_of_a_target_of_zeros_and_ones_is_no_class():
    clean = CLEAN.assign(price=ROWS % 2)
    assert_only(clean, pd.concat([clean, summary(clean, "")]))


@pytest.mark.parametrize("real", [{5: "Total Recall"}, dict.fromkeys(ROWS[2::9], "Total loss")])
def test_among_subtotals_a_row_that_only_sounds_like_one_stays(real):
    clean, parts = CLEAN.assign(town=[real.get(row, CLEAN.town[row]) for row in ROWS]), []
    for number, rows in clean.groupby(ROWS // 20):
        parts += [rows, summary(rows, f"Q{number} Total")]
    assert_only(clean, pd.concat(parts))


@pytest.mark.parametrize("label", ["Total", "Average", "Mean", "Total Recall", "Above average"])
@pytest.mark.parametrize("rows", [[0], [40], [79], ROWS[2::5], ROWS[-30:]])
def test_real_rows_that_hold_such_words_stay(label, rows):
    assert_only(CLEAN, CLEAN.assign(town=CLEAN.town.mask(np.isin(ROWS, rows), label)))


SUMMARIES = {
    "a mean": pd.concat([CLEAN, summary(CLEAN, "Average", "mean")]),
    "a mean with no label": pd.concat([CLEAN, summary(CLEAN, "", "mean")]),
    "a mean called total": pd.concat([CLEAN, summary(CLEAN, "Grand Total", "mean")]),
    "a total of other rows": pd.concat([CLEAN, summary(CLEAN[:50], "Total")]),
    "statistics and a total": pd.concat(
        [CLEAN, *(summary(CLEAN, how, how) for how in ("mean", "min", "max", "sum"))]
    ),
}


@pytest.mark.parametrize("kind", SUMMARIES)
def test_a_summary_that_is_no_sum_needs_a_choice(kind):
    with pytest.raises(InputError, match=r"not exact sums: 81.*summary_rows=drop.*rows=keep"):
        remaining(SUMMARIES[kind])
    assert_only(CLEAN, SUMMARIES[kind], "drop")
    assert_only(SUMMARIES[kind].query("town != 'sum'"), SUMMARIES[kind], "keep")


@pytest.mark.parametrize("label", ["Average ({})", "Average"])
@pytest.mark.parametrize("above", [False, True])
def test_the_means_of_groups_need_a_choice(label, above):
    frame = with_subtotals(label, "mean", above)
    with pytest.raises(InputError, match="summary_rows=drop"):
        remaining(frame)
    assert_only(BY_TOWN, frame, "drop")


@pytest.mark.parametrize("which", range(3))
def test_a_subtotal_that_is_out_of_date_needs_a_choice(which):
    frame = with_subtotals("{} Total")
    row = frame.index[frame.town.str.endswith("Total")][which]
    frame.loc[row, AMOUNTS] += [150, 4, 400]
    with pytest.raises(InputError, match=f"not exact sums: {row + 1}"):
        remaining(frame)
    assert_only(BY_TOWN, frame, "drop")


DRAWS = {
    "counts": lambda draw, rows: draw.poisson(1, rows),
    "signs": lambda draw, rows: draw.integers(-1, 2, rows),
    "normal": lambda draw, rows: draw.normal(size=rows).round(2),
    "claims": lambda draw, rows: (draw.lognormal(5, 2, rows) * (draw.random(rows) < 0.2)).round(),
    "sorted": lambda draw, rows: np.sort(draw.lognormal(5, 2, rows).round(1)),
    "doses": lambda draw, rows: np.resize([100, 200, 300, 600], rows),
    "running": lambda draw, rows: np.arange(rows) * 0.25,
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_sums_by_chance_remove_no_row(seed):
    draw = np.random.default_rng(seed)
    rows = int(draw.choice([30, 200, 1000]))
    kinds = dict(zip(AMOUNTS, draw.choice(list(DRAWS), 3), strict=True))
    frame = pd.DataFrame({name: DRAWS[kind](draw, rows) for name, kind in kinds.items()})
    frame["town"] = draw.choice(["Total", "Average", "Partial", "None"], rows)
    assert len(remaining(frame)) == rows


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", [(200, 60), (30_000, 3)])
def test_sums_by_chance_remove_no_row_of_a_wide_or_a_long_table(seed, shape):
    draw = np.random.default_rng(seed)
    frame = pd.DataFrame(draw.normal(size=shape).round(2)).rename(columns={0: "price"})
    frame["grade"] = draw.choice(["Poor", "Average", "Good"], len(frame))
    assert len(remaining(frame)) == len(frame)


def test_each_column_is_searched_a_fixed_number_of_times(monkeypatch):
    searches = []
    search = sums._search
    monkeypatch.setattr(sums, "_search", lambda *given: searches.append(1) or search(*given))
    counts = []
    for width in (10, 40):
        draw = np.random.default_rng(0)
        grades = {f"grade{i}": draw.choice(["Poor", "Average"], len(CLEAN)) for i in range(width)}
        numbers = {f"x{i}": draw.normal(size=len(CLEAN)) for i in range(width)}
        searches.clear()
        assert_only(CLEAN, CLEAN.assign(**grades, **numbers))
        counts.append(len(searches))
    assert 0 < counts[1] <= 4 * counts[0]
