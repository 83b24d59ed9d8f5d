"""Points the folder's MLflow store at the folder's artifacts, wherever the folder now is."""

import sqlite3
from contextlib import closing
from pathlib import Path

from study.tracking.uris import MLFLOW_DATABASE, artifact_root

_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def relocate_artifacts(folder: Path) -> None:
    """Update the absolute locations in a store that has been moved or copied.

    This is the only place that knows MLflow's tables. MLflow fixes a location when it creates an
    experiment, a run or a model, and has no call that changes one. Writing them anew instead would
    change their ids, which `runs:/` and `models:/` addresses hold, and lose users' notes.
    """
    root = artifact_root(folder)
    with closing(sqlite3.connect(folder / MLFLOW_DATABASE, timeout=30)) as database, database:
        # MLflow places its default experiment in the working directory of the store's creator.
        query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
        if any("/mlartifacts" not in location for (location,) in database.execute(query)):
            update = "UPDATE experiments SET artifact_location = ? WHERE experiment_id = 0"
            database.execute(update, [f"{root}/0"])
        for table, column in _LOCATIONS:
            query = f"SELECT {column} FROM {table} WHERE {column} LIKE 'file:%/mlartifacts%'"
            roots = {uri.rpartition("/mlartifacts")[0] for (uri,) in database.execute(query)}
            for old in {f"{each}/mlartifacts" for each in roots} - {root}:
                update = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                database.execute(update, [old, root])
