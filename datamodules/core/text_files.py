"""From bytes to text."""

from charset_normalizer import from_bytes

from datamodules.core.errors import InputError

WINDOWS = "cp1252"
UNICODE = ["utf_8", "utf_16"]


def decode(
    content: bytes, origin: object, encoding: str | None = None, code_page: str = WINDOWS
) -> tuple[str, str]:
    """The text, and the name of its encoding: the given one, or else Unicode or the code page."""
    # Left to choose among all, the library misreads small files.
    allowed = [encoding.removesuffix("-sig")] if encoding else [*UNICODE, code_page]
    readings = from_bytes(content, cp_isolation=allowed, threshold=float("inf"))
    if not readings:
        usual = f"UTF-8, UTF-16 or {'Windows-1252' if code_page == WINDOWS else code_page}"
        raise InputError(
            f"{origin} is not text in {encoding or usual}. Save it as UTF-8, or name a table's "
            "encoding, such as encoding=cp1251."
        )
    found = min(readings, key=lambda reading: reading.encoding == code_page)  # It fits most bytes.
    return str(found), found.encoding
