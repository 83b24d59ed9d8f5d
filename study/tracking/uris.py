"""The URIs of a study folder's stores. This module imports neither MLflow nor Optuna."""

from pathlib import Path
from urllib.parse import quote

MLFLOW_DATABASE = "mlflow.db"


def store_uri(database: Path) -> str:
    """Return a SQLite file's URI. The path is quoted, since it may hold `?` or `%`."""
    return "sqlite:///" + quote(database.resolve().as_posix(), safe="/:")


def artifact_root(folder: Path) -> str:
    """Return the URI under which MLflow keeps this folder's artifacts."""
    return (folder.resolve() / "mlartifacts").as_uri()
