"""Joins labels that are one name in several spellings, such as Yes, yes and YES."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import pandas as pd

_SHORT_WORDS = {"no", "ok", "on", "up", "ja", "si", "y", "n"}
_LONGEST_CODE = 4


def spelling_key(label: str) -> str:
    """The same for labels that differ only in letter case, or in the spaces between words."""
    if any(character.isdigit() for character in label):  # "1 23" is not "12 3".
        return label.casefold()
    return label.casefold().replace(" ", "")


def several_spellings(labels: Iterable[str]) -> list[list[str]]:
    """Of these distinct labels, the groups that share a key, each in the labels' own order."""
    by_key: defaultdict[str, list[str]] = defaultdict(list)
    for label in labels:
        by_key[spelling_key(label)].append(label)
    return [spellings for spellings in by_key.values() if len(spellings) > 1]


def case_may_matter(spellings: Sequence[str]) -> bool:
    """Whether these may be different things, as the letters a and A or genotypes Aa and AA are."""
    key = spelling_key(spellings[0])
    if key in _SHORT_WORDS:
        return False
    letters = sum(character.isalpha() for character in key)
    is_word = all(label in (label.lower(), label.upper(), label.title()) for label in spellings)
    return letters <= 2 or (letters <= _LONGEST_CODE and not is_word)


def respelled(labels: "pd.Series[str]", known: Sequence[str]) -> "pd.Series[str]":
    """Each label in the first of the known spellings that shares its key, if there is one."""
    by_key = {spelling_key(label): label for label in reversed(known)}
    codes, distinct = pd.factorize(labels)
    spellings = pd.Series(
        [by_key.get(spelling_key(label), label) for label in distinct], dtype="str"
    )
    return spellings.take(codes).set_axis(labels.index)


def joined(labels: "pd.Series[str]", letter_case: str) -> "tuple[pd.Series[str], list[list[str]]]":
    """The labels, each in its commonest spelling, and the groups of spellings that were joined.

    With `letter_case` at auto, nothing is joined in a column where the case may carry a meaning.
    """
    if letter_case == "keep":
        return labels, []
    groups = several_spellings(labels.value_counts().index.tolist())
    if not groups or (letter_case == "auto" and any(map(case_may_matter, groups))):
        return labels, []
    return respelled(labels, [spellings[0] for spellings in groups]), groups
