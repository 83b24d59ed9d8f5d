"""Turns evaluations' stored predictions into DataFrames, and into the folder's Parquet files."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import pandas as pd
import pyarrow
import pyarrow.parquet
from safetensors import SafetensorError, safe_open

from datamodules.core.errors import InputError
from study.core.atomic import write_atomically
from study.core.keys import digest, file_stem
from study.core.records import INFERENCES, Inference
from study.core.rows import named_columns
from study.store.runs import Cell, Manifest, Run

_COLUMNS = (
    "target",
    "prediction",
    "accuracy",
    "nll",
    "aleatoric",
    "epistemic",
    "lower_95",
    "upper_95",
)
_STAMP = b"study.stamp"
"""The key in a Parquet file's metadata under which it says which runs it was written from."""


def rows_of(run: Run, manifest: Manifest, inference: Inference) -> pd.DataFrame:
    """Return one run's predictions of its test rows, under one kind of inference."""
    assert run.rows
    try:
        with safe_open(run.rows, "numpy") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            files = json.loads(file.metadata()["files"])
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"{run.rows} is damaged: {error}. Delete it, and run the study again."
        ) from None
    prefix = f"{inference}/" if f"{inference}/nll" in tensors else "mean/"
    names = (*_COLUMNS, "set_95", "probabilities")
    arrays = {name: tensors[prefix + name] for name in names if prefix + name in tensors}
    key = {**run.cell._asdict(), "inference": inference, "row": tensors["row"]}
    columns = named_columns(arrays, manifest.datasets[run.arm.dataset].classes)
    return pd.DataFrame(key | ({"file": files} if files else {}) | columns)


def stored_row_numbers(path: Path) -> list[int] | None:
    """Return the numbers of the rows in an evaluation's file, or None if that is damaged."""
    with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
        return list(file.get_tensor("row").tolist())
    return None


def predictions(runs: Sequence[Run], manifest: Manifest) -> pd.DataFrame:
    """Return the predictions of all runs that have stored any, under both kinds of inference."""
    parts = [rows_of(run, manifest, kind) for run in runs if run.rows for kind in INFERENCES]
    empty = pd.DataFrame(columns=[*Cell._fields, "inference", "row", *_COLUMNS])
    return pd.concat(parts, ignore_index=True) if parts else empty


def write_predictions(runs: Sequence[Run], manifest: Manifest, folder: Path) -> None:
    """Write a folder for each dataset, with a file for each arm. One that is up to date stays."""
    stale = {path: stamp for path in folder.glob("*/*.parquet") if (stamp := _stamp(path))}
    for arm, group in groupby((run for run in runs if run.rows), lambda run: run.arm):
        seeds = list(group)
        name = file_stem(f"{arm.model}-{arm.method}-{arm.condition}")
        path = folder / file_stem(arm.dataset) / f"{name}.parquet"
        stamp = digest([run.stamp for run in seeds]).encode()
        if stale.pop(path, None) != stamp:
            table = pyarrow.Table.from_pandas(predictions(seeds, manifest))
            table = table.replace_schema_metadata({**table.schema.metadata, _STAMP: stamp})
            pyarrow.parquet.write_table(table, content := pyarrow.BufferOutputStream())
            write_atomically(path, content.getvalue().to_pybytes())
    for path in stale:
        path.unlink()


def _stamp(path: Path) -> bytes | None:
    """Return a Parquet file's stamp, or None if it is damaged or is the user's own."""
    with suppress(OSError, pyarrow.ArrowException):
        return (pyarrow.parquet.read_schema(path).metadata or {}).get(_STAMP)
    return None
