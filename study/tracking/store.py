"""The MLflow store inside a study folder: a SQLite file, which is created or rebuilt as needed."""

import logging
import shutil
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import DatabaseError, OperationalError

from datamodules.core.downloads import cache_directory
from study.core.atomic import write_atomically
from study.tracking.relocation import relocate_artifacts
from study.tracking.sqlite import quick_connections
from study.tracking.uris import MLFLOW_DATABASE, store_uri


@contextmanager
def local_client(folder: Path) -> Iterator[MlflowClient]:
    """Give a client for the folder's store, and close the file afterwards."""
    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.ERROR)
    database = folder / MLFLOW_DATABASE
    if not database.exists():
        _create(database)
    if not _is_readable(database):
        # It is kept, as it may hold a user's notes.
        names = (folder / f"mlflow-unreadable-{number}.db" for number in count(1))
        database.rename(next(name for name in names if not name.exists()))
        _create(database, use_cache=False)  # It may have been a copy of a damaged template.
    relocate_artifacts(folder)
    with quick_connections(database):
        # The registry is named too, or MLFLOW_REGISTRY_URI would send models to another.
        yield MlflowClient(store_uri(database), registry_uri=store_uri(database))


def _is_readable(database: Path) -> bool:
    """Return whether the store is intact and of this MLflow version. A busy one raises."""
    try:
        with quick_connections(database):
            MlflowClient(store_uri(database)).search_experiments(max_results=1)
    except (MlflowException, DatabaseError, sqlite3.DatabaseError) as error:
        if isinstance(error.__cause__ or error, OperationalError | sqlite3.OperationalError):
            raise
        return False
    return True


def _create(database: Path, use_cache: bool = True) -> None:
    """Create an empty store under another name, since a half-made one can never be opened.

    MLflow builds a store by running its whole history of migrations, so the result is cached.
    """
    for leftover in database.parent.glob(".mlflow-*"):
        leftover.unlink()
    draft = database.with_name(f".mlflow-{uuid.uuid4().hex}.db")
    template = cache_directory() / "mlflow" / f"empty-{mlflow.__version__}.db"
    if use_cache and template.is_file():
        shutil.copyfile(template, draft)
    else:
        with quick_connections(draft):
            MlflowClient(store_uri(draft))
        with suppress(OSError):  # A cache that cannot be written only costs time.
            own_copy = template.with_name(draft.name)  # Another study may be writing it too.
            write_atomically(own_copy, draft.read_bytes())
            own_copy.replace(template)
    draft.replace(database)
