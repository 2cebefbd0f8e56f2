"""Chooses the sizes and positions of tiles."""

import math

import numpy as np

from balgap.structures import ImageSize
from balgap_registry.errors import BalgapError

type Window = tuple[int, int, int, int]
"""Left, top, right and bottom of a tile, in the image's pixels."""

MAX_SIZE_RATIO = 20
"""One pass of a detector finds objects whose long side is at least the input's long side divided by this."""
TILE_SIZE_RATIO = 16
"""The side of the smallest tiles, divided by `min_object_size`."""
OVERLAP_FRACTION = 0.25
"""The minimum overlap of adjacent tiles, as a fraction of their side. A smaller object is whole in some tile."""
MAX_LEVEL_RATIO = OVERLAP_FRACTION * TILE_SIZE_RATIO
"""The maximum ratio of consecutive tile sizes, at which an object that exceeds the overlap suits the coarser level."""
MAX_TILE_GROWTH = 1.1
"""The factor by which a tile may be enlarged to save a row or a column."""
MAX_TILE_COUNT = 2500
"""The maximum number of tiles in one level of an image."""


def get_whole_image_limit(long_side: int) -> int:
    """Return the size in pixels of the smallest object that is found without tiles in an image of `long_side`."""
    return math.ceil(long_side / MAX_SIZE_RATIO)


def plan_levels(image_size: ImageSize, min_object_size: int) -> list[list[Window]]:
    """Return the tiles of each level, coarsest first, that objects of `min_object_size` need beside the whole image.

    Raises `BalgapError` if a level has more than `MAX_TILE_COUNT` tiles.
    """
    long_side = max(image_size)
    if min_object_size >= get_whole_image_limit(long_side):
        return []
    total_ratio = long_side / (TILE_SIZE_RATIO * min_object_size)
    level_count = math.ceil(math.log(total_ratio, MAX_LEVEL_RATIO))
    tile_sizes = [long_side / total_ratio ** (level / level_count) for level in range(1, level_count + 1)]
    levels = [split_window((0, 0, *image_size), tile_size) for tile_size in tile_sizes]
    if len(levels[-1]) > MAX_TILE_COUNT:
        raise BalgapError(
            f"min_object_size={min_object_size} needs {len(levels[-1])} tiles in an image of "
            f"{image_size[0]}x{image_size[1]} pixels: expected at most {MAX_TILE_COUNT}. Raise --min-object-size."
        )
    return levels


def split_window(window: Window, tile_size: float) -> list[Window]:
    """Return evenly spaced, overlapping tiles of about `tile_size` pixels per side that cover `window`."""
    columns = _split_interval(window[0], window[2], tile_size)
    rows = _split_interval(window[1], window[3], tile_size)
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def _split_interval(start: int, end: int, tile_size: float) -> list[tuple[int, int]]:
    """Return the start and end of the fewest tiles that cover an interval with at least `OVERLAP_FRACTION` overlap."""
    length = end - start
    stride_fraction = 1 - OVERLAP_FRACTION
    tile_count = max(1, math.ceil((length / (MAX_TILE_GROWTH * tile_size) - OVERLAP_FRACTION) / stride_fraction))
    covering_size = length / (tile_count * stride_fraction + OVERLAP_FRACTION)
    tile_length = min(length, max(round(tile_size), math.ceil(covering_size)))
    offsets = np.linspace(start, end - tile_length, tile_count).round().astype(int).tolist()
    return [(offset, offset + tile_length) for offset in offsets]
