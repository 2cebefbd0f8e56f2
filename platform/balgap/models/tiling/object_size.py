"""Estimates, without labels, the `min_object_size` that a set of images needs."""

from collections.abc import Sequence

import numpy as np

from balgap.models.tiling.layout import get_whole_image_limit
from balgap.models.tiling.merging import compute_long_sides
from balgap.models.tiling.predictor import SMALL_OBJECT_QUANTILE
from balgap.structures import Detections

MIN_OBJECT_COUNT = 3
SUITABLE_SIZE_FRACTION = 1 / 15
"""Whole-image detections whose small objects reach this fraction of the long side show no need to search tiles."""
TILING_SIZE_FRACTION = 1 / 17
"""Tiles are worth their cost where the small objects are under this fraction of the long side."""
SIZE_MARGIN = 0.75
"""The estimate is this fraction of the small objects' size, which puts them well inside the range of the tiles."""
MIN_ESTIMATED_SIZE = 16


class ObjectSizes:
    """The sizes of the detections with a score of at least `threshold`, in images of the given `long_sides`."""

    def __init__(self, detections: Sequence[Detections], long_sides: Sequence[int], threshold: float) -> None:
        sizes = [compute_long_sides(item.boxes[item.scores >= threshold]) for item in detections]
        self._sizes = np.concatenate(sizes)
        self._size_fractions = self._sizes / np.repeat(long_sides, list(map(len, sizes)))

    def __len__(self) -> int:
        return len(self._sizes)

    def is_whole_image_sufficient(self) -> bool:
        """For whole-image detections, return whether they are too large to suggest missed smaller objects."""
        return len(self) >= MIN_OBJECT_COUNT and self.get_small_fraction() >= SUITABLE_SIZE_FRACTION

    def estimate_min_object_size(self, max_long_side: int) -> int | None:
        """Return the size in pixels, or None if there are fewer than `MIN_OBJECT_COUNT` objects.

        For objects that need no tiles, it is the smallest size that adds none to an image of `max_long_side`.
        """
        if len(self) < MIN_OBJECT_COUNT:
            return None
        whole_image_limit = get_whole_image_limit(max_long_side)
        if self.get_small_fraction() >= TILING_SIZE_FRACTION:
            return whole_image_limit
        small_size = float(np.quantile(self._sizes, SMALL_OBJECT_QUANTILE))
        return min(whole_image_limit, max(MIN_ESTIMATED_SIZE, round(SIZE_MARGIN * small_size)))

    def get_small_fraction(self) -> float:
        """Return the long side of the small objects, as a fraction of their images' long side."""
        return float(np.quantile(self._size_fractions, SMALL_OBJECT_QUANTILE))
