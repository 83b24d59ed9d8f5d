"""Locates the data and cache directories, and downloads the files that are missing there."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from platformdirs import user_cache_path

from datamodules.core.errors import InputError


def data_directory(chosen: str | Path | None = None) -> Path:
    """Return the chosen directory, or else `STUDY_DATA_DIR`, or else the cache directory."""
    chosen = chosen or os.environ.get("STUDY_DATA_DIR")
    return Path(chosen).expanduser() if chosen else cache_directory()


def cache_directory() -> Path:
    """Return the directory for files that can be made again: `STUDY_CACHE_DIR`, if that is set.

    It is separate from the data directory, which may be read-only.
    """
    chosen = os.environ.get("STUDY_CACHE_DIR")
    return Path(chosen).expanduser() if chosen else user_cache_path("concrete-dropout-study")


def fetch(target: Path, urls: Sequence[str], checksum: str | None) -> Path:
    """Download `target` from the first address that works, unless it is there already.

    `checksum` is `algorithm:digest`, or None where the caller checks the content itself.
    """
    if target.exists():
        return target

    import pooch
    from requests import RequestException

    pooch.get_logger().setLevel(logging.WARNING)
    failures = []
    for url in urls:
        try:
            # pooch renames the download into place only once its checksum is right.
            pooch.retrieve(url, checksum, target.name, target.parent, progressbar=True)
            umask = os.umask(0o077)  # The only way to read the umask is to set it.
            os.umask(umask)
            target.chmod(0o666 & ~umask)  # It began as a temporary file, which is private.
        except RequestException as error:
            status = getattr(error.response, "status_code", None)
            cause = f"HTTP {status}" if status else "no connection"
            failures.append(f"{url} ({cause})")
        except ValueError:
            failures.append(f"{url} (corrupt download: its checksum is not {checksum})")
        except OSError as error:
            raise InputError(
                f"Cannot write {target}: {error.strerror}. Choose another --data-dir, "
                f"or save {url} there."
            ) from error
        else:
            return target
    raise InputError(
        f"Could not download {' or '.join(failures)}. "
        f"Try again, or get the file another way and save it as {target}."
    )
