"""The code and the libraries that produced a result."""

import hashlib
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_PACKAGES = ("concrete-dropout-study", "torch", "lightning", "optuna", "mlflow", "numpy")


@cache
def versions() -> dict[str, str]:
    """Return the versions of Python, the main libraries and this code, with any git commit."""
    found = {"python": platform.python_version(), "code": _source_digest()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    if (_ROOT / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "-C", str(_ROOT), "describe", "--always", "--dirty"]
            described = subprocess.run(command, capture_output=True, text=True, check=True)
            found["commit"] = described.stdout.strip()
    return found


def result_versions() -> dict[str, str]:
    """Return the versions that a worker must share with the driver.

    Python's patch level and a build's suffix, such as +cpu, may differ.
    """
    found = {
        name: versions().get(name, "") for name in ("code", "torch", "lightning", "optuna", "numpy")
    }
    found["python"] = versions()["python"].rpartition(".")[0]
    return {name: version.partition("+")[0] for name, version in found.items()}


def _source_digest() -> str:
    """Return a digest of the source, which identifies it even without git, as in a wheel."""
    digest = hashlib.sha256()
    for package in ("datamodules", "study"):
        for path in sorted((_ROOT / package).rglob("*")):
            if path.suffix in (".py", ".c", ".h"):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:12]
