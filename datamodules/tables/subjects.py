"""Finds the columns that name a subject, such as a patient, who has several rows."""

import re
from collections.abc import Mapping, Sequence
from typing import NoReturn

import numpy as np
import pandas as pd

from datamodules.core.columns import Column, Numbers
from datamodules.core.errors import InputError
from datamodules.core.groups import first_rows, grouped_rows, has_groups
from datamodules.core.names import named, words
from datamodules.core.splits import Indices
from datamodules.tables.resemblance import Targets, correlation, pairs_within

_WHO = (
    "(patient|participant|subject|subj|respondent|person|individual|volunteer|donor|user|customer"
    "|client|member|student|employee|speaker|author|writer|driver|player|animal|mouse|rat"
    "|household|family|session|recording|video|specimen|case)"
)
# Not "session no", which more often counts each subject's sessions.
_SURELY_A_SUBJECT = re.compile(
    f"{_WHO} ?(id|uuid)|(?!session){_WHO} ?(no|nr|number)|patient|participant|respondent|id"
)
_PERHAPS_A_SUBJECT = re.compile(f"({_WHO}|group)( ?(code|name|key|num|no|nr|number))?|(full )?name")
_AN_IDENTIFIER = re.compile("(.* )?(id|uuid)|[ps]id|mrn")
_A_KIND_OF_THING = re.compile(
    "(.* )?(product|item|article|category|subcategory|type|kind|model|brand|species|colou?r"
    "|country|state|region|city|town|district|zip|postcode)( name| code)?"
)
_CODE_OF_A_KIND = re.compile("(.* )?(category|type|kind|brand|colou?r|country|state|region) id")
_FEWEST_SUBJECTS = 10
"""A column with fewer values, such as a treatment and its control, is more likely a feature."""
_FEWEST_IF_A_PERSON, _FEWEST_IF_UNNAMED = 3, 20
"""The same bound for a name such as `speaker`, and for a name that does not suggest subjects."""
_LARGEST_SUBJECT = 1 / 3
"""One group with more than this share of the rows leaves no sensible split."""
_LONGEST_NAME = 3
"""Labels that usually have more words than this are phrases, and not names."""
_SIMILAR_TARGETS, _Z_IF_NAMED, _Z_IF_UNNAMED = 0.05, 3, 4
"""The correlation of targets within a subject that matters, and its least standard errors. A column
without a telling name needs more, since there may be many such columns."""
_SAMPLE = 100_000
_FIRST_VALUES = 1_000


def may_name_a_subject(name: str) -> bool:
    """Return whether a column's name alone suggests that its values identify someone."""
    patterns = _SURELY_A_SUBJECT, _PERHAPS_A_SUBJECT, _AN_IDENTIFIER
    return any(pattern.fullmatch(words(name)) for pattern in patterns)


def may_hold_subjects(column: Column, values: Numbers) -> bool:
    """Return whether a column holds codes or names, and not measurements or kinds of things."""
    if column.kind == "date" or (values[:_FIRST_VALUES] % 1 > 0).any():
        return False
    if _CODE_OF_A_KIND.fullmatch(words(column.name)):
        return False
    if words(column.name) == "subject" and 0 < len(column.levels) < _FEWEST_SUBJECTS:
        # The subjects of a school, such as art and history, are words.
        return not all(re.fullmatch(r"\D{2,}", level) for level in column.levels)
    if may_name_a_subject(column.name):
        return True
    lengths = [len(level.split()) for level in column.levels[:_FIRST_VALUES]]
    are_phrases = bool(lengths) and np.median(lengths) > _LONGEST_NAME
    return not (are_phrases or _A_KIND_OF_THING.fullmatch(words(column.name)))


def named_subjects(columns: Mapping[str, Numbers]) -> dict[str, Indices]:
    """Return the groups of each column that by its name identifies subjects who repeat."""
    found = {}
    for name, values in columns.items():
        if _SURELY_A_SUBJECT.fullmatch(words(name)) and _count_distinct(values) >= _FEWEST_SUBJECTS:
            groups = _groups(values)
            if has_groups(groups):
                found[name] = groups
    return found


def refuse_a_huge_group(groups: Indices, names: Sequence[str], origin: str) -> None:
    """Raise an InputError if the subjects that were found would leave no sensible split."""
    share = np.bincount(groups).max() / len(groups)
    if share <= _LARGEST_SUBJECT:
        return
    advice = f"Set group={names[0]}, or another of them, to choose one."
    if len(names) == 1:
        advice = (
            "If its value stands for an unknown subject, empty those cells. Otherwise set "
            f"group={names[0]}, or categorical={names[0]} to keep the column as a feature."
        )
    raise InputError(
        f"By {named(names)}, {share:.0%} of the rows of {origin} are one group. {advice}"
    )


def refuse_possible_subjects(
    columns: Mapping[str, Numbers], targets: Targets, groups: Indices, origin: str
) -> None:
    """Raise an InputError if a column's values may be subjects that give their targets away.

    Only the user knows whether the model is meant for new values of such a column, or for the same
    ones. The `groups` stay together anyway, so only one row of each counts.
    """
    rows = first_rows(groups)
    if len(rows) > _SAMPLE:
        rows = np.random.default_rng(0).choice(rows, _SAMPLE, replace=False)
    for name, values in columns.items():
        count = _count_distinct(values)
        if count < (_FEWEST_IF_A_PERSON if _is_named_for_a_person(name) else _FEWEST_SUBJECTS):
            continue
        levels = _groups(values)
        is_renamed_target = targets.are_classes and count == targets.values.max() + 1
        # A column of names that seldom repeat, such as those of cars, is no list of subjects.
        least_share = 0 if _AN_IDENTIFIER.fullmatch(words(name)) else 0.5
        if is_renamed_target or grouped_rows(levels).mean() <= least_share:
            continue
        pairs = pairs_within(levels, rows)
        if may_name_a_subject(name):
            alike = correlation(targets.scores, pairs)
            if alike.z > _Z_IF_NAMED and alike.value > _SIMILAR_TARGETS:
                _refuse(name, count, "similar targets", origin)
        elif (
            count >= _FEWEST_IF_UNNAMED
            and targets.are_repeated_in(pairs)
            and correlation(targets.scores, pairs).z > _Z_IF_UNNAMED
            and not targets.follow(values, first_rows(levels))
        ):
            _refuse(name, count, "the same target", origin)


def _is_named_for_a_person(name: str) -> bool:
    return bool(re.match("patient|participant|subject|respondent|speaker", words(name)))


def _count_distinct(values: Numbers) -> int:
    return int(pd.Series(values).nunique())


def _groups(values: Numbers) -> Indices:
    """Group equal values. A row whose value is missing is a group of its own."""
    codes = pd.factorize(values)[0].astype(np.int64)
    is_missing = codes < 0
    codes[is_missing] = codes.max() + 1 + np.arange(np.count_nonzero(is_missing))
    return codes


def _refuse(name: str, count: int, what: str, origin: str) -> NoReturn:
    raise InputError(
        f"The column '{name}' of {origin} may identify subjects: it has {count:,} values, and rows "
        f"with the same value have {what}. A random split would then test on subjects that it "
        f"trained on. Set group={name} to test on new ones. If the model is meant for these same "
        f"ones, set categorical={name} to keep the column as a feature, or split=random."
    )
