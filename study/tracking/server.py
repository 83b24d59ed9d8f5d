"""A team's MLflow server or database, whose URI may hold credentials."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import quote, unquote

from datamodules.core.errors import InputError
from study.tracking.uris import artifact_root

if TYPE_CHECKING:
    from mlflow import MlflowClient

_URI = re.compile(
    r"(?P<scheme>[a-z][\w+.-]*)://((?P<login>[^?#]*)@)?(?P<place>[^?#]*)(?P<query>.*)"
)
_SCHEME = re.compile(r"[a-z][\w+.-]+:/")  # Two letters or more, unlike a Windows drive.
_DATABASE_SERVERS = ("postgresql", "mysql", "mssql")
_CLIENT_SETTINGS = {
    # MLflow's own retries take minutes, and may create a run twice. The mirror retries instead.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


@dataclass(frozen=True)
class Server:
    """The location of a team's MLflow store, with the secrets that must never be shown."""

    uri: str = field(repr=False)
    address: str
    """The URI without its login and query: the only form that is ever shown."""
    secrets: tuple[str, ...] = field(repr=False)
    artifacts: str | None = field(default=None, repr=False)
    """Where the user wants a new experiment's artifacts, as a URI."""

    @classmethod
    def chosen(cls, uri: str | None, artifacts: str | Path | None = None) -> Self | None:
        """Return the server at this URI or MLFLOW_TRACKING_URI, or None for the folder's store."""
        uri = (uri or os.environ.get("MLFLOW_TRACKING_URI") or "").strip()
        if not uri:
            if artifacts:
                raise InputError(
                    "--artifact-root needs --tracking-uri. A study folder's own MLflow store "
                    "keeps its artifacts in the folder."
                )
            return None
        parts = _URI.fullmatch(f"{uri}://" if uri == "databricks" else uri)
        if not parts or parts["scheme"] == "file":
            raise InputError(
                "The tracking URI (--tracking-uri or MLFLOW_TRACKING_URI) should name a server or "
                "a database, such as https://mlflow.example.org."
            )
        login, query = parts["login"] or "", parts["query"]
        # An unquoted mark in a password would make its start look like a port.
        cut_short = re.match(r"[^/\[]*:(?!\d+(/|$))", parts["place"]) and "@" in query
        if (cut_short or "/" in login) and not parts["scheme"].startswith("sqlite"):
            raise InputError("Percent-encode any /, ? or # in the tracking URI's login.")
        found = {login, login.partition(":")[2], query, *re.findall(r"=([^&]{6,})", query)}
        forms = {form(secret) for secret in found - {""} for form in (str, unquote, quote)}
        secrets = tuple(sorted(forms, key=len, reverse=True))
        address = f"{parts['scheme']}://{parts['place']}".rstrip("/")
        if artifacts and not _SCHEME.match(str(artifacts)):
            artifacts = Path(artifacts).expanduser().resolve().as_uri()
        return cls(uri, address, secrets, str(artifacts) if artifacts else None)

    def artifact_location(self, study_folder: Path) -> str | None:
        """Return where a new experiment keeps its artifacts, or None to let the server choose.

        A database has no server to choose, and MLflow would take the working directory.
        """
        if self.artifacts:
            return self.artifacts
        scheme = re.split("[+:]", self.uri)[0]
        if scheme == "sqlite":
            from sqlalchemy import make_url

            return artifact_root(Path(make_url(self.uri).database or "").parent)
        return artifact_root(study_folder) if scheme in _DATABASE_SERVERS else None

    def redacted(self, text: str) -> str:
        """Return the text with each secret replaced by asterisks."""
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text

    @contextmanager
    def client(self) -> Iterator["MlflowClient"]:
        """Yield a client that neither retries nor logs the URI."""
        for name, value in _CLIENT_SETTINGS.items():
            os.environ.setdefault(name, value)
        from mlflow import MlflowClient

        for name in ("mlflow", "alembic", "urllib3"):  # Their messages quote the URI.
            logging.getLogger(name).setLevel(logging.CRITICAL)
        yield MlflowClient(self.uri)
