"""The command `ui`, which serves a study's MLflow runs.

MLflow's server is slow to start. So it is started first, and the heavy imports come after it.
"""

import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

from datamodules.core.errors import InputError
from study.config.file_names import MANIFEST
from study.tracking.relocation import relocate_artifacts
from study.tracking.ui import UiServer
from study.tracking.uris import MLFLOW_DATABASE


def latest_folder(parent: Path) -> Path:
    """Return the study folder in `parent` whose plan was written last."""
    manifests = list(parent.glob(f"*/{MANIFEST}"))
    if not manifests:
        raise InputError(f"There is no study in {parent}/. Name a study folder, or run a study.")
    return max(manifests, key=lambda path: path.stat().st_mtime).parent


def serve_ui(folder: Path, port: int | None) -> None:
    """Print the link to a study's runs, and serve them until the program is stopped."""
    with ExitStack() as servers:
        server = None
        if _has_store(folder):
            server = servers.enter_context(closing(UiServer(folder, port)))

        from study.commands import running
        from study.console import output
        from study.store.folder import StudyFolder

        study = StudyFolder.existing(folder)
        name = study.manifest.experiment
        if server and not server.wait_for_start():
            server = None
        # Refreshing a large study takes a while. If MLflow has its summary, the link comes first.
        was_ready = server is not None and server.has_overview(name)
        if not was_ready:
            running.refresh_mlflow(study)
        if server is None:
            server = servers.enter_context(closing(UiServer(folder, port)))
            if not server.wait_for_start():
                raise InputError(f"The MLflow UI did not start:\n{server.output()}")

        link = server.link(name, overview=not study.is_in_use)
        output.say(f"The runs of {study.manifest.name}: {link}", wrap=False)
        output.say("Press Ctrl-C to stop.")
        if was_ready:
            running.refresh_mlflow(study)
        server.process.wait()


def _has_store(folder: Path) -> bool:
    """Return whether this is a study folder whose MLflow database can be served as it is."""
    if not ((folder / MLFLOW_DATABASE).is_file() and (folder / MANIFEST).is_file()):
        return False
    try:
        relocate_artifacts(folder)
    except sqlite3.DatabaseError:
        return False
    return True
