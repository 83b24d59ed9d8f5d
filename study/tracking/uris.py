"""Where a study folder's stores are, as MLflow and Optuna take it. Importing it loads neither."""

from pathlib import Path
from urllib.parse import quote


def store_uri(database: Path) -> str:
    """Quoted, since `?` and `%` in a path would be read as part of the URI."""
    return "sqlite:///" + quote(database.resolve().as_posix(), safe="/:")


def artifact_root(folder: Path) -> str:
    return (folder.resolve() / "mlartifacts").as_uri()
