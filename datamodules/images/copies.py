"""Finds the images that are copies of each other, by comparing their thumbnails."""

import numpy as np
from numpy.typing import NDArray

from datamodules.core.groups import equal_rows, find_copies, has_groups, join, ungrouped
from datamodules.core.splits import Indices
from datamodules.images.survey import THUMBNAIL_SIDE

_TOLERANCE = 3.0
"""The grey levels (root mean square) by which saving or resizing an image changes its thumbnail."""
_LARGEST_SHARE, _MOST_SURE_COPIES = 0.125, 10
"""A group with over this share of the images, and over 10, is a kind of image and not copies."""
_PLAIN_CELLS = 10
"""A thumbnail in which more cells than this have the same grey has a plain background."""
_SAME_GREY = 0.02
"""Cells have the same grey if they differ by less than this, in standard deviations."""
_MOST_ALTERED_COPIES = 16
"""More images than this with one shape are a simple figure that recurs by nature."""


def copied_images(thumbnails: NDArray[np.float32], strata: Indices) -> Indices:
    """Group the copies, but not the images that are alike because they are of one class.

    Args:
        thumbnails: A vector for each image, from `thumbnails_of`.
        strata: Each image's class, or zeros for segmentation.
    """
    near = find_copies(thumbnails, tolerance=_TOLERANCE * np.sqrt(thumbnails.shape[1]))
    found = [_without_common(near, strata), _altered_copies(thumbnails, strata)]
    if has_groups(near):
        # Where a class is one crowd of similar images, the equal ones among them are still copies.
        found.append(_without_common(equal_rows(thumbnails), strata))
    return join(*found)


def _altered_copies(thumbnails: NDArray[np.float32], strata: Indices) -> Indices:
    """Group the images of one class that are mirrored, rotated, brightened or grey copies.

    Across classes they are no copies, since a left arrow is a mirrored right one.
    """
    grey = thumbnails[:, : THUMBNAIL_SIDE * THUMBNAIL_SIDE]
    grey = grey - grey.mean(axis=1, keepdims=True)
    contrast = grey.std(axis=1)
    shapes = grey / np.maximum(contrast, _TOLERANCE)[:, None]

    # Of its eight orientations, each image takes the one that best matches a fixed pattern.
    places = np.arange(THUMBNAIL_SIDE * THUMBNAIL_SIDE).reshape(THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    orders = np.array(
        [np.rot90(each, turns).ravel() for each in (places, places.T) for turns in range(4)]
    )
    pattern = (
        np.random.default_rng(0).standard_normal(THUMBNAIL_SIDE * THUMBNAIL_SIDE).astype(np.float32)
    )
    best = (shapes @ pattern[np.argsort(orders, axis=1)].T).argmax(axis=1)
    oriented = np.take_along_axis(shapes, orders[best], axis=1)

    groups = equal_rows(np.column_stack([find_copies(oriented), strata]))
    is_common = np.bincount(groups)[groups] > _MOST_ALTERED_COPIES
    # A figure on a plain background is the mirror image of another by chance.
    levels = np.sort(shapes, axis=1)
    has_background = (levels[:, _PLAIN_CELLS:] - levels[:, :-_PLAIN_CELLS] < _SAME_GREY).any(axis=1)
    is_plain = has_background | (contrast < _TOLERANCE)
    return _without_common(ungrouped(groups, is_common | is_plain), strata)


def _without_common(groups: Indices, strata: Indices) -> Indices:
    """Dissolve the groups that make up much of the set or of a class, as a plain arrow may."""
    sizes = np.bincount(groups)
    class_sizes = np.zeros_like(sizes)  # Of the largest class that the group has an image of.
    np.maximum.at(class_sizes, groups, np.bincount(strata)[strata])
    is_large = (sizes > _LARGEST_SHARE * len(groups)) | (sizes > class_sizes / 2)
    is_common = (is_large & (sizes > _MOST_SURE_COPIES)) | (sizes >= class_sizes)
    return ungrouped(groups, is_common[groups])
