"""Scores a finished study's models on rows that were held back from it."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.deployment.summary import QUESTIONS
from benchmarks.deployment.tables import TARGET
from datamodules.tables.cells import Cells
from datamodules.tables.sheet import from_frame
from study import load_model, load_results
from study.predict.model import Model
from study.predict.rows import encoded, read_rows
from study.store.deployed import DEPLOYED, read_deployed_card


def score_study(folder: Path, rows: pd.DataFrame, compare_methods: bool) -> dict[str, Any]:
    """Score the deployed model and its first member, and if asked every method's ensemble."""
    (deployed,) = (folder / DEPLOYED).iterdir()
    card, model = read_deployed_card(deployed), load_model(deployed)
    assert card
    first_member = load_model(folder, seed=next(iter(card.members)))
    scores = {
        "method": card.method,
        "members": len(card.members),
        "quoted_nll": card.score,
        "nll": nll(model, rows),
        "coverage": coverage(predictions(model, rows), rows),
        "one_member_nll": nll(first_member, rows),
        "one_member_coverage": coverage(predictions(first_member, rows), rows),
        "answers": answers(folder),
    }
    if compare_methods:
        methods = load_results(folder).dropna(subset="kept_model").method.unique()
        scores["pools_nll"] = {name: nll(load_model(folder, method=name), rows) for name in methods}
    return scores


def score_release(folder: Path, written: pd.DataFrame, rows: pd.DataFrame) -> dict[str, Any]:
    """Score the predictions that the release's command `predict` has `written`.

    They include no density. So the NLL comes from the same saved model, which must reproduce them.
    """
    model = load_model(folder)
    numbers = written.select_dtypes("float").columns
    found = predictions(model, rows)[numbers].to_numpy()
    tolerance = 1e-3 * written[numbers].std().to_numpy() + 1e-6
    if not np.allclose(found, written[numbers].to_numpy(), rtol=1e-3, atol=tolerance):
        raise RuntimeError(f"The model in {folder} is not the one that the release predicted with.")
    return {
        "nll": nll(model, rows),
        "coverage": coverage(written, rows),
        "answers": answers(folder),
    }


def predictions(model: Model, rows: pd.DataFrame) -> pd.DataFrame:
    """Predict as a user does, without the notes on unusual rows."""
    with warnings.catch_warnings(action="ignore"):
        table: pd.DataFrame = model.predict(rows.drop(columns=TARGET))
    return table


def nll(model: Model, rows: pd.DataFrame) -> float:
    """Return the mean negative log-likelihood of the rows' targets, in nats."""
    pool, classes = model.pool, model.pool.card.info.classes
    if classes:
        targets = torch.tensor([classes.index(str(label)) for label in rows[TARGET]])
    else:
        targets = torch.tensor(rows[TARGET].to_numpy(np.float64))
    batches = list(encoded(pool, read_rows(pool, Cells(from_frame(rows, "the held-back rows")))))
    by_batch = targets.to(pool.members[0].device).split([len(batch[0]) for batch in batches])
    pairs = zip(pool.predictions(batches), by_batch, strict=True)
    return torch.cat([prediction.nll(y) for prediction, y in pairs]).double().mean().item()


def coverage(predicted: pd.DataFrame, rows: pd.DataFrame) -> float | None:
    """Return the share of targets inside their 95% intervals, or None for classes."""
    if "lower_95" not in predicted:
        return None
    targets, lower, upper = rows[TARGET].to_numpy(), predicted.lower_95, predicted.upper_95
    return float(((lower <= targets) & (targets <= upper)).mean())


def answers(folder: Path) -> dict[str, str]:
    """Return the three answers as the run itself wrote them, since releases judge differently."""
    (row,) = pd.read_csv(folder / "verdicts.csv").fillna("undecided").to_dict("records")
    return {question: row[question] for question in QUESTIONS}
