"""The command `predict` gives the numbers that the study recorded, for tables and images."""

import shutil

import mlflow.pyfunc
import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score, log_loss

from datamodules.core.errors import InputError
from study.predict.command import for_images, for_table
from study.predict.finding import Wanted, find_model
from tests import examples
from tests.helpers import TINY, launch, record

ANY = Wanted(None, None, None, None)
SETTINGS = "methods=search,concrete-heldout,ensemble", "train.steps=150", "test.samples=200"
SETTINGS += ("heldout.low=0.05",)  # Or 200 samples would hold too few dropped units to agree.


def study_of(folder, /, *settings, **entry):
    source = {**TINY, "data": {"own": entry}, "datasets": "own"}
    return record(folder / "study", *settings, source=source)[0].results.query("inference == 'mc'")


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("homes"), examples.houses(400)
    frame.loc[::9, "area"], frame.loc[3, "price"] = None, None
    frame.to_csv(folder / "houses.csv", index=False)
    return (
        folder,
        frame,
        study_of(folder, *SETTINGS, table=str(folder / "houses.csv"), target="price"),
    )


@pytest.mark.slow
def test_a_new_process_reproduces_the_recorded_metrics_from_a_moved_folder(homes, tmp_path):
    folder, frame, results = homes
    shutil.copytree(folder / "study", tmp_path / "moved")
    command = "predict", "moved", "--table", folder / "houses.csv", "--out", "p.csv", "--seed", 1
    out, err = launch(*command, "--method", "concrete-heldout", cwd=tmp_path).communicate()
    assert "Using the network mlp with the method concrete-heldout on own, seed 1" in out, err
    rows = pd.read_csv(tmp_path / "p.csv").join(frame.price)
    assert list(rows.row) == list(range(2, 402))
    rows, run = rows[rows.test_row], results.query("method == 'concrete-heldout'").iloc[1]
    assert len(rows) == 40
    assert ((rows.prediction - rows.price) ** 2).mean() ** 0.5 == pytest.approx(run.rmse, rel=0.05)
    assert rows.aleatoric.mean() == pytest.approx(run.aleatoric, rel=0.1)
    assert rows.epistemic.mean() == pytest.approx(run.epistemic, rel=0.1)
    covered = rows.price.between(rows.lower_95, rows.upper_95).mean()
    assert covered == pytest.approx(run.coverage_95, abs=0.03)


def test_pyfunc_gives_an_ensembles_metrics_exactly(homes):
    folder, frame, results = homes
    run = results.query("method == 'ensemble'").iloc[0]
    rows = mlflow.pyfunc.load_model(str(folder / "study" / run.kept_model)).predict(frame)
    errors = (rows.prediction - frame.price)[rows.test_row]
    assert (errors**2).mean() ** 0.5 == pytest.approx(run.rmse, rel=1e-5)
    assert (
        frame.price.between(rows.lower_95, rows.upper_95)[rows.test_row].mean() == run.coverage_95
    )


def test_columns_match_by_name_and_unseen_categories_pass(homes, tmp_path):
    folder, frame, _ = homes
    model, _ = find_model(folder / "study", ANY._replace(method="ensemble"))
    new = frame[10:13][["rooms", "town", "area"]].rename(columns={"area": " AREA"}).assign(note="x")
    new.loc[12, "town"] = "Oslo"
    new.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    notes = for_table(model, tmp_path / "new.csv", [], tmp_path / "new.parquet")
    for_table(model, folder / "houses.csv", [], tmp_path / "all.parquet")
    found, known = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("new", "all"))
    assert list(found.prediction[:2]) == pytest.approx(list(known.prediction[10:12]), rel=1e-5)
    assert np.isfinite(found.prediction[2])
    assert notes[0].endswith("one-hot inputs: town (1 row).")

    new.assign(note="é").to_csv(tmp_path / "new.csv", encoding="cp1252")
    assert "Windows-1252" in for_table(model, tmp_path / "new.csv", [], tmp_path / "out.csv")[0]
    with pytest.raises(InputError, match="would overwrite"):
        for_table(model, tmp_path / "new.csv", [], tmp_path / "new.csv")
    new.drop(columns="rooms").to_csv(tmp_path / "new.csv")
    with pytest.raises(InputError, match=r"Unknown column 'rooms'.* reads: area, town, rooms"):
        for_table(model, tmp_path / "new.csv", [], tmp_path / "out.csv")


def test_new_rows_are_read_in_the_studys_code_page_or_in_unicode(tmp_path):
    frame = examples.houses().rename(columns={"area": "площадь"})
    frame["town"] = np.array(["Пермь", "Уфа", "Тверь"])[frame.town.factorize()[0] % 3]
    for encoding in ("cp1251", "utf-8", "utf-16"):
        frame.to_csv(tmp_path / f"{encoding}.csv", index=False, encoding=encoding)
    entry = {"table": str(tmp_path / "cp1251.csv"), "target": "price", "encoding": "cp1251"}
    (kept, *_) = study_of(tmp_path, "methods=concrete", "seeds=1", **entry).kept_model
    model, which = find_model(tmp_path / "study" / kept, ANY._replace(seed=0))
    assert "Only a study's folder" in which
    for encoding in ("cp1251", "utf-8", "utf-16"):
        assert len(for_table(model, tmp_path / f"{encoding}.csv", [], tmp_path / "out.csv")) == 1
        assert "test_row" in pd.read_csv(tmp_path / "out.csv"), "the study's own values"


def test_only_chosen_models_stay_and_their_number_is_settable(homes, tmp_path):
    folder, _, results = homes
    assert {f"models/{own.name}" for own in folder.glob("study/models/*")} == set(
        results.kept_model
    )
    kept = record(tmp_path, "keep_models=1", "sweep={fixed.p: 0.5}")[0].results.dropna(
        subset="kept_model"
    )
    assert (set(kept.seed), set(kept.condition)) == ({0}, {"base"})
    with pytest.raises(InputError, match=r"seeds: \[0\].*keep_models=all --redo fixed"):
        find_model(tmp_path, ANY._replace(seed=1))


def test_class_probabilities_give_the_nll_and_labels_stay_text(tmp_path):
    frame = examples.houses(200).replace({"Köln": "=1+1"})
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    run = study_of(
        tmp_path,
        "methods=none",
        "train.steps=300",
        "length_scale=0.1",
        table=str(path),
        target="town",
    ).iloc[0]
    model, _ = find_model(tmp_path / "study", ANY._replace(seed=0))
    for name in ("p.csv", "p.xlsx"):
        for_table(model, path, [], tmp_path / name)
    rows = pd.read_csv(tmp_path / "p.csv")
    test = rows[rows.test_row]
    assert log_loss(frame.town[test.index], test.filter(like="probability")) == pytest.approx(
        run.nll, 1e-4
    )
    assert "'=1+1" in set(rows.prediction)
    cells = openpyxl.load_workbook(tmp_path / "p.xlsx").active["B"]
    assert {cell.data_type for cell in cells if cell.value == "=1+1"} == {"s"}


def test_images_get_their_classes(tmp_path):
    pets = examples.pets(tmp_path / "pets")
    study_of(tmp_path, "seeds=1", "model.width=16", "train.steps=40", folder=str(pets))
    for_images(find_model(tmp_path / "study", ANY)[0], pets, tmp_path / "p.csv")
    rows = pd.read_csv(tmp_path / "p.csv")
    assert list(rows.prediction) == list(rows.file.str[:3]) == ["cat"] * 12 + ["dog"] * 12


def test_masks_give_the_recorded_iou_and_maps_the_uncertainty(tmp_path):
    examples.roads(tmp_path / "all")
    for kind, suffix in (("frames", "jpg"), ("masks", "png")):
        for number in range(12):
            (part := tmp_path / kind / ("train" if number < 9 else "test")).mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy(tmp_path / "all" / kind / f"{number}.{suffix}", part)
    entry = {
        "folder": str(tmp_path / "frames"),
        "masks": str(tmp_path / "masks"),
        "void": "#000000",
    }
    settings = "seeds=1", "methods=none", "train.steps=4", "train.batch_size=2"
    run = study_of(tmp_path, *settings, **entry).iloc[0]
    for_images(find_model(tmp_path / "study", ANY)[0], tmp_path / "frames/test", tmp_path / "out")
    masks, maps = (
        np.ravel(
            [np.asarray(Image.open(tmp_path / f"out/{kind}/{n}.png"))[:-1] for n in (9, 10, 11)]
        )
        for kind in ("mask", "aleatoric")
    )
    # The study numbers the classes the other way round, since the sky sorts first.
    truth = 1 - np.ravel([examples.road_labels(n)[:-1] for n in (9, 10, 11)])
    assert jaccard_score(truth, masks, average="macro") == pytest.approx(run.miou, abs=1e-3)
    assert maps.mean() / 65_535 * np.log(2) == pytest.approx(run.aleatoric, abs=1e-4)


@pytest.mark.parametrize("engine", ["stack", "lightning"])
def test_a_rows_result_is_the_same_wherever_it_stands(homes, tmp_path, engine):
    (tmp_path / "net.py").write_text(
        "from torch.nn import Linear\nbuild = lambda a, b: Linear(a, b)"
    )
    model = "mlp" if engine == "stack" else f"{tmp_path}/net.py:build"
    entry = {"table": str(homes[0] / "houses.csv"), "target": "price"}
    results = study_of(tmp_path, "seeds=1", "methods=fixed", f"models={model}", **entry)
    model = mlflow.pyfunc.load_model(str(tmp_path / "study" / results.kept_model.iloc[0]))
    alone, among = (model.predict(homes[1].loc[rows]) for rows in ([1], [1, 2, 1, 4, 1, 1]))
    assert alone.epistemic[1] > 0
    assert results.engine.iloc[0].startswith(engine)
    pd.testing.assert_frame_equal(among.loc[[1]], pd.concat([alone] * 4), rtol=1e-5)


def test_a_value_far_outside_the_studys_is_flagged(homes, tmp_path):
    folder, frame, _ = homes
    frame[1:5].assign(area=[100, 100_000, -50, 60]).to_csv(tmp_path / "new.csv")
    model, _ = find_model(folder / "study", ANY)
    notes = for_table(model, tmp_path / "new.csv", [], tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv").out_of_range) == [False, True, True, False]
    assert notes[0].endswith("(see out_of_range): area (2 rows).")


def test_zeros_in_the_weights_are_noticed(homes, tmp_path):
    folder = shutil.copytree(homes[0] / "study" / homes[2].kept_model.iloc[0], tmp_path / "model")
    content = (folder / "weights.safetensors").read_bytes()
    (folder / "weights.safetensors").write_bytes(content[:-64] + bytes(64))
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        find_model(folder, ANY)


def test_images_that_use_few_of_their_16_bits_are_learned_and_predicted(tmp_path):
    for number in range(30):
        kind, pixels = "ab"[number % 2], np.random.default_rng(number).integers(400, 450, (16, 16))
        (tmp_path / "cells" / kind).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray((pixels + 60 * (number % 2)).astype(np.uint16))
        image.save(tmp_path / "cells" / kind / f"{number}.tif")
    study_of(tmp_path, "seeds=1", "methods=none", "train.steps=60", folder=str(tmp_path / "cells"))
    for_images(find_model(tmp_path / "study", ANY)[0], tmp_path / "cells", tmp_path / "out.csv")
    rows = pd.read_csv(tmp_path / "out.csv")
    assert list(rows.prediction) == list(rows.file.str[0])
