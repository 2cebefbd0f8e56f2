"""The predictor that adds tiles to another predictor's pass over the whole image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import batched
from numbers import Integral

import numpy as np

from balgap.contracts import Predictor
from balgap.models.tiling.layout import MAX_SIZE_RATIO, OVERLAP_FRACTION, Window, plan_levels, split_window
from balgap.models.tiling.merging import Tile, compute_long_sides, merge_tiles
from balgap.structures import Detections, Image, ImageSize, get_image_size
from balgap_registry.errors import BalgapError

DEFAULT_MAX_DETECTIONS = 1000
MIN_OBJECT_SIZE_LIMIT = 4
AUTO_MIN_OBJECT_SIZE = 48
"""Without a `min_object_size`, an image that needs tiles gets them down to objects of this many pixels."""
AUTO_TILING_IMAGE_SIZE = 2048
SMALL_SIZE_FRACTION = 1 / 12
"""Objects under this fraction of the whole image's long side suggest that smaller ones were missed."""
SMALL_OBJECT_QUANTILE = 0.2
PASS_DETECTION_LIMIT = 100
"""The number of proposals or detections to which detectors usually limit one pass."""
CROWDED_DETECTION_COUNT = 40
"""A pass with this many confident detections has probably lost objects to `PASS_DETECTION_LIMIT`."""
MIN_CROWDED_TILE_SIZE = 256
"""A crowded tile with a shorter long side is not split."""
TILE_BATCH_SIZE = 8


@dataclass(frozen=True)
class TiledPredictor:
    """Wraps any `Predictor`, so that it finds small objects in large images, and every object in crowded ones.

    An image that needs no tile gets exactly the detections of `predictor`, up to `max_detections`.
    """

    predictor: Predictor
    threshold: float
    """The model's default minimum score. It only decides where tiles are added, and filters nothing."""
    min_object_size: int | None = None
    """The long side in pixels of the smallest object to find. With None, a large image's detections decide."""
    max_detections: int = DEFAULT_MAX_DETECTIONS
    """The maximum number of detections per image."""
    auto_tiling_image_size: int = AUTO_TILING_IMAGE_SIZE
    """Without a `min_object_size`, the long side above which an image is searched for small objects."""

    def __post_init__(self) -> None:
        if self.min_object_size is not None:
            _check_integer("min_object_size", self.min_object_size, MIN_OBJECT_SIZE_LIMIT)
        _check_integer("max_detections", self.max_detections, 1)

    def predict_batch(self, images: Sequence[Image], /) -> list[Detections]:
        pairs = zip(images, self.predictor.predict_batch(images), strict=True)
        return [
            self.add_tiles(detections, get_image_size(image), partial(np.asarray, image)) for image, detections in pairs
        ]

    def add_tiles(self, detections: Detections, image_size: ImageSize, load_image: Callable[[], Image]) -> Detections:
        """Merge `detections`, from the wrapped predictor on the whole image, with those of the tiles that it needs.

        `load_image` returns the image at its full `image_size`. It is called at most once, and only for tiles.
        """
        load_image = cache(load_image)
        tiles: list[Tile] = []
        level = [Tile((0, 0, *image_size), detections)]
        for windows in self._plan_levels(detections, image_size):
            tiles += map(_remove_undersized, level)
            level = self._predict_tiles(load_image(), windows)
        while level:
            tile = level.pop()
            if self._is_crowded(tile):
                tiles.append(_remove_undersized(tile))
                windows = split_window(tile.window, tile.long_side / (2 - OVERLAP_FRACTION))
                level += self._predict_tiles(load_image(), windows)
            else:
                tiles.append(tile)
        if len(tiles) == 1:
            return detections[: self.max_detections]
        return merge_tiles(tiles, image_size, self.max_detections)

    def _plan_levels(self, detections: Detections, image_size: ImageSize) -> list[list[Window]]:
        """Return all levels or none: the objects that one level misses leave no sign that another is needed."""
        if self.min_object_size is not None:
            return plan_levels(image_size, self.min_object_size)
        long_side = max(image_size)
        if long_side > self.auto_tiling_image_size and self._suggests_small_objects(detections, long_side):
            return plan_levels(image_size, AUTO_MIN_OBJECT_SIZE)
        return []

    def _predict_tiles(self, image: Image, windows: Sequence[Window]) -> list[Tile]:
        tiles = []
        for batch in batched(windows, TILE_BATCH_SIZE, strict=False):
            crops = [np.ascontiguousarray(image[top:bottom, left:right]) for left, top, right, bottom in batch]
            for window, detections in zip(batch, self.predictor.predict_batch(crops), strict=True):
                tiles.append(Tile(window, detections.transform((1, 1), window[:2], get_image_size(image))))
        return tiles

    def _suggests_small_objects(self, detections: Detections, long_side: int) -> bool:
        """Return whether the whole image's `detections` include no confident one, or the plausible ones are small."""
        if not (detections.scores >= self.threshold).any():
            return True
        size_fractions = compute_long_sides(detections.boxes[detections.scores >= self.threshold / 2]) / long_side
        return int((size_fractions < SMALL_SIZE_FRACTION).sum()) > SMALL_OBJECT_QUANTILE * len(size_fractions)

    def _is_crowded(self, tile: Tile) -> bool:
        """Return whether the detector's own limit may have cut off objects that `max_detections` has room for."""
        confident_count = int(np.count_nonzero(tile.detections.scores >= self.threshold))
        return (
            CROWDED_DETECTION_COUNT <= confident_count < self.max_detections
            and len(tile.detections) <= PASS_DETECTION_LIMIT
            and tile.long_side >= MIN_CROWDED_TILE_SIZE
        )


def _remove_undersized(tile: Tile) -> Tile:
    """Remove the detections that are too small to be reliable in `tile`, which smaller tiles also cover."""
    is_large_enough = compute_long_sides(tile.detections.boxes) >= tile.long_side / MAX_SIZE_RATIO
    return replace(tile, detections=tile.detections[is_large_enough])


def _check_integer(name: str, value: int, minimum: int) -> None:
    if not isinstance(value, Integral) or value < minimum:
        raise BalgapError(f"{name}={value!r}: expected an integer of at least {minimum}.")
