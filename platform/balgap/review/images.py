"""Encodes the task's images for the page. The page names an image by its index, never by a path."""

import io
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image as Pillow

from balgap.imaging.io import image_size, read_image
from balgap.imaging.transforms import shrink
from balgap.structures import ImageSize
from balgap.workflows.candidates import crop_region

MAX_DECODED_SIZE = 4096
CACHED_IMAGE_COUNT = 8

_read_cached_image = lru_cache(CACHED_IMAGE_COUNT)(read_image)


def encode_jpeg(path: Path, max_size: int, region: Sequence[float] | None = None) -> bytes:
    """Return an image, or its xyxy `region` in full-size pixels, as an upright JPEG of at most `max_size` a side."""
    if region is None:
        image = _read_cached_image(path, max_size)
    else:
        full_size = image_size(path)
        region_size = max(1, region[2] - region[0], region[3] - region[1])
        decoded_size = min(MAX_DECODED_SIZE, max(full_size), round(max_size * max(full_size) / region_size))
        image = shrink(crop_region(_read_cached_image(path, decoded_size), full_size, region), max_size)
    buffer = io.BytesIO()
    Pillow.fromarray(image).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def expand_region(xyxy: Sequence[float], factor: float, size: ImageSize) -> list[int]:
    """Return a square of `factor` times the box's longer side around it, shifted and cut to fit an image of `size`."""
    start, end = np.reshape(xyxy, (2, 2))
    extent = np.minimum(max(1, factor * (end - start).max()), size).round()
    corner = ((start + end - extent) / 2).round().clip(0, size - extent)
    return np.concatenate([corner, corner + extent]).astype(int).tolist()
