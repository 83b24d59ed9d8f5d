"""A user's image folders as a dataset: a folder per class, or frames with their masks."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from datamodules.core.errors import InputError
from datamodules.core.limits import check_limit
from datamodules.core.names import named, natural_order
from datamodules.core.sources import ImageSource
from datamodules.core.splits import PART_NAMES, Assigned, Split, Stratified
from datamodules.images import checks, files
from datamodules.images.files import LabelledImage, MaskedImage, Size, Window
from datamodules.images.image_set import ImageSet, ImageTask, files_digest
from datamodules.images.user_masks import paired_masks, read_legend

LEAST_IMAGES = 10
_LONGEST_SIDE = {"classification": 64, "segmentation": 512}
_SHORTEST_SIDE = 16


class _Labelled(NamedTuple):
    frames: Sequence[LabelledImage | MaskedImage]
    classes: tuple[str, ...]
    strata: list[int]
    meaning: str
    """How the files become labels, for the digest."""
    void_note: str = ""
    turned_masks: int = 0


def load(source: ImageSource) -> ImageSet:
    root, masks = Path(source.folder), Path(source.masks) if source.masks else None
    paths = _frame_files(root, masks)
    window, headers = checks.window_of(paths, root), [files.read_header(path) for path in paths]
    parts = _named_parts(paths, root)
    task: ImageTask = "segmentation" if masks else "classification"
    if masks:
        found = _by_masks(source, paths, paired_masks(paths, root, masks), headers, window)
    else:
        found = _by_folders(source, paths, parts is not None, window)
    if len(classes := found.classes) < 2:
        raise InputError(f"{masks or root} has only {len(classes)} class: nothing to learn.")

    split = _split(root, found.strata, parts)
    train, validation, test = (tuple(found.frames[i] for i in np.sort(part[0])) for part in split)
    checksum = files_digest(path for frame in train + validation + test for path in frame.files)
    content = checksum, classes, found.meaning, len(train), len(validation), *(window or ())
    digest = hashlib.sha256(repr(content).encode()).hexdigest()
    size, sizes = _size(headers, task)
    notes = (
        f"{len(paths):,} images, for {task} into {named(classes)}.{found.void_note}",
        f"Split {'by its folders' if parts else 'at random, once for all seeds'}: "
        f"{len(train):,} train, {len(validation):,} validate and {len(test):,} test.",
        f"They come in {sizes:,} size{'s' * (sizes > 1)}, and are read at {size[0]} x {size[1]} "
        "unless images.size says otherwise.",
        *_reading_notes(headers, found.turned_masks, window),
    )
    return ImageSet(
        train, validation, test, classes, digest, size, task, notes, window, may_be_mirrored=False
    )


def _frame_files(root: Path, masks: Path | None) -> list[Path]:
    if masks and root.is_relative_to(masks):
        raise InputError(f"The masks need a folder of their own, but {masks} holds the frames too.")
    paths = [path for path in files.images_in(root) if not (masks and path.is_relative_to(masks))]
    if len(paths) < LEAST_IMAGES:
        raise InputError(f"{root} has {len(paths)} images. A split needs at least {LEAST_IMAGES}.")
    return paths


def _named_parts(paths: Sequence[Path], root: Path) -> list[int] | None:
    """Each image's part, if all lie in folders such as train/ and test/."""
    places = [path.relative_to(root).parts for path in paths]
    if all(len(place) > 1 and place[0].lower() in PART_NAMES for place in places):
        return [PART_NAMES[place[0].lower()] for place in places]
    return None


def _by_masks(
    source: ImageSource,
    paths: Sequence[Path],
    masks: Sequence[Path],
    headers: Sequence[files.Header],
    window: Window | None,
) -> _Labelled:
    classes, legend = read_legend(source, masks)
    frames = [MaskedImage(*pair, legend, window) for pair in zip(paths, masks, strict=True)]
    turned = sum(bool(files.turn_of_mask(*pair)) for pair in zip(headers, masks, strict=True))
    meaning = repr(legend) + " turned" * bool(turned)
    void = "" if legend.void is None else f" Void is {legend.show(legend.void)}."
    return _Labelled(frames, classes, [0] * len(frames), meaning, void, turned)


def _by_folders(
    source: ImageSource, paths: Sequence[Path], in_parts: bool, window: Window | None
) -> _Labelled:
    root = Path(source.folder)
    if source.classes or source.void is not None:
        raise InputError(f"`classes` and `void` describe masks, but {root} was given none.")
    classes, labels = _folder_classes(root, [p.relative_to(root).parts[in_parts:] for p in paths])
    frames = [LabelledImage(*pair, window) for pair in zip(paths, labels, strict=True)]
    return _Labelled(frames, classes, labels, repr(labels))


def _reading_notes(
    headers: Sequence[files.Header], turned_masks: int, window: Window | None
) -> list[str]:
    notes = checks.loss_notes(headers)
    if turned_masks:
        notes.append(f"Masks that are turned as their frames' EXIF data says: {turned_masks:,}.")
    if window:
        notes.append(f"Of their 16 bits they use {window[0]} to {window[1]}: black to white.")
    return notes


def _size(headers: Sequence[files.Header], task: str) -> tuple[Size, int]:
    """The commonest size, scaled down to one that trains in fair time, and how many there are."""
    sizes = Counter(header.size for header in headers)
    common = sizes.most_common(1)[0][0]
    scale = min(1, _LONGEST_SIDE[task] / max(common))
    width, height = (max(_SHORTEST_SIDE, round(side * scale)) for side in common)
    return (width, height), len(sizes)


def _split(root: Path, labels: list[int], parts: list[int] | None) -> Split:
    if parts is None:
        return Stratified(np.array(labels))(len(labels), [0])
    if 2 not in parts:  # Many sets come as train/ and val/ alone. Their val/ then tests.
        parts = [2 * part for part in parts]
    if parts.count(0) < 2 or 2 not in parts:
        raise InputError(f"{root} needs images in train/, and in test/ or val/.")
    return Assigned.completed(np.array(parts))(len(labels), [0])


def _folder_classes(
    root: Path, places: Sequence[tuple[str, ...]]
) -> tuple[tuple[str, ...], list[int]]:
    if loose := [place[0] for place in places if len(place) < 2]:
        raise InputError(
            f"{loose[0]} in {root} lies in no class's folder. Give each class a folder, or name "
            "the `masks` for segmentation."
        )
    classes = sorted({place[0] for place in places}, key=natural_order)
    if parts := [name for name in classes if name.lower() in PART_NAMES][1:]:
        raise InputError(f"{root} mixes folders such as {parts[0]}/ with others: {named(classes)}.")
    check_limit("classes", len(classes), root)
    return tuple(classes), [classes.index(place[0]) for place in places]
