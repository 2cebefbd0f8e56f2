"""Extends the plain backdrop of a tightly framed object. SAM segments only parts of an object that fills its input."""

import numpy as np

from balgap import Image, shrink

PREVIEW_SIZE = 128
BACKDROP_TOLERANCE = 40
"""The largest difference of a backdrop pixel from the border's median colour, in 8-bit levels."""
MIN_PLAIN_BORDER_FRACTION = 0.9
MIN_OBJECT_FRACTION = 0.5
"""The fraction of the image that differs from the backdrop if the object is tightly framed."""
PADDING_FRACTION = 0.25
"""Added on each side, as a fraction of the image's height or width."""


def is_tightly_framed(image: Image) -> bool:
    """Return whether the image's border has one colour, from which most of the image differs."""
    pixels = shrink(image, PREVIEW_SIZE).astype(np.int16)
    is_border = np.ones(pixels.shape[:2], bool)
    is_border[1:-1, 1:-1] = False
    is_backdrop = np.abs(pixels - np.median(pixels[is_border], axis=0)).max(axis=2) <= BACKDROP_TOLERANCE
    has_plain_border = is_backdrop[is_border].mean() >= MIN_PLAIN_BORDER_FRACTION
    return bool(has_plain_border and 1 - is_backdrop.mean() >= MIN_OBJECT_FRACTION)


def extend_backdrop(image: Image) -> tuple[Image, tuple[slice, slice]]:
    """Return `image`, padded with its border's pixels if it is tightly framed, and the rows and columns of `image`."""
    height, width = image.shape[:2]
    if not is_tightly_framed(image):
        return image, np.s_[:height, :width]
    top, left = round(PADDING_FRACTION * height), round(PADDING_FRACTION * width)
    padded_image = np.pad(image, ((top, top), (left, left), (0, 0)), mode="edge")
    return padded_image, np.s_[top : top + height, left : left + width]
