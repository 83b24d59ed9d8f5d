"""Digits, bold, ranks and notes, in tables of runs whose scores are set by hand."""

import io
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from study.report.findings import findings
from study.report.numbers import Estimate, rate, score_texts
from tests.report.made_up import SEEDS, WOBBLE, changed, selection
from tests.report.tables import column, tables_of

DASH = "\N{EN DASH}"


def on_devices(study, device_of):
    def moved(run):
        fits = [fit.model_copy(update={"device": device_of(run)}) for fit in run.fits]
        return replace(run, fits=fits, chosen=fits[-1], final=fits[-1:])

    return changed(study, moved)


@pytest.mark.parametrize(
    ("metric", "estimates", "texts"),
    [
        (
            "nll",
            [(2.30258503, 6e-8), (0.42, 0.031), (0.4, 0.02)],
            ["2.303 ± 0.000", "0.420 ± 0.031"],
        ),
        ("nll", [(2.30258503, 6e-8)], ["2.303 ± 0.000"]),
        ("rmse", [(55.31, 1.23), (77.0, 0.011), (56.0, 2.0)], ["55.3 ± 1.2", "77.0 ± 0.0"]),
        ("rmse", [(0.001234, math.nan)], ["0.00123"]),
        ("rmse", [(3.1e9, 2e9), (5.0, 0.2), (5.1, 0.3)], ["3.10e+09 ± 2.0e+09", "5.00 ± 0.20"]),
        ("calibration_rmse", [(0, 0), (1e-7, 1e-7)], ["0.0000 ± 0.0000"] * 2),
        ("epistemic", [(1e-14, math.nan), (0, math.nan), (0.5, math.nan)], ["0.000", "0.000"]),
        ("nll", [(math.nan, math.nan), (math.inf, math.nan)], [DASH, "inf"]),
    ],
)
def test_scores_that_are_compared_share_their_decimals(metric, estimates, texts):
    assert score_texts([Estimate(*each) for each in estimates], metric)[:2] == texts


def test_a_rate_too_small_to_drop_anything_is_0():
    assert [rate(p) for p in (0.000046, 0.0012, 0.2)] == ["0", "0.0012", "0.20"]


def test_bold_marks_the_best_mean_and_those_that_read_the_same():
    gaps = {"close": 0.1 * WOBBLE - 0.02, "noisy": 3 * WOBBLE + 0.5, "same": 0 * WOBBLE + 1e-4}
    *rows, ranks = (row[1:] for row in tables_of(selection(gaps))["nll"].rows)
    assert [[cell.bold for cell in row] for row in rows] == [[0, 1], [1, 0], [1, 1]]
    assert [cell.value for cell in ranks] == pytest.approx([4 / 3, 5 / 3])


def test_the_mean_rank_keeps_every_dataset_and_names_a_method_that_lacks_one():
    gaps = {"a": 0 * WOBBLE + 1, "b": 0 * WOBBLE - 1, "c": 0 * WOBBLE - 1}
    study = selection(gaps, methods=("constant", "search", "concrete-heldout"))
    study = changed(study, lambda run: None if run.cell[:3] == ("a", "mlp", "constant") else run)
    table = tables_of(study)["nll"]
    assert [cell.text for cell in table.rows[-1][1:]] == [DASH, "1.7", "1.3"]
    assert "all 3 rows" in table.note
    assert table.note.endswith('some row: "Constant prediction".')


def test_means_over_unequal_seeds_follow_the_ranking_in_every_table():
    """The worse method has only the five easiest seeds, so its plain mean is the better one."""
    study = selection({"d": 0 * WOBBLE + 0.5})
    study = changed(study, lambda run: run if run.arm.method == "search" or run.seed < 5 else None)
    tables = tables_of(study)
    shown = [column(tables[name], "NLL ↓") for name in ("leaderboard-d", "results")]
    for cells in [*shown, tables["nll"].rows[0][1:]]:
        assert [cell.mean for cell in cells] == pytest.approx([SEEDS.mean(), SEEDS.mean() + 0.5])
        assert [(cell.bold, cell.text[-1] == "*") for cell in cells] == [(1, 0), (0, 1)]
    assert all("* A method with fewer seeds" in tables[name].note for name in ("results", "nll"))


def test_a_diverged_seed_is_named_and_does_not_lower_the_cost():
    tables = tables_of(selection({"d": [0.0, np.nan]}))
    for table in (tables["results"], tables["leaderboard-d"]):
        assert column(table, "Seconds")[1].value == 1.0
        assert column(table, "Seeds")[1] == "1 of 2 (1 diverged)"


def test_readers_get_labels_and_csv_files_get_config_names():
    tables = tables_of(selection({"d": 0 * WOBBLE - 1}))
    assert (
        "| Learned rates (held-out) | 1 | **3.50 ± 0.96** |" in tables["leaderboard-d"].markdown()
    )
    board = pd.read_csv(io.StringIO(tables["leaderboard-d"].csv()))
    assert board[["Method", "Rank", "NLL", "Compute"]].to_numpy().tolist() == [
        ["concrete-heldout", 1, 3.5, 1],
        ["search", 2, 4.5, 3],
    ]
    assert tables["nll"].csv().startswith("Dataset,search,search SE,concrete-heldout,")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("usual", "other", "differs"),
    [
        ("cpu (EPYC, 1 thread)", "cpu (EPYC, 1 thread, bfloat16)", False),
        ("cpu (EPYC, 1 thread)", "cpu (EPYC, 16 threads)", False),
        ("cuda (H100)", "cuda (H100, bfloat16, TF32, cuDNN autotuning)", False),
        ("cpu (EPYC, 1 thread)", "cpu (Xeon, 1 thread)", True),
    ],
)
def test_only_another_processor_is_other_hardware(usual, other, differs):
    study = selection({"a": WOBBLE, "b": WOBBLE})
    by_dataset = on_devices(study, lambda run: other if run.arm.dataset == "a" else usual)
    assert any("different hardware" in each.summary for each in findings(by_dataset)) == differs
    note = tables_of(by_dataset)["results"].note
    assert ("(B)" in note, "not comparable" in note) == (differs, False)
    by_method = on_devices(study, lambda run: other if run.arm.method == "search" else usual)
    assert ("not comparable" in tables_of(by_method)["results"].note) != differs


@pytest.mark.parametrize(("gap", "side"), [(-0.05, "no worse"), (0.05, "no better")])
def test_an_interval_that_crosses_one_edge_of_a_tie_names_the_side_that_is_ruled_out(gap, side):
    table = tables_of(selection({"d": gap + 0.01 * WOBBLE}))["paired-nll"]
    assert column(table, "Verdict") == [f"undecided ({side})"]
