"""Pairs a user's masks with their frames, and works out what the masks' values mean."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datamodules.core.descriptions import VOID
from datamodules.core.errors import InputError
from datamodules.core.limits import check_limit
from datamodules.core.mask_values import are_class_indices, are_grey_levels
from datamodules.core.names import named
from datamodules.core.sources import ImageSource
from datamodules.images import checks, files
from datamodules.images.labels import ColourMaskError, Legend, mask_values, palette_of


def paired_masks(paths: Sequence[Path], root: Path, folder: Path) -> list[Path]:
    """Return each image's mask: the file with its stem, and its subfolder too if stems repeat."""
    masks = files.images_in(folder)
    nested = len({path.stem for path in paths}) < len(paths)

    def by_stem(images: Sequence[Path], base: Path) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for path in images:
            stem = path.relative_to(base).with_suffix("").as_posix() if nested else path.stem
            if found.setdefault(stem, path) != path:
                raise InputError(f"{found[stem]} and {path} have the same stem. Keep one of them.")
        return found

    frames, found = by_stem(paths, root), by_stem(masks, folder)
    if unpaired := [path for stem, path in frames.items() if stem not in found]:
        raise InputError(
            f"{unpaired[0]} has no mask of the same stem in {folder} ({len(unpaired):,} of "
            f"{len(frames):,} images have none)."
        )
    return [found[stem] for stem in frames]


def read_legend(source: ImageSource, masks: Sequence[Path]) -> tuple[tuple[str, ...], Legend]:
    """Return the classes' names and the masks' legend, from `classes` or else from the masks."""
    given = list((source.classes or {}).values())
    if source.void is not None:
        given.append(source.void)
    kinds = {type(label) for label in given}
    if len(kinds) > 1 or len(set(given)) < len(given):
        raise InputError("Give `classes` and `void` distinct labels: all indices or all colours.")
    colours = str in kinds
    void = None if source.void is None else _value(source.void)
    if source.classes:
        check_limit("classes in masks", len(source.classes), "`classes`")
        values = tuple(map(_value, source.classes.values()))
        if void is None and not colours and VOID not in values:
            void = VOID
            _refuse_void_objects(masks, values)
        return tuple(source.classes), Legend(values, void, colours)

    try:
        found = _values_in(masks, colours)
    except ColourMaskError:
        if given:
            raise
        colours = True
        found = _values_in(masks, colours)
    checks.refuse_blends(masks, Legend(tuple(sorted(found)), None, colours))
    if void is None and not colours and _is_white_void(found, masks):
        void = VOID
    legend = Legend(tuple(sorted(found - {void})), void, colours)
    return tuple(map(legend.show, legend.classes)), legend


def _is_white_void(found: set[int], masks: Sequence[Path]) -> bool:
    """Return whether 255 marks unlabelled pixels, or raise an InputError if that is unclear.

    In masks that are black and white, or that use evenly spaced grey levels, it is a class.
    """
    if VOID not in found or len(found) <= 2 or are_grey_levels(found):
        return False
    # Binary masks from two tools may mark the same object with 1 and with 255.
    may_be_binary = found == {0, 1, VOID} and not any(
        {1, VOID} <= _values_of(mask) for mask in masks
    )
    if are_class_indices(found) and not may_be_binary:
        return True
    values = sorted(found)
    as_classes = ", ".join(f"class_{value}: {value}" for value in values)
    message = (
        f"The masks in {masks[0].parent} hold {named(list(map(str, values)))}, and 255 could be a "
        f"class or mark unlabelled pixels. Set `void=255`, or `classes={{{as_classes}}}`."
    )
    if may_be_binary:
        message += " No mask holds both 1 and 255. If they mean the same, save all masks alike."
    raise InputError(message)


def _refuse_void_objects(masks: Sequence[Path], classes: Sequence[int]) -> None:
    """Refuse masks in which 255 looks like a class that `classes` leaves out."""
    found: set[int] = set()
    for mask in masks:
        found |= _values_of(mask)
        if len(found - {VOID}) > 1 and are_class_indices(classes):
            return
    if VOID in found:
        raise InputError(
            f"The masks in {masks[0].parent} hold {named(list(map(str, sorted(found))))}, but "
            f"`classes` lists {named(list(map(str, classes)))}. Give the white class the value "
            "255, or set `void=255`."
        )


def _values_of(mask: Path, colours: bool = False) -> set[int]:
    return set(np.unique(mask_values(mask, colours)).tolist())


def _values_in(masks: Sequence[Path], colours: bool) -> set[int]:
    found: set[int] = set()
    advice = "Were the masks resized with interpolation? Set `classes` to find a wrong value."
    palette: dict[int, object] = {}
    for path in masks:
        used = {} if colours else palette_of(path)
        if any(palette.setdefault(index, colour) != colour for index, colour in used.items()):
            raise ColourMaskError(f"{path} has another palette than the masks before it.")
        found |= _values_of(path, colours)
        check_limit("classes in masks", len(found), f"{path}, with the masks before it,", advice)
    return found


def _value(label: int | str) -> int:
    return int(label[1:], 16) if isinstance(label, str) else label
