"""The SQLite store inside a study folder."""

import logging
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import sqlalchemy
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from study.tracking.uris import artifact_root, store_uri

DATABASE = "mlflow.db"


@contextmanager
def local_client(folder: Path) -> Iterator[MlflowClient]:
    """A client for the folder's store, which is created, or rebuilt, where that is needed."""
    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.ERROR)
    database, artifacts = folder / DATABASE, artifact_root(folder)
    if not database.exists():
        _create(database, artifacts)
    engine = SqlAlchemyStore._get_or_create_engine(store_uri(database))
    try:
        try:
            SqlAlchemyStore(store_uri(database), artifacts)
        except (MlflowException, sqlalchemy.exc.DatabaseError) as error:
            if isinstance(error, sqlalchemy.exc.OperationalError):  # Busy or full, not damaged.
                raise
            # Damaged, or from another MLflow version. It is kept, as it may hold a user's notes.
            engine.dispose()
            names = (folder / f"mlflow-unreadable-{number}.db" for number in count(1))
            database.rename(next(name for name in names if not name.exists()))
            _create(database, artifacts)
        engine.dispose()
        sqlalchemy.event.listen(engine, "connect", _skip_disk_waits)
        _relocate_artifacts(engine, artifacts)
        yield MlflowClient(store_uri(database))
    finally:
        engine.dispose()  # MLflow caches engines, whose connections would outlive the file.


def _create(database: Path, artifacts: str) -> None:
    """Under another name first, since a store that is killed half-made can never be opened."""
    for leftover in database.parent.glob(".mlflow-*"):
        leftover.unlink()
    partial = database.with_name(f".mlflow-{uuid.uuid4().hex}.db")
    engine = SqlAlchemyStore._get_or_create_engine(store_uri(partial))
    engine.dispose()
    sqlalchemy.event.listen(engine, "connect", _skip_disk_waits)
    SqlAlchemyStore(store_uri(partial), artifacts)
    engine.dispose()
    partial.replace(database)


def _skip_disk_waits(connection: sqlite3.Connection, _record: object) -> None:
    """Still safe against a kill. After a power cut the records can rebuild the store."""
    connection.execute("PRAGMA synchronous = OFF")
    connection.execute("PRAGMA journal_mode = TRUNCATE")


def _relocate_artifacts(engine: sqlalchemy.Engine, root: str) -> None:
    """MLflow stores absolute locations, which go stale when the folder is moved or copied."""
    with engine.begin() as connection:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            query = f"SELECT {column} FROM {table} WHERE {column} LIKE 'file:%/mlartifacts%'"
            stored = connection.scalars(sqlalchemy.text(query))
            roots = {uri.rpartition("/mlartifacts")[0] + "/mlartifacts" for uri in stored}
            for old in roots - {root}:
                update = f"UPDATE {table} SET {column} = replace({column}, :old, :new)"
                connection.execute(sqlalchemy.text(update), {"old": old, "new": root})
