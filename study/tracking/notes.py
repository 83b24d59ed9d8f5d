"""A run's description: Markdown with links to other pages, which users may add their notes to."""

import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Literal
from urllib.parse import quote, unquote

from study.report.formats import as_markdown
from study.tracking.view import OVERVIEW

NOTE = "mlflow.note.content"
"""The tag that the UI shows as a description."""
OUR_LINES = "study.lines"
"""The tag with a checksum of each line that the study wrote. Any other line is a user's."""

Target = Literal["run", "artifacts", "report", "model", "view"]

LONGEST_TAG = 5_000
"""The most characters that some servers accept in a tag."""
_CUT = "\nThe report has the rest."
_LINK = re.compile(r"\(<(\w+):([^>]*)>\)")  # `as_markdown` escapes a user's `<`.
_LINE_OF_A_RELEASE = re.compile(
    r"\|.*\||\*\*.*\*\*|- .*\? \*\*.*|The artifact index\.html has the rest\."
)


def link(text: str, target: Target, name: str) -> str:
    """Return a link whose address is filled in later, since ids are given by the store.

    Args:
        target: A run, its saved model among its artifacts, its report, its logged model, or a view.
        name: The run's label, or the view's name in its entry.
    """
    return f"[{as_markdown(text)}](<{target}:{quote(name, safe='')}>)"


OVERVIEW_LINK = link("the overview", "view", OVERVIEW)
"""The way back to the overview, which the UI's own link to an experiment's runs does not give."""


def with_addresses(pieces: Sequence[str], address: Callable[[str, str], str]) -> list[str]:
    """Fill in the links of a description, given the address of each target and name."""
    return [_LINK.sub(lambda m: f"({address(m[1], unquote(m[2]))})", piece) for piece in pieces]


def note_tags(pieces: Sequence[str], earlier: Mapping[str, str]) -> dict[str, str]:
    """Return the tags for as many pieces of a description as fit, followed by the user's notes.

    Args:
        earlier: The tags of the run as it is now, or of the run that it replaces.
    """
    users = _users_notes(earlier)
    text = ""
    for piece in pieces:
        if len(text) + len(piece) + len(users) > LONGEST_TAG - 2 * len(_CUT):
            text += _CUT
            break
        text += f"{piece}\n"
    checksums = (_checksum(line) for line in text.splitlines() if line.strip())
    return {NOTE: f"{text.strip()}\n\n{users}".strip(), OUR_LINES: " ".join(checksums)}


def _users_notes(tags: Mapping[str, str]) -> str:
    lines, ours = tags.get(NOTE, "").splitlines(), tags.get(OUR_LINES, "").split()
    # Earlier releases wrote the study's description without checksums.
    if OUR_LINES not in tags and tags.get("kind") == "study":
        lines = [line for line in lines if not _LINE_OF_A_RELEASE.fullmatch(line)]
    text = "\n".join(line for line in lines if _checksum(line) not in ours)
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def _checksum(line: str) -> str:
    return f"{zlib.crc32(line.strip().encode()):x}"
