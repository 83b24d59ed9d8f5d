"""Finds the examples that two loaders of a user's datamodule share, and gives each to one."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from datamodules.core.errors import InputError
from datamodules.core.groups import first_rows, grouped_rows, join
from datamodules.core.splits import TEST, TRAIN, VALIDATION, Indices
from datamodules.core.user_code import reporting_user_errors
from datamodules.loaders.copies import group_by_content, group_by_origin
from datamodules.loaders.examples import Examples

_LEAST_SHARE_LEFT = 0.25
"""The loaders are refused if less than this share of the training examples can be used."""
_LEAST_SHARE_REPEATED = 0.25
"""Examples have little variety if more than this share repeat within the training loader too."""


class Overlap(NamedTuple):
    """The examples of the three loaders that the study uses, so that no two parts share any."""

    parts: Indices
    """Each example's part, which is that of its loader."""
    kept: NDArray[np.bool_]
    """A mask of the examples that are used."""
    notes: tuple[str, ...]


def find_overlap(examples: Examples, by_content: bool) -> Overlap:
    """Divide what the validation and test loaders share, and train on nothing that either has."""
    parts, notes = examples.parts, []
    with reporting_user_errors(str(examples.code)):
        groups = group_by_origin(examples)
        if by_content:
            groups = join(groups, group_by_content(examples))

    kept = np.ones(len(parts), bool)
    if _has_little_variety(groups, parts):
        # Each group goes to the part of one of its examples, so the parts keep their proportions.
        shuffled = np.random.default_rng(0).permutation(len(parts))
        kept = parts == parts[shuffled[first_rows(groups[shuffled])]][groups]
        notes.append(
            "Most of its examples repeat, within its loaders and across them. The copies of each "
            f"are used in one part only, which leaves out {np.count_nonzero(~kept):,} "
            "(group_copies=false changes that)."
        )
    for part, other, names in (
        (VALIDATION, TEST, "validation and test"),
        (TRAIN, VALIDATION, "training and validation"),
    ):
        shared = np.intersect1d(groups[kept & (parts == part)], groups[kept & (parts == other)])
        # A training set keeps its size best by giving up the few examples that also validate.
        if part == TRAIN and not np.isin(groups[parts == TRAIN], shared).all():
            continue
        if len(shared) > 0:
            kept &= _divided(groups, parts, shared, part, other)
            notes.append(
                f"Its {names} loaders share {len(shared):,} examples, which are divided between "
                "the two."
            )

    is_held_out = np.isin(groups, groups[kept & (parts != TRAIN)])
    if removed := np.count_nonzero(kept & (parts == TRAIN) & is_held_out):
        kept &= ~((parts == TRAIN) & is_held_out)
        notes.append(f"{removed:,} training examples also validate or test, and do not train.")

    left = np.bincount(parts[kept], minlength=3)
    if left.min() == 0 or left[TRAIN] < _LEAST_SHARE_LEFT * len(examples.train):
        raise InputError(
            f"The loaders of {examples.code} share so many examples that too few are left once "
            "each is used in one part only. Give the training, validation and test loaders "
            "different examples. If the same inputs occur by nature, set group_copies=false."
        )
    return Overlap(parts, kept, tuple(notes))


def _has_little_variety(groups: Indices, parts: Indices) -> bool:
    """Return whether most training examples are in a later part, and many repeat in training."""
    training = groups[parts == TRAIN]
    is_shared = np.isin(training, groups[parts != TRAIN])
    repeats = grouped_rows(training).mean() > _LEAST_SHARE_REPEATED
    return bool(repeats and is_shared.mean() > 1 - _LEAST_SHARE_LEFT)


def _divided(
    groups: Indices, parts: Indices, shared: Indices, part: int, later_part: int
) -> NDArray[np.bool_]:
    """Mark the examples that stay when each shared group is given to one of two parts."""
    later_share = 0.2 if part == TRAIN else 0.5  # A fifth validate, as usual, or half test.
    shuffled = np.random.default_rng(0).permutation(shared)
    later, earlier = np.split(shuffled, [math.ceil(later_share * len(shared))])
    leaves_part = (parts == part) & np.isin(groups, later)
    leaves_later_part = (parts == later_part) & np.isin(groups, earlier)
    stays: NDArray[np.bool_] = ~(leaves_part | leaves_later_part)
    return stays
