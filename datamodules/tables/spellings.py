"""Joins labels that are one name in several spellings, such as Yes, yes and YES."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import pandas as pd

_SHORT_WORDS = {"no", "ok", "on", "up", "ja", "si", "y", "n"}
"""Labels that are known to be words, although they are as short as codes."""
_LONGEST_SYMBOL, _LONGEST_CODE = 2, 4
"""Case may matter in any label of up to 2 letters, and in one of up to 4 that has mixed case."""


def spelling_key(label: str) -> str:
    """Return a key that is equal for labels that differ only in letter case or in spaces."""
    if any(character.isdigit() for character in label):  # "1 23" is not "12 3".
        return label.casefold()
    return label.casefold().replace(" ", "")


def several_spellings(labels: Iterable[str]) -> list[list[str]]:
    """Return the groups of distinct labels that share a key, each in the labels' own order."""
    by_key: defaultdict[str, list[str]] = defaultdict(list)
    for label in labels:
        by_key[spelling_key(label)].append(label)
    return [spellings for spellings in by_key.values() if len(spellings) > 1]


def case_may_matter(spellings: Sequence[str]) -> bool:
    """Return whether these spellings may be different things, as the genotypes Aa and AA are."""
    key = spelling_key(spellings[0])
    if key in _SHORT_WORDS:
        return False
    letters = sum(character.isalpha() for character in key)
    is_word = all(label in (label.lower(), label.upper(), label.title()) for label in spellings)
    return letters <= _LONGEST_SYMBOL or (letters <= _LONGEST_CODE and not is_word)


def respelled(labels: "pd.Series[str]", known: Sequence[str]) -> "pd.Series[str]":
    """Return each label in the first of the known spellings that shares its key, if any does."""
    by_key = {spelling_key(label): label for label in reversed(known)}
    codes, distinct = pd.factorize(labels)
    spellings = pd.Series(
        [by_key.get(spelling_key(label), label) for label in distinct], dtype="str"
    )
    return spellings.take(codes).set_axis(labels.index)


def joined(labels: "pd.Series[str]", letter_case: str) -> "tuple[pd.Series[str], list[list[str]]]":
    """Return the labels in their commonest spellings, and the groups of spellings that were joined.

    With `letter_case` at auto, nothing is joined in a column where the case may carry a meaning.
    """
    if letter_case == "keep":
        return labels, []
    groups = several_spellings(labels.value_counts().index.tolist())
    if not groups or (letter_case == "auto" and any(map(case_may_matter, groups))):
        return labels, []
    return respelled(labels, [spellings[0] for spellings in groups]), groups
