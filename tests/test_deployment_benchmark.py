"""The benchmark of the deployed model holds back the right rows, and scores and counts rightly."""

import json

import pandas as pd
import pytest

from benchmarks.deployment import scoring, tables
from benchmarks.deployment.__main__ import main
from benchmarks.deployment.summary import QUESTIONS, summary
from study import load_model
from tests.helpers import TINY, record


def test_other_settings_cannot_replace_the_published_scores(capsys):
    with pytest.raises(SystemExit):
        main(["summary", "growth-300", "--set", "seeds=2"])
    assert "needs --results" in capsys.readouterr().err


def test_it_holds_back_three_tenths_or_the_middle_third_of_a_feature(tmp_path):
    frame = tables.read("growth-300", tmp_path)
    given, held_back = tables.at_random(frame)
    assert (len(given), len(held_back), len({*given.index, *held_back.index})) == (210, 90, 300)
    feature = tables.gap_features(frame)[0]
    given, held_back = tables.with_gap(frame, feature)
    assert sorted(held_back[feature]) == sorted(frame[feature])[100:200]
    assert len(pd.concat([given, held_back]).drop_duplicates()) == len(given) + 100 == 300


@pytest.mark.filterwarnings("ignore:These are the study")
@pytest.mark.parametrize("name", ["growth-300", "bands-2k"])
def test_on_a_models_test_rows_its_nll_is_the_studys_own(name, tmp_path):
    frame = tables.read(name, tmp_path)[:300]
    frame.to_csv(tmp_path / "t.csv", index=False)
    data = {"t": {"table": str(tmp_path / "t.csv"), "target": tables.TARGET}}
    source = TINY | {"data": data, "datasets": "t", "seeds": 1, "methods": "none+scaled"}
    recorded = record(tmp_path / "study", source=source)[0].results.nll.iloc[0]
    model = load_model(tmp_path / "study", method="none+scaled")
    test_rows = frame[model.predict(tmp_path / "t.csv").test_row]
    assert scoring.nll(model, test_rows) == pytest.approx(recorded, abs=1e-4)


def test_the_summary_counts_no_void_answer_and_keeps_the_uci_sets_gaps_apart(tmp_path):
    for name, verdict, coverage in (("airfoil", "void", 0.5), ("yacht", "keep-searching", 0.9)):
        answers = dict.fromkeys(QUESTIONS, verdict)
        scores = {"method": "a", "members": 5, "quoted_nll": 1.0, "nll": 1.0, "answers": answers}
        scores |= {"coverage": coverage, "one_member_coverage": 0.4, "one_member_nll": 1.5}
        compared = {"pools_nll": {"a": 1.0, "b": 0.97}, "release": scores | {"nll": coverage + 0.3}}
        results = {"random": scores | compared, "gap-x": scores}
        (tmp_path / f"{name}.json").write_text(json.dumps(results))
    printed = "\n".join(summary(tmp_path, ["airfoil", "yacht", "wine"]))
    for line in (
        "on average 0.030 nats above",
        "0.1.0 on 1 of 2 tables",
        "intervals cover 70.0%",
        "| Is learning p as good as searching? | 1 | 1 |",
        "On 1 `uci` tables, the deployed model covers 90.0%",
        "No result with 30% held back: wine.",
    ):
        assert line in printed
