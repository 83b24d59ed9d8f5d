"""The console, the page, the CSV files and MLflow show the same numbers for one real study.

Each view is read as a user sees it, and compared with values that are computed here from
results.csv and dropout.csv. A column that this file does not know fails the test.
"""

import contextlib
import csv
import html
import io
import json
import re
from types import SimpleNamespace
from xml.etree import ElementTree

import pandas as pd
import pytest

from study import run_study
from study.metrics import METRICS
from study.tracking.store import local_client
from tests.helpers import TINY, mlflow_runs

pytestmark = pytest.mark.slow

METHODS = {
    "Constant prediction": "constant",
    "No dropout": "none",
    "No dropout, calibrated": "none+scaled",
    "Fixed rate": "fixed",
    "Optuna search": "search",
    "Concrete Dropout": "concrete",
    "Learned rates (held-out)": "concrete-heldout",
}
WITH_MORE_SEEDS = {"search", "concrete-heldout"}
QUANTITIES = {
    **{metric.label: [name, f"{name} se"] for name, metric in METRICS.items()},
    **{f"{metric.label} SE": [f"{name} se"] for name, metric in METRICS.items()},
    **{title: [title.lower()] for title in ("Rank", "Seconds", "Compute", "Seeds", "Steps")},
    **{name: [name] for name in ("nll", "compute", "seconds", "seeds")},
    "standard_error": ["nll se"],
    "Passes": ["passes"],
    "Calib.": ["calibration_rmse"],
    "Rates": ["lowest rate", "highest rate"],
    "Dropout rate": ["lowest rate", "highest rate"],
    "Dropout rate low": ["lowest rate"],
    "Dropout rate high": ["highest rate"],
}
"""By a column's title, what the numbers in its cells are."""
LEADERBOARD = {"rank", "nll", "rmse", "calibration_rmse", "seconds", "compute", "seeds"}
NUMBER = re.compile(r"(?<![\d.])-?\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?M?")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A study in which all methods have two seeds, and two of them go on to four."""
    folder = tmp_path_factory.mktemp("views")
    settings = {"methods": list(METHODS.values()), "seeds": "auto", "keep_models": 1}
    settings |= {"train.steps": 200, "train.lr": 0.03, "validation.checks": 8}
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as out:
        for module in ("analysis", "scheduling"):
            patch.setattr(f"study.{module}.rounds.ROUNDS", (2, 4))
        patch.setattr("study.analysis.rounds._in_question", lambda *_: WITH_MORE_SEEDS)
        run_study(TINY | settings, out=folder, workers=0, verbose=True)
    results = pd.read_csv(folder / "results.csv").query("inference == 'mc'")
    rates, runs = pd.read_csv(folder / "dropout.csv"), mlflow_runs(folder)
    return SimpleNamespace(
        folder=folder,
        results=results,
        rates=rates,
        truth=computed_from(results, rates),
        console=out.getvalue(),
        page=(folder / "report/index.html").read_text(),
        runs=lambda kind: [run for run in runs if run.data.tags.get("kind") == kind],
    )


def computed_from(results, rates):
    """Return every quantity by method, without the code under test."""
    by_method = results.groupby("method")
    truth = by_method[["seconds", "steps", "passes", "trainings"]].mean()
    truth["seeds"] = by_method.size()
    truth["compute"] = truth.passes / truth.passes["none"]
    for name, metric in METRICS.items():
        scores = results.pivot(index="seed", columns="method", values=name)
        if scores.isna().all(axis=None):
            continue
        means = scores.dropna(axis=1).mean()
        best = means.idxmax() if metric.better == "higher" else means.idxmin()
        carried_over = means[best] + scores.sub(scores[best], axis=0).mean()
        highest = 1 if name == "coverage_95" else None
        truth[name] = carried_over if name == "nll" else carried_over.clip(0, highest)
        truth[f"{name} se"] = scores.sem()
    truth["rank"] = truth.nll.rank(method="min")
    saved = rates.pivot_table("p", index="method", columns="layer", aggfunc="median")
    saved = saved[saved.any(axis=1)]
    truth["lowest rate"], truth["highest rate"] = saved.min(axis=1), saved.max(axis=1)
    return truth.join(saved.add_prefix("rate of "))


def shows(text, value, is_rate=False):
    """Return whether a printed number is the value, to the digits that it has."""
    if text == "0":
        return value < 0.001 if is_rate else value == 0
    digits, _, exponent = text.replace(",", "").replace("M", "e6").partition("e")
    scale = 10.0 ** int(exponent or 0)
    half_a_digit = 0.5 * scale * 10.0 ** -len(digits.partition(".")[2])
    return abs(float(digits) * scale - value) <= half_a_digit + 1e-9 * abs(value)


def compare(rows, truth):
    """Check every number of a table with a row for each method, and return which there were.

    Args:
        rows: By method, the text of each cell by its column's title.
    """
    assert set(rows) == set(truth.index)
    compared = set()
    for method, cells in rows.items():
        for title, text in cells.items():
            names, numbers = QUANTITIES[title.rstrip(" ↓↑")], NUMBER.findall(text)
            values = truth.loc[method, names]
            assert len(numbers) <= len(names), (method, title, text)
            assert bool(numbers) == values.notna().iloc[0], (method, title, text)
            if names == QUANTITIES["Rates"] and len(numbers) == 1:
                numbers *= 2
            for number, (name, value) in zip(numbers, values.items(), strict=False):
                is_below = text.startswith("<") and value < float(number)
                assert is_below or shows(number, value, name.endswith(" rate")), (method, name)
                compared.add(name)
    return compared


def by_method(header, rows):
    """Return a table's rows for `compare`. Its column Method holds a label or a config name."""
    found = {}
    for row in rows:
        cells = dict(zip(header, row, strict=True))
        cells.pop("Dataset", None)
        name = cells.pop("Method")
        found[METHODS.get(name, name)] = cells
    return found


def console_table(text):
    title, *lines = re.search(r"^diabetes +NLL.*?(?=\n\n)", text, re.M | re.S)[0].splitlines()
    rows = []
    for line in lines:
        rank, label, cells = re.fullmatch(r"[ >] ?(\d+) (\D+?)(?: \*)? +(-?\d.*)", line).groups()
        rows.append([rank, label, *cells.replace(" ± ", "±").split()])
    return by_method(["Rank", "Method", *title.split()[1:]], rows)


def page_table(page, name):
    """Return the titles and the rows of one of the page's tables."""
    markup = re.search(rf'id="table-{name}".*?(<table.*?</table>)', page, re.S)[1]
    lines = [line for line in ElementTree.fromstring(markup).iter("tr") if len(line) > 1]
    for note in (note for line in lines for note in line[0].iter("small")):
        assert not NUMBER.search("".join(note.itertext()))
        note.clear()
    header, *rows = [["".join(cell.itertext()).strip() for cell in line] for line in lines]
    return header, rows


def csv_table(study, name):
    header, *rows = csv.reader((study.folder / f"report/tables/{name}.csv").open())
    return header, rows


def markdown_table(text):
    lines = re.findall(r"^\|(.*)\|$", text.replace("&emsp;", ""), re.M)
    header, _, *rows = [[cell.strip(" *").lstrip("\\") for cell in x.split("|")] for x in lines]
    return header, rows


def description(study):
    (summary,) = study.runs("summary")
    return summary.data.tags["mlflow.note.content"]


def test_the_study_could_show_a_wrong_way_to_sum_up_seeds(study):
    truth, learned = study.truth, study.rates.query("method == 'concrete-heldout'")
    assert set(truth.index[truth.seeds == 4]) == WITH_MORE_SEEDS
    assert abs(truth.nll["fixed"] - study.results.query("method == 'fixed'").nll.mean()) > 0.005
    saved, last = (learned.groupby("layer")[column] for column in ("p", "p_last"))
    assert (saved.median() / last.median() - 1).abs().max() > 0.1
    assert (saved.median() / saved.mean() - 1).abs().max() > 0.02


LEADERBOARDS = {
    "console": lambda study: console_table(study.console),
    "page": lambda study: by_method(*page_table(study.page, "leaderboard-diabetes")),
    "csv": lambda study: by_method(*csv_table(study, "leaderboard-diabetes")),
    "mlflow": lambda study: by_method(*markdown_table(description(study))),
}


@pytest.mark.parametrize("view", LEADERBOARDS)
def test_every_number_of_a_leaderboard(study, view):
    compared = compare(LEADERBOARDS[view](study), study.truth)
    assert compared >= LEADERBOARD | {"nll se", "lowest rate", "highest rate"}


@pytest.mark.parametrize(
    ("cells", "error"),
    [
        ({"New": "1"}, KeyError),
        ({"Seeds": "2 (3)"}, AssertionError),
        ({"NLL": "9"}, AssertionError),
    ],
)
def test_a_new_or_a_wrong_number_is_noticed(study, cells, error):
    rows = console_table(study.console)
    rows["fixed"] |= cells
    with pytest.raises(error):
        compare(rows, study.truth)


@pytest.mark.parametrize("name", ["results", "results-more"])
def test_the_tables_of_all_scores(study, name):
    for table in (page_table(study.page, name), csv_table(study, name)):
        assert len(compare(by_method(*table), study.truth)) > 5


@pytest.mark.parametrize("metric", ["nll", "rmse", "calibration_rmse"])
def test_the_tables_of_one_score(study, metric):
    for header, (row,) in (page_table(study.page, metric), csv_table(study, metric)):
        rows = {}
        for title, text in zip(header[1:], row[1:], strict=True):
            name = title.removesuffix(" SE")
            column = METRICS[metric].label + title.removeprefix(name)
            rows.setdefault(METHODS.get(name, name), {})[column] = text
        assert compare(rows, study.truth) == {metric, f"{metric} se"}


@pytest.mark.parametrize("name", ["quality", "cost"])
def test_the_numbers_behind_the_figures(study, name):
    table = pd.read_csv(study.folder / f"report/figures/{name}-diabetes.csv", dtype=str)
    table = table.set_index("method").drop(columns=["recommended", "amortised"], errors="ignore")
    assert "compute" in compare(table.to_dict("index"), study.truth)


def test_the_findings_quote_those_numbers(study):
    truth = study.truth
    best_calibration = truth.calibration_rmse.drop("constant").min()
    quoted = {
        r"has the best test NLL \(([\d.]+)\)": truth.nll.min(),
        r"has the best mean RMSE \(([\d.]+)\)": truth.rmse.min(),
        r"trials and took the compute of ([\d.]+) trainings": truth.compute["search"],
        r"trainings \(([\d.]+) s\) per seed": truth.seconds["search"],
        r"which is ([\d.]+) times": truth.compute["search"] / truth.compute["concrete-heldout"],
        r"a calibration RMSE of ([\d.]+\d)": best_calibration,
    }
    for text in (html.unescape(study.page), description(study)):
        for pattern, value in quoted.items():
            assert shows(re.search(pattern, text)[1], value), pattern


def test_the_table_of_rates(study):
    for header, rows in (page_table(study.page, "rates"), csv_table(study, "rates")):
        assert len(rows) == 3
        for cells in (dict(zip(header, row, strict=True)) for row in rows):
            saved = study.truth[f"rate of {cells.pop('Layer')}"].fillna(0)
            cells.pop("Dataset", None)
            assert len(cells) == 3
            for name, text in cells.items():
                assert shows(NUMBER.search(text)[0], saved[METHODS.get(name, name)], is_rate=True)


def test_every_number_of_mlflows_overview(study):
    def quantity(key):
        kind, _, name = key.rpartition("/")
        return {"test": name, "test_se": f"{name} se", "p_saved": f"rate of {name}"}.get(kind, key)

    with local_client(study.folder) as client:
        view = client.get_experiment_by_name("study").tags["mlflow.sharedViewState.overview"]
    columns = json.loads(json.loads(view)["state"])["selectedColumns"]
    shown = {column.split("`")[1] for column in columns if column.startswith("metrics.")}
    others = {column for column in columns if not column.startswith("metrics.")}
    assert others == {"duration", "tags.`saved_rates`", "tags.`findings`", "tags.`explanation`"}

    rows = {run.data.tags["method"]: run for run in study.runs("mean")}
    for method, run in rows.items():
        truth = study.truth.loc[method].dropna()
        logged = {quantity(key): value for key, value in run.data.metrics.items()}
        assert set(map(quantity, shown)) <= set(truth.index)
        truth = truth.drop(["lowest rate", "highest rate"], errors="ignore")
        assert {name: logged[name] for name in truth.index} == pytest.approx(dict(truth))
        duration = (run.info.end_time - run.info.start_time) / 1000
        assert duration == pytest.approx(truth.seconds, abs=0.002)
        assert not NUMBER.search(run.data.tags["findings"])
    compare(
        {name: {"Rates": run.data.tags["saved_rates"]} for name, run in rows.items()}, study.truth
    )


def test_each_seed_in_mlflow_is_its_row_of_the_csv_files(study):
    runs = {run.info.run_id: run.data.metrics for run in study.runs("run")}
    assert set(runs) == set(study.results.run_id)
    for _, row in study.results.iterrows():
        expected = {f"test/{name}": value for name, value in row[list(METRICS)].dropna().items()}
        expected |= dict(row[["seconds", "steps", "passes", "trainings"]])
        rates = study.rates[(study.rates.method == row.method) & (study.rates.seed == row.seed)]
        if rates.p.any():
            expected |= dict(zip("p_saved/" + rates.layer, rates.p, strict=True))
        assert {key: runs[row.run_id][key] for key in expected} == pytest.approx(expected)


def test_the_recommendation_is_the_same_everywhere(study):
    verdict = pd.read_csv(study.folder / "verdicts.csv").iloc[0]
    (marked,) = (run for run in study.runs("mean") if run.data.tags["recommended"] == "true")
    assert marked.data.tags["method"] == verdict.recommended
    for key in ("expected_loss", "recommended_score"):
        assert marked.data.metrics[key] == pytest.approx(verdict[key])
    (label,) = re.findall(r"^> ?\d+ (\D+?)(?: \*)? +-?\d", study.console, re.M)
    assert METHODS[label] == verdict.recommended

    paragraph = re.search(r'class="advice">(.*?)</p>', study.page, re.S)[1]
    advice = html.unescape(re.sub(r"<.*?>", "", paragraph))
    assert f"(method {verdict.recommended})" in advice
    assert shows(re.search(r"of about ([\d.]+\d)", advice)[1], verdict.recommended_score)
    assert advice in " ".join(study.console.split())
    headline, _, sentences = advice.partition("). ")
    in_mlflow = description(study).replace("\\", "")
    assert (headline in in_mlflow, sentences in in_mlflow) == (True, True)
