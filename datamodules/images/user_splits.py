"""Splits a user's images so that copies of an image, and the images of a group, stay together."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datamodules.core.errors import InputError
from datamodules.core.groups import grouped_rows, has_groups, join
from datamodules.core.names import counted
from datamodules.core.sources import ImageSource
from datamodules.core.splits import (
    PART_NAMES,
    PARTS,
    TEST,
    TRAIN,
    UNUSED,
    VALIDATION,
    Assigned,
    Grouped,
    Indices,
    Split,
    Stratified,
)
from datamodules.images.copies import copied_images

Place = tuple[str, ...]
"""The folders from the dataset's own down to an image, and then the image's file name."""

_LEAST_SHARE_LEFT = 0.25
"""A split by folders is refused if less than this share of its training images can be used."""
_LEAST_SHARE_REPEATED = 0.25
"""Images have little variety if more than this share repeat within the training folder too."""


def named_parts(places: Sequence[Place]) -> Indices | None:
    """Return each image's part, if all lie in folders such as train/ and test/."""
    if all(len(place) > 1 and place[0].lower() in PART_NAMES for place in places):
        return np.array([PART_NAMES[place[0].lower()] for place in places])
    return None


def split_images(
    source: ImageSource,
    places: Sequence[Place],
    thumbnails: NDArray[np.float32],
    strata: Indices,
) -> tuple[list[Indices], list[str]]:
    """Return the numbers of the training, validation and test images, and notes on the split."""
    groups, notes = np.arange(len(places)), []
    if source.group_copies:
        groups = copied_images(thumbnails, strata)
    if has_groups(groups):
        notes.append(
            "Copies and near-copies stay on one side of the split (group_copies=false changes "
            f"that): {np.count_nonzero(grouped_rows(groups)):,} images, in "
            f"{np.count_nonzero(np.bincount(groups) > 1):,} groups."
        )
    if source.group:
        named_groups = _named_groups(source.group, places)
        groups = join(groups, named_groups)
        notes.append(f"The {named_groups.max() + 1:,} groups of `group` stay together.")

    root, parts = Path(source.folder), named_parts(places)
    if parts is None:
        split, how = _drawn_split(root, strata, groups), "at random, once for all seeds"
    elif (assigned := _named_split(root, parts, groups)) is None:
        split = _drawn_split(root, strata, groups)
        how = "at random, since its folders hold mostly the same images or groups"
    else:
        split, how = assigned(len(places), [0]), "by its folders"
        if len(unused := np.flatnonzero(assigned.labels == UNUSED)):
            notes.append(
                "Not used, since a copy or another image of their group lies in a later part: "
                f"{len(unused):,} images, such as {'/'.join(places[unused[0]])}."
            )
    numbers = [np.sort(part[0]) for part in split]
    train, validation, test = map(len, numbers)
    sizes = f"{train:,} train, {validation:,} validate and {test:,} test"
    return numbers, [f"Split {how}: {sizes}.", *notes]


def _named_groups(rule: str, places: Sequence[Place]) -> Indices:
    """Group the images by the user's option `group`: `folder`, or a regular expression."""
    if rule == "folder":
        names = ["".join(place[-2:-1]) for place in places]
    else:
        try:
            pattern = re.compile(rule)
        except re.error as error:
            raise InputError(f"group={rule} is not a regular expression: {error}.") from None
        names = [_matched_name(pattern, "/".join(place)) for place in places]
    groups = np.unique(names, return_inverse=True)[1]
    if groups.max() < 1:
        raise InputError(
            f"group={rule} gives all images the group '{names[0]}'. Make it match the part of a "
            r"path that differs between groups, as in group='patient(\d+)'."
        )
    return groups


def _matched_name(pattern: re.Pattern[str], path: str) -> str:
    match = pattern.search(path)
    if match is None:
        raise InputError(
            f"group={pattern.pattern} does not match {path}. Give `folder`, or a regular "
            r"expression that finds the group in each image's path, as in group='patient(\d+)'."
        )
    return "/".join(match.groups("")) if pattern.groups else match[0]


def _drawn_split(root: Path, strata: Indices, groups: Indices) -> Split:
    """Return a random split, stratified by class, that keeps each group together."""
    split = Stratified(strata)(len(strata), [0])
    if _keeps_together(split, groups):
        return split
    if groups.max() < 2:
        found = counted(int(groups.max()) + 1, "group")
        raise InputError(
            f"The images in {root} form {found}, by `group` or as copies of "
            "each other, and a split needs at least 3. If the same images occur by nature, set "
            "group_copies=false."
        )
    grouped = Grouped(groups, strata)(len(strata), [0])
    return _with_every_class(grouped, strata, groups)


def _with_every_class(split: Split, strata: Indices, groups: Indices) -> Split:
    """Give a part a training group of each class that it lacks, while the class has another.

    A tenth of a few large groups may be one group, and a test of one class measures nothing.
    """
    parts = np.empty_like(groups)
    for part in PARTS:
        parts[split[part]] = part
    for part in (TEST, VALIDATION):
        for lacking in np.setdiff1d(strata, strata[parts == part]):
            training = np.unique(groups[(parts == TRAIN) & (strata == lacking)])
            moved = np.isin(groups, training[:1])
            if np.isin(strata[moved], strata[(parts == TRAIN) & ~moved]).all():
                parts[moved] = part
    return Assigned(parts)(len(parts), [0])


def _named_split(root: Path, parts: Indices, groups: Indices) -> Assigned | None:
    """Return the split by folders, or None if the images repeat so often that it cannot be kept."""
    if TEST not in parts:  # Many sets come as train/ and val/ alone. Their val/ then tests.
        parts = np.where(parts == VALIDATION, TEST, parts)
    training = groups[parts == TRAIN]
    if len(training) < 2 or TEST not in parts:
        raise InputError(f"{root} needs images in train/, and in test/ or val/.")
    is_shared = np.isin(training, groups[parts != TRAIN])
    # Images that repeat within train/ too have little variety. Otherwise a folder was copied.
    if is_shared.mean() > 0.5 and grouped_rows(training).mean() > _LEAST_SHARE_REPEATED:
        return None
    if is_shared.mean() > 1 - _LEAST_SHARE_LEFT:
        raise InputError(
            f"Of the {len(training):,} training images in {root}, {is_shared.sum():,} have a copy, "
            "or another image of their group, among the validation or test images. Give the parts "
            "different images. If the same images occur by nature, set group_copies=false."
        )
    as_named = Assigned.completed(parts)
    if _keeps_together(as_named(len(parts), [0]), groups):
        return as_named
    return Assigned.completed(parts, groups)


def _keeps_together(split: Split, groups: Indices) -> bool:
    """Return whether no group lies in two parts. Such a split, and its stored results, can stay."""
    return sum(len(np.unique(groups[part])) for part in split) == int(groups.max()) + 1
