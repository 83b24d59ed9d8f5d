"""Loads a user's images as a dataset: a folder for each class, or frames with their masks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from datamodules.core.digests import describe, digest_of
from datamodules.core.errors import InputError
from datamodules.core.limits import check_limit
from datamodules.core.names import counted, named, natural_order
from datamodules.core.sources import ImageSource
from datamodules.core.splits import PART_NAMES, TRAIN, Indices
from datamodules.images import checks, files
from datamodules.images.files import Header, Size, Window
from datamodules.images.image_set import ImageSet, ImageTask, files_digest
from datamodules.images.labels import LabelledImage, Legend, MaskedImage, mask_orientation
from datamodules.images.survey import survey, thumbnails_of
from datamodules.images.user_masks import paired_masks, read_legend
from datamodules.images.user_splits import Place, named_parts, split_images

LEAST_IMAGES = 10
_LONGEST_SIDE = {"classification": 64, "segmentation": 512}
"""The default size of images, by task, which keeps a training on a CPU reasonably short."""
_SHORTEST_SIDE = 16


@dataclass(frozen=True)
class Masks:
    """The part of an `ImageFolder` that says how mask files become labels."""

    legend: Legend
    follow_orientation: bool
    """Whether any mask follows the EXIF orientation of its frame."""


@dataclass(frozen=True)
class ImageFolder:
    """Everything that results on a user's images depend on. It exists to be digested."""

    files: str
    """The digest of their content: the training files, then validation, then test."""
    classes: tuple[str, ...]
    labels: list[int] | Masks
    """Each image's class, or how its mask is read."""
    train: int
    validation: int
    window: Window | None


class _Labelled(NamedTuple):
    """A user's images with their labels, before they are split."""

    frames: Sequence[LabelledImage | MaskedImage]
    classes: tuple[str, ...]
    strata: Indices
    labels: list[int] | Masks
    notes: Sequence[str] = ()


def load(source: ImageSource) -> ImageSet:
    """Read, check and split a user's images, and note each choice for the user."""
    root, masks = Path(source.folder), Path(source.masks) if source.masks else None
    paths = _frame_files(root, masks)
    depth = len(root.parts)
    places = [path.parts[depth:] for path in paths]
    surveyed = survey(paths)
    headers = [image.header for image in surveyed]
    if source.pages == "single":
        checks.refuse_further_pages(paths, headers)

    task: ImageTask = "segmentation" if masks else "classification"
    if masks:
        found = _by_masks(source, paths, paired_masks(paths, root, masks), headers)
    else:
        found = _by_folders(source, paths, places)
    if len(classes := found.classes) < 2:
        raise InputError(f"{masks or root} has only {len(classes)} class: nothing to learn.")

    parts, split_notes = split_images(source, places, thumbnails_of(surveyed), found.strata)
    known = np.sort(np.concatenate(parts[:2]))  # No test image decides how images are read.
    window = checks.window_of([paths[i] for i in known], [surveyed[i] for i in known], root)
    frames = [replace(frame, window=window) for frame in found.frames] if window else found.frames
    train, validation, test = (tuple(frames[i] for i in part) for part in parts)

    checksum = files_digest(path for frame in train + validation + test for path in frame.files)
    description = describe(
        ImageFolder(checksum, classes, found.labels, len(train), len(validation), window)
    )
    size, sizes = _size(headers, task)
    notes = (
        f"{len(paths):,} images, for {task} into {named(classes)}.",
        *found.notes,
        *split_notes,
        f"They come in {counted(sizes, 'size')}, and are read at {size[0]} x {size[1]} "
        "unless images.size says otherwise.",
    )
    if window:
        notes += (f"Their values from {window[0]} to {window[1]} are read as black to white.",)
    return ImageSet(
        train=train,
        validation=validation,
        test=test,
        classes=classes,
        digest=digest_of(description),
        size=size,
        task=task,
        notes=notes,
        window=window,
        may_be_mirrored=False,
        description=description,
    )


def _frame_files(root: Path, masks: Path | None) -> list[Path]:
    if masks and root.is_relative_to(masks):
        raise InputError(f"The masks need a folder of their own, but {masks} holds the frames too.")
    paths = [path for path in files.images_in(root) if not (masks and path.is_relative_to(masks))]
    if len(paths) < LEAST_IMAGES:
        raise InputError(f"{root} has {len(paths)} images. A split needs at least {LEAST_IMAGES}.")
    return paths


def _by_masks(
    source: ImageSource, paths: Sequence[Path], masks: Sequence[Path], headers: Sequence[Header]
) -> _Labelled:
    """Label the images by their masks, for segmentation."""
    if source.pages == "single":
        tiffs = [mask for mask in masks if mask.suffix.lower() in (".tif", ".tiff")]
        checks.refuse_further_pages(tiffs, [files.read_header(mask) for mask in tiffs])
    classes, legend = read_legend(source, masks)
    frames = [MaskedImage(*pair, legend) for pair in zip(paths, masks, strict=True)]
    notes = []
    if legend.void is not None:
        notes.append(f"Void is {legend.show(legend.void)}.")
    if reoriented := sum(
        bool(mask_orientation(*pair)) for pair in zip(headers, masks, strict=True)
    ):
        notes.append(f"Masks that follow their frame's EXIF orientation: {reoriented:,}.")
    strata = np.zeros(len(frames), np.int64)
    return _Labelled(frames, classes, strata, Masks(legend, reoriented > 0), notes)


def _by_folders(source: ImageSource, paths: Sequence[Path], places: Sequence[Place]) -> _Labelled:
    """Label the images by their folders' names, for classification."""
    root, parts = Path(source.folder), named_parts(places)
    if source.classes or source.void is not None:
        raise InputError(f"`classes` and `void` describe masks, but {root} was given none.")
    within_parts = places if parts is None else [place[1:] for place in places]
    classes, labels = _folder_classes(root, within_parts)
    if parts is not None and TRAIN in parts:
        untrained = np.setdiff1d(labels, np.array(labels)[parts == TRAIN])
        if len(untrained) > 0:
            raise InputError(
                f"{root} has no training images of the class {classes[untrained[0]]}. Name the "
                "classes' folders alike in all parts, and move unlabelled images elsewhere."
            )
    frames = [LabelledImage(*pair) for pair in zip(paths, labels, strict=True)]
    return _Labelled(frames, classes, np.array(labels), labels)


def _size(headers: Sequence[Header], task: str) -> tuple[Size, int]:
    """Return the commonest size, reduced to `_LONGEST_SIDE`, and the number of different sizes."""
    sizes = Counter(header.size for header in headers)
    common = sizes.most_common(1)[0][0]
    scale = min(1, _LONGEST_SIDE[task] / max(common))
    width, height = (max(_SHORTEST_SIDE, round(side * scale)) for side in common)
    return (width, height), len(sizes)


def _folder_classes(root: Path, places: Sequence[Place]) -> tuple[tuple[str, ...], list[int]]:
    if loose := [place[0] for place in places if len(place) < 2]:
        raise InputError(
            f"{loose[0]} in {root} lies in no class's folder. Give each class a folder, or name "
            "the `masks` for segmentation."
        )
    classes = sorted({place[0] for place in places}, key=natural_order)
    if parts := [name for name in classes if name.lower() in PART_NAMES][1:]:
        raise InputError(f"{root} mixes folders such as {parts[0]}/ with others: {named(classes)}.")
    check_limit("classes", len(classes), root)
    labels = {name: label for label, name in enumerate(classes)}
    return tuple(classes), [labels[place[0]] for place in places]
