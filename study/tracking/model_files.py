"""The files that make a saved model's folder an MLflow model, which MLflow itself writes.

They follow from the model's card. So they are added afterwards, and workers need no MLflow.
"""

import base64
import io
import json
import logging
import warnings
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType
from numpy.typing import NDArray
from PIL import Image
from safetensors.numpy import load_file

from datamodules.core.columns import Column
from study.core.atomic import write_atomically
from study.core.model_card import PREPROCESSING, ModelCard
from study.store.cards import read_card
from study.store.deployed import member_folders

_PACKAGE, _LOADER, _MLMODEL = "concrete-dropout-study", "study.predict.pyfunc", "MLmodel"
# MLflow also copies any uv project that it finds in the working directory, which is not wanted.
# MLmodel comes last, since it marks the files as complete.
_FILES = (
    "requirements.txt",
    "python_env.yaml",
    "conda.yaml",
    "input_example.json",
    "serving_input_example.json",
    _MLMODEL,
)
_MOST_EXAMPLE_VALUES = 10_000

Example = pd.DataFrame | NDArray[np.generic] | None

_files_by_kind: dict[tuple[object, ...], dict[str, bytes]] = {}
"""Models with the same data and signature share their files, which MLflow is slow to write."""


def add_mlflow_files(folder: Path) -> None:
    """Make a saved or deployed model loadable by MLflow, unless it already is."""
    if _has_files(folder):
        return
    first_member = member_folders(folder)[0]  # All members read and give the same columns.
    card = read_card(first_member)
    if card is None:  # Loading the model names the damage.
        return
    inputs, example = _inputs(card, load_file(first_member / PREPROCESSING))
    signature = ModelSignature(inputs, _outputs(card))
    requirements = _requirements(pretrained=bool(card.code.pretrained or card.code.backbone))
    kind = card.info.digest, json.dumps(signature.to_dict()), requirements
    if kind not in _files_by_kind:
        _files_by_kind[kind] = _written_by_mlflow(signature, example, requirements)
    for name, content in _files_by_kind[kind].items():
        write_atomically(folder / name, content, sync=False)


def _has_files(folder: Path) -> bool:
    """Return whether the files exist, and no power cut has left one of them empty."""
    paths = [folder / name for name in _FILES]
    return paths[-1].exists() and all(path.stat().st_size for path in paths if path.exists())


def _written_by_mlflow(
    signature: ModelSignature, example: Example, requirements: Sequence[str]
) -> dict[str, bytes]:
    """Return the files by name. They hold no id and no size, since many models share them."""
    logging.getLogger("mlflow.pyfunc").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="mlflow.models")
    with TemporaryDirectory() as empty:  # MLflow writes into no other kind of folder.
        described = Model(model_uuid=None)
        mlflow.pyfunc.save_model(
            empty,
            loader_module=_LOADER,
            mlflow_model=described,
            signature=signature,
            input_example=example,
            pip_requirements=list(requirements),
        )
        described.model_size_bytes = None
        described.save(Path(empty, _MLMODEL))
        paths = [Path(empty, name) for name in _FILES]
        return {path.name: path.read_bytes() for path in paths if path.exists()}


def _inputs(card: ModelCard, fitted: Mapping[str, NDArray[np.generic]]) -> tuple[Schema, Example]:
    """Return the inputs' schema, and an example that is no row of the user's data."""
    if card.columns:
        names = [column.name for column in card.columns]
        means = np.broadcast_to(np.ravel(fitted.get("features.mean", 0.0)), len(names))
        row = [
            _typical(column, float(mean)) for column, mean in zip(card.columns, means, strict=True)
        ]
        columns = [ColSpec("double" if _is_plain(c) else "string", c.name) for c in card.columns]
        return Schema(list(columns)), pd.DataFrame([row], columns=names)
    if card.size:  # MLflow decodes the type `binary` in only some of its formats.
        return Schema([ColSpec("string", "image")]), pd.DataFrame({"image": [_grey_png()]})
    zeros = np.zeros((1, *card.input.shape), "int64" if card.input.integer else "float32")
    schema = Schema([TensorSpec(zeros.dtype, (-1, *card.input.shape))])
    return schema, zeros if zeros.size <= _MOST_EXAMPLE_VALUES else None


def _grey_png() -> str:
    """Return a small image file in base64, as a client sends one."""
    Image.new("RGB", (16, 16), "grey").save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _is_plain(column: Column) -> bool:
    """Return whether a column holds plain numbers. Others arrive as text, as in the file."""
    has_notation = column.form in ("comma", "time") or column.unit or any(column.missing)
    return column.kind == "number" and not has_notation


def _typical(column: Column, mean: float) -> str | float:
    """Return a plausible cell for this column, given the mean of its encoded values."""
    value = column.log_centre + column.log_unit * np.sinh(mean) if column.log_unit else mean
    if column.kind == "date":
        return (date(1970, 1, 1) + timedelta(round(value))).isoformat()
    if column.kind == "number":
        return float(f"{value:.4g}") if _is_plain(column) else str(round(value))
    return column.levels[0] if column.levels else "Some text."


def _outputs(card: ModelCard) -> Schema:
    """Return the columns that the model's `predict` returns."""
    if card.info.task == "segmentation":
        return Schema([ColSpec(AnyType(), name) for name in ("mask", "aleatoric", "epistemic")])
    if classes := card.info.classes:
        columns = [ColSpec("string", "prediction")]
        columns += [ColSpec("double", f"probability_{name}") for name in classes]
        if card.step == "conformal":
            columns.append(ColSpec("string", "set_95"))
    else:
        columns = [ColSpec("double", name) for name in ("prediction", "lower_95", "upper_95")]
    columns += [ColSpec("double", "aleatoric"), ColSpec("double", "epistemic")]
    if any(column.kind != "text" for column in card.columns):
        columns.append(ColSpec("boolean", "out_of_range"))
    if card.fingerprint:
        columns.append(ColSpec("boolean", "test_row", required=False))
    return Schema(list(columns))


@cache
def _requirements(pretrained: bool) -> tuple[str, ...]:
    """Return a model's requirements. This package is named by its source, as by `pip freeze`."""
    own = f"{_PACKAGE}[pretrained]" if pretrained else _PACKAGE
    try:
        origin = json.loads(distribution(_PACKAGE).read_text("direct_url.json") or "{}")
    except PackageNotFoundError:
        origin = {}
    if git := origin.get("vcs_info"):
        own += f" @ {git['vcs']}+{origin['url']}@{git['commit_id']}"
    elif origin:
        own += f" @ {origin['url']}"
    else:  # Or pip would take whatever has this name on the index.
        own += f" @ {Path(__file__).parents[2].as_uri()}"
    libraries = ["mlflow", "torch", "lightning", "numpy", "pandas"]
    if pretrained:
        libraries.append("transformers")
    return own, *map(_pinned, libraries)


def _pinned(library: str) -> str:
    try:
        return f"{library}=={version(library).partition('+')[0]}"
    except PackageNotFoundError:
        return library
