"""A user's image folders as a dataset: a folder per class, or frames with their masks."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datamodules.core.descriptions import VOID
from datamodules.core.errors import InputError
from datamodules.core.limits import check_limit
from datamodules.core.sources import ImageSource
from datamodules.core.splits import PART_NAMES, Assigned, Split, Stratified
from datamodules.images import checks, files
from datamodules.images.files import LabelledImage, Legend, MaskedImage, Size
from datamodules.images.image_set import ImageSet, ImageTask, files_digest
from datamodules.tables.cells import natural_order
from datamodules.tables.features import named

LEAST_IMAGES = 10
_LONGEST_SIDE = {"classification": 64, "segmentation": 512}
_SHORTEST_SIDE = 16


def load(source: ImageSource) -> ImageSet:
    root = Path(source.folder)
    masks = Path(source.masks) if source.masks else None
    if masks and root.is_relative_to(masks):
        raise InputError(f"The masks need a folder of their own, but {masks} holds the frames too.")
    paths = [path for path in _images_in(root) if not (masks and path.is_relative_to(masks))]
    if len(paths) < LEAST_IMAGES:
        raise InputError(f"{root} has {len(paths)} images. A split needs at least {LEAST_IMAGES}.")
    window, headers = checks.window_of(paths, root), [files.read_header(path) for path in paths]
    places = [path.relative_to(root).parts for path in paths]
    in_parts = all(len(place) > 1 and place[0].lower() in PART_NAMES for place in places)
    task: ImageTask = "segmentation" if masks else "classification"
    size, sizes = _size(headers, task)

    frames: Sequence[LabelledImage | MaskedImage]
    if masks:
        paired = _masks_of(paths, root, masks)
        classes, legend = _legend(source, paired)
        frames = [MaskedImage(*pair, legend, window) for pair in zip(paths, paired, strict=True)]
        labels = [0] * len(frames)
        turned = sum(bool(files.turn_of_mask(*pair)) for pair in zip(headers, paired, strict=True))
        meaning = repr(legend) + " turned" * bool(turned)
        void = "" if legend.void is None else f" Void is {legend.show(legend.void)}."
    else:
        if source.classes or source.void is not None:
            raise InputError(f"`classes` and `void` describe masks, but {root} was given none.")
        classes, labels = _folder_classes(root, [place[in_parts:] for place in places])
        frames = [LabelledImage(*pair, window) for pair in zip(paths, labels, strict=True)]
        meaning, void, turned = repr(labels), "", 0
    if len(classes) < 2:
        raise InputError(f"{masks or root} has only {len(classes)} class: nothing to learn.")

    split = _split(root, labels, [PART_NAMES[p[0].lower()] for p in places] if in_parts else None)
    train, validation, test = (tuple(frames[i] for i in np.sort(part[0])) for part in split)
    checksum = files_digest(path for frame in train + validation + test for path in frame.files)
    content = checksum, classes, meaning, len(train), len(validation)
    notes = (
        f"{len(frames):,} images, for {task} into {named(classes)}.{void}",
        f"Split {'by its folders' if in_parts else 'at random, once for all seeds'}: "
        f"{len(train):,} train, {len(validation):,} validate and {len(test):,} test.",
        f"They come in {sizes:,} size{'s' * (sizes > 1)}, and are read at {size[0]} x {size[1]} "
        "unless images.size says otherwise.",
        *checks.loss_notes(headers),
        *[f"Masks that are turned as their frames' EXIF data says: {turned:,}."] * bool(turned),
        *(
            ["Of their 16 bits they use {} to {}: black to white.".format(*window)]
            if window
            else []
        ),
    )
    digest = hashlib.sha256(repr(content).encode()).hexdigest()
    return ImageSet(train, validation, test, classes, digest, size, task, notes, window)


def _images_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    return files.image_files(folder)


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


def _masks_of(paths: Sequence[Path], root: Path, folder: Path) -> list[Path]:
    """Paired by stem, and by subfolder too where stems repeat."""
    masks = _images_in(folder)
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


def _legend(source: ImageSource, masks: Sequence[Path]) -> tuple[tuple[str, ...], Legend]:
    given = [*(source.classes or {}).values(), *([] if source.void is None else [source.void])]
    if len(kinds := {type(label) for label in given}) > 1 or len(set(given)) < len(given):
        raise InputError("Give `classes` and `void` distinct labels: all indices or all colours.")
    colours, void = str in kinds, None if source.void is None else _value(source.void)
    if source.classes:
        check_limit("classes in masks", len(source.classes), "`classes`")
        values = tuple(map(_value, source.classes.values()))
        if void is None and not colours and VOID not in values:
            void = VOID
        return tuple(source.classes), Legend(values, void, colours)

    try:
        found = _values_in(masks, colours)
    except files.ColourMaskError:
        if given:
            raise
        found = _values_in(masks, colours := True)
    # In a black and white mask, 255 is the object.
    if void is None and not colours and VOID in found and len(found) > 2:
        void = VOID
    legend = Legend(tuple(sorted(found - {void})), void, colours)
    checks.refuse_blends(masks, legend)
    return tuple(map(legend.show, legend.classes)), legend


def _values_in(masks: Sequence[Path], colours: bool) -> set[int]:
    found: set[int] = set()
    advice = "Were the masks resized with interpolation? `classes` finds the first stray value."
    palette: dict[int, object] = {}
    for path in masks:
        used = {} if colours else files.palette_of(path)
        if any(palette.setdefault(index, colour) != colour for index, colour in used.items()):
            raise files.ColourMaskError(f"{path} has another palette than the masks before it.")
        found.update(np.unique(files.mask_values(path, colours)).tolist())
        check_limit("classes in masks", len(found), f"{path}, with the masks before it,", advice)
    return found


def _value(label: int | str) -> int:
    return int(label[1:], 16) if isinstance(label, str) else label
