"""Decodes the bytes of a text file."""

from charset_normalizer import from_bytes

from datamodules.core.errors import InputError

WINDOWS = "cp1252"
UNICODE = ["utf_8", "utf_16"]


def decode(
    content: bytes, origin: object, encoding: str | None = None, code_page: str = WINDOWS
) -> tuple[str, str]:
    """Return a file's text, and the name of its encoding.

    Args:
        content: The file's bytes.
        origin: The file's name, for error messages.
        encoding: The encoding that the user has named. Without it, UTF-8 and UTF-16 are tried.
        code_page: The encoding to fall back on if the bytes are not Unicode.
    """
    # Left to choose among all, the library misreads small files.
    allowed = [encoding.removesuffix("-sig")] if encoding else [*UNICODE, code_page]
    readings = from_bytes(content, cp_isolation=allowed, threshold=float("inf"))
    if not readings:
        usual = f"UTF-8, UTF-16 or {'Windows-1252' if code_page == WINDOWS else code_page}"
        raise InputError(
            f"{origin} is not text in {encoding or usual}. Save it as UTF-8, or name a table's "
            "encoding, such as encoding=cp1251."
        )
    # The code page comes last, since it can decode nearly any bytes.
    found = min(readings, key=lambda reading: reading.encoding == code_page)
    return str(found), found.encoding
