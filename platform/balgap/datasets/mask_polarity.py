"""Decides whether white is the object or the background, in a seed image's mask that is white in its corners."""

import numpy as np

from balgap.datasets.task import ImageFile, SeedImage
from balgap.imaging.io import read_image
from balgap.imaging.masks import get_border, read_mask
from balgap.imaging.transforms import resize
from balgap.structures import Image, Mask
from balgap_registry.errors import BalgapError

THUMBNAIL_SIZE = 128
MAX_BACKDROP_DEVIATION = 4
"""The largest median absolute deviation of a backdrop's pixels from their median colour, in gray levels."""
MAX_BACKDROP_RELATIVE_DEVIATION = 0.06
"""The same limit as a fraction of the median brightness, since shading scales with it. The larger limit applies."""
MAX_BACKDROP_CHROMA = 24
"""The largest difference between two channels of a backdrop's median colour."""
MIN_REGION_AREA_FRACTION = 0.001
"""The fraction of a mask from which a connected black region counts. Smaller regions are noise."""
MAX_OBJECT_AREA_FRACTION = 0.5
"""The largest fraction of a mask that black covers in an unambiguous shape. More can be the hole of a frame."""


def resolve_seed_mask_polarity(seed_image: SeedImage, is_white: Mask) -> bool | None:
    """Return whether the pixels `is_white` are the background, or None if the evidence is absent or conflicting.

    The evidence is which side of the image shows a uniform, neutral backdrop, the class's other masks, and the shape.
    """
    image = read_image(seed_image.image_file.path, THUMBNAIL_SIZE)
    coverage = resize(is_white * np.uint8(255), image.shape[1], image.shape[0])
    is_white_backdrop = _is_backdrop(image, coverage == 255)
    is_black_backdrop = _is_backdrop(image, coverage == 0)
    is_enclosed = bool(get_border(is_white).all())
    has_object_shape = _has_black_object_shape(is_white)
    if is_enclosed and is_white_backdrop and has_object_shape:
        return True

    polarities = _read_sibling_polarities(seed_image)
    if is_enclosed:
        if is_black_backdrop and not is_white_backdrop:
            # Either a hole through which the backdrop is visible, or a uniform, neutral object.
            return False if polarities == {False} else None
        if is_white_backdrop or has_object_shape:
            polarities.add(True)
    elif is_white_backdrop != is_black_backdrop:
        polarities.add(is_white_backdrop)
    elif not polarities and has_object_shape:
        return True
    return polarities.pop() if len(polarities) == 1 else None


def _has_black_object_shape(is_white: Mask) -> bool:
    """Return whether black is one region of limited area that is enclosed by white or holds the centre."""
    import cv2

    _, _, statistics, _ = cv2.connectedComponentsWithStats((~is_white).astype(np.uint8))
    area_fractions = statistics[1:, cv2.CC_STAT_AREA] / is_white.size
    region_count = np.count_nonzero(area_fractions >= MIN_REGION_AREA_FRACTION)
    if region_count > 1 or area_fractions.sum() > MAX_OBJECT_AREA_FRACTION:
        return False
    height, width = is_white.shape
    return bool(get_border(is_white).all() or not is_white[height // 2, width // 2])


def _is_backdrop(image: Image, region: Mask) -> bool:
    """Return whether the pixels of `image` in `region` are uniform and neutral."""
    if not region.any():
        return False
    pixels = image[region]
    color = np.median(pixels, axis=0)
    max_deviation = max(MAX_BACKDROP_DEVIATION, MAX_BACKDROP_RELATIVE_DEVIATION * color.mean())
    return bool(np.median(np.abs(pixels - color)) <= max_deviation and np.ptp(color) <= MAX_BACKDROP_CHROMA)


def _read_sibling_polarities(seed_image: SeedImage) -> set[bool]:
    """Return the distinct values of "white is the background" among the unambiguous other masks of the class."""
    polarities = (_read_polarity(mask_file) for mask_file in seed_image.sibling_masks if not mask_file.has_alpha_mask)
    return {polarity for polarity in polarities if polarity is not None}


def _read_polarity(mask_file: ImageFile) -> bool | None:
    """Return whether the mask's object is darker than its background; None if it is uniform or unreadable."""
    try:
        mask = read_mask(mask_file.path, THUMBNAIL_SIZE, resolve_polarity=_resolve_sibling_polarity)
    except BalgapError:
        return None
    if mask.all() or not mask.any():
        return None
    pixels = resize(read_image(mask_file.path, THUMBNAIL_SIZE), mask.shape[1], mask.shape[0])
    return bool(pixels[mask].mean() < pixels[~mask].mean())


def _resolve_sibling_polarity(is_white: Mask) -> bool | None:
    return True if get_border(is_white).all() and _has_black_object_shape(is_white) else None
