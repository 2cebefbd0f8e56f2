"""Names the kinds of view that detected objects have and that the seed images of their class lack."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from balgap.imaging.transforms import resize
from balgap.structures import Cutout

THUMBNAIL_SIZE = 48
BRIGHTNESS_FACTOR = 1.5
"""A view is darker or brighter if its median brightness lies outside the seed images' range by this factor."""
ELONGATION_FACTOR = 1.4
MIN_COLOR_OVERLAP = 0.5
"""A view has other colours if its histogram's intersection with that of every seed image is under this."""
MIN_SATURATION = 60
HUE_BIN_COUNT = 12
MIN_VIEW_COUNT = 2
MIN_VIEW_FRACTION = 0.25
"""A kind of view is reported if `MIN_VIEW_COUNT` detections and this fraction of the class's have it."""


@dataclass(frozen=True)
class ViewDescriptor:
    """The appearance of one masked object, independent of its size and its rotation in the image plane."""

    brightness: float
    elongation: float
    """The ratio of the long to the short side of the smallest rotated rectangle around the mask."""
    color_histogram: NDArray[np.float64]
    """The fraction of pixels by hue, and in a last bin that of the unsaturated ones."""

    @classmethod
    def from_cutout(cls, cutout: Cutout) -> ViewDescriptor:
        """Describe a cutout whose mask is not empty."""
        _, sides, _ = cv2.minAreaRect(np.argwhere(cutout.mask).astype(np.float32))
        coverage = resize(cutout.mask * np.uint8(255), THUMBNAIL_SIZE, THUMBNAIL_SIZE)
        thumbnail = cv2.cvtColor(resize(cutout.image, THUMBNAIL_SIZE, THUMBNAIL_SIZE), cv2.COLOR_RGB2HSV)
        hue, saturation, value = thumbnail[coverage >= coverage.max() / 2].T.astype(int)
        bins = np.where(saturation >= MIN_SATURATION, hue * HUE_BIN_COUNT // 180 % HUE_BIN_COUNT, HUE_BIN_COUNT)
        histogram = np.bincount(bins, minlength=HUE_BIN_COUNT + 1) / len(bins)
        # Smoothed, so that a hue at the edge of a bin matches its neighbour.
        hues = histogram[:-1]
        histogram[:-1] = (np.roll(hues, 1) + hues + np.roll(hues, -1)) / 3
        return cls(float(np.median(value)), (max(sides) + 1) / (min(sides) + 1), histogram)


def classify_view(view: ViewDescriptor, references: Sequence[ViewDescriptor], *, has_mask: bool) -> list[str]:
    """Return the ways in which `view` differs from all `references`. Outline and colours need a mask."""
    brightnesses = [reference.brightness for reference in references]
    elongations = [reference.elongation for reference in references]
    color_overlap = max(np.minimum(view.color_histogram, item.color_histogram).sum() for item in references)
    has_known_outline = min(elongations) / ELONGATION_FACTOR <= view.elongation <= max(elongations) * ELONGATION_FACTOR
    differences = {
        "darker": view.brightness * BRIGHTNESS_FACTOR < min(brightnesses),
        "brighter": view.brightness > BRIGHTNESS_FACTOR * max(brightnesses),
        "another outline": has_mask and not has_known_outline,
        "other colours": has_mask and color_overlap < MIN_COLOR_OVERLAP,
    }
    return [kind for kind, is_different in differences.items() if is_different]


def select_missing_views(kinds_per_detection: Sequence[Sequence[str]]) -> dict[str, int]:
    """Return the number of detections of each kind of view that is frequent enough to report, most frequent first."""
    counts = Counter(kind for kinds in kinds_per_detection for kind in kinds)
    min_count = max(MIN_VIEW_COUNT, MIN_VIEW_FRACTION * len(kinds_per_detection))
    return {kind: count for kind, count in counts.most_common() if count >= min_count}
