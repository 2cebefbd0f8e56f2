"""The `lookalikes` option: hue-shifted, unlabelled cutouts, which make the detector sensitive to colour."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from balgap import Cutout, Image

MAX_HISTOGRAM_INTERSECTION = 0.6
"""A hue-shifted cutout whose chroma histogram intersects any seed image's this much is not a negative."""


class HardNegativeSampler:
    def __init__(self, cutouts: Sequence[Cutout]) -> None:
        self.cutouts = cutouts
        self.histograms = np.stack([_compute_chroma_histogram(cutout, 0) for cutout in cutouts])

    def sample_negative(self, cutout_index: int, variant: Cutout, rng: Generator) -> Cutout | None:
        """Return `variant`, a version of cutout `cutout_index`, with a random hue shift and no label.

        The result is None if it would resemble any class: gray has no hue, and a red cap may become the blue one.
        """
        hue_degrees = rng.uniform(70, 290)
        histogram = _compute_chroma_histogram(self.cutouts[cutout_index], hue_degrees)
        if np.minimum(self.histograms, histogram).sum(axis=1).max() >= MAX_HISTOGRAM_INTERSECTION:
            return None
        return Cutout(_shift_hue(variant.image, hue_degrees), variant.mask, -1)


def _shift_hue(image: Image, degrees: float) -> Image:
    """Return `image` with its HSV hue rotated by `degrees`."""
    lookup_table = np.repeat(np.arange(256)[:, None], 3, axis=1)
    lookup_table[:, 0] = (lookup_table[:, 0] + round(degrees / 2)) % 180
    hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), lookup_table.astype(np.uint8)[None])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def _compute_chroma_histogram(cutout: Cutout, hue_degrees: float) -> NDArray[np.float32]:
    """Return the smoothed, normalized CIELAB a-b histogram of the object's pixels after a hue shift."""
    pixels = cutout.image[::4, ::4][cutout.mask[::4, ::4]]
    if not len(pixels):
        pixels = cutout.image[cutout.mask]
    lab = cv2.cvtColor(_shift_hue(pixels[None], hue_degrees), cv2.COLOR_RGB2Lab)
    histogram = cv2.GaussianBlur(cv2.calcHist([lab], [1, 2], None, [32, 32], [0, 256, 0, 256]), (0, 0), 1)
    return histogram.ravel() / histogram.sum()
