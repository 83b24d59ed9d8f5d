"""From bytes to text."""

from charset_normalizer import from_bytes

from datamodules.core.errors import InputError

WINDOWS = "cp1252"
_USUAL = ["utf_8", "utf_16", WINDOWS]  # Left to choose among all, the library misreads small files.


def decode(content: bytes, origin: object, encoding: str | None = None) -> tuple[str, str]:
    """The text, and the name of its encoding."""
    allowed = [encoding.removesuffix("-sig")] if encoding else _USUAL
    readings = from_bytes(content, cp_isolation=allowed, threshold=float("inf"))
    if not readings:
        raise InputError(
            f"{origin} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Save it as "
            "UTF-8, or name a table's encoding, such as encoding=cp1251."
        )
    found = min(readings, key=lambda reading: reading.encoding == WINDOWS)  # It fits most bytes.
    return str(found), found.encoding
