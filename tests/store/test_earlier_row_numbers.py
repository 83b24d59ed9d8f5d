"""A folder that a release began follows its rows when they move in the user's file."""

import shutil

import pandas as pd
import pytest

from study import load_predictions, load_results
from tests import examples
from tests.helpers import ROOT, record, trained

CASES = {
    1: ("houses", examples.houses, "price", ["methods=concrete-heldout,ensemble", "sweep=null"]),
    2: ("cost", examples.orders, "cost", ["per_dataset=null", "methods=search,concrete-heldout"]),
}


@pytest.mark.slow
@pytest.mark.usefixtures("processor_of_format_2")
@pytest.mark.parametrize("release", CASES)
def test_predictions_point_to_the_users_rows_after_unlabelled_ones_are_inserted(release, tmp_path):
    dataset, example, target, settings = CASES[release]
    folder = shutil.copytree(ROOT / f"tests/fixtures/format-{release}/finished", tmp_path / "study")
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("/example", str(tmp_path)))
    frame, key = example(), ["dataset", "method", "condition", "seed", "inference"]
    stored = load_results(folder).set_index(key).nll

    def with_unlabelled(*places):
        unlabelled = frame.iloc[list(places)].assign(**{target: None})
        return pd.concat([frame, unlabelled]).sort_index(kind="stable").reset_index(drop=True)

    for table in (with_unlabelled(0, 1, 30), frame, with_unlabelled(2), frame):
        table.to_csv(tmp_path / f"{example.__name__}.csv", index=False)
        tables, jobs = record(folder, f"datasets={dataset}", *settings, source=folder)
        rows = load_predictions(folder)
        assert trained(jobs) == 0
        assert len(rows) > 0
        assert list(rows.target) == pytest.approx(list(table[target][rows.row]))
        nll = tables.results.set_index(key).nll.xs("mean", level="inference", drop_level=False)
        assert list(nll) == pytest.approx(list(stored[nll.index]), rel=1e-4)
        assert record(folder, source=folder)[1] == []
