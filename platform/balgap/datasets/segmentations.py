"""Converts the COCO segmentations of labels and results to masks of an image's size."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np
from pycocotools import mask as coco_mask

from balgap.structures import ImageSize, InstanceMasks, RunLengthEncoding, as_boxes
from balgap.structures.run_lengths import decode_crop, parse_run_lengths

MIN_POLYGON_VALUE_COUNT = 6
MAX_POLYGON_EXTENT = 4
"""The maximum magnitude of a vertex's coordinate, in multiples of the image's long side."""


def encode_segmentation(segmentation: Any, image_size: ImageSize) -> RunLengthEncoding:
    """Return polygons or an RLE as a compressed RLE of `image_size`. Polygons are clipped to the image.

    Raises `ValueError` if `segmentation` is malformed, or is an RLE of another size.
    """
    width, height = image_size
    if isinstance(segmentation, Mapping):
        if list(segmentation["size"]) != [height, width]:
            raise ValueError(f"a mask has the size {segmentation['size']}; expected its image's, [{height}, {width}]")
        run_lengths = parse_run_lengths(cast("RunLengthEncoding", segmentation)).tolist()
        encoding = coco_mask.frPyObjects({"size": [height, width], "counts": run_lengths}, height, width)
    else:
        polygons = [np.array(polygon, float).ravel() for polygon in segmentation]
        polygons = [polygon for polygon in polygons if len(polygon) >= MIN_POLYGON_VALUE_COUNT]
        if not polygons or not (np.abs(np.concatenate(polygons)) <= MAX_POLYGON_EXTENT * max(image_size)).all():
            raise ValueError("a segmentation has no polygon of 3 vertices, or a vertex far outside its image")
        encoding = coco_mask.merge(coco_mask.frPyObjects([polygon.tolist() for polygon in polygons], height, width))
    return {"size": [height, width], "counts": encoding["counts"].decode()}


def decode_segmentations(segmentations: Iterable[object], image_size: ImageSize) -> InstanceMasks:
    """Return the exact masks of `segmentations`. Raises as `encode_segmentation` does."""
    grids, regions = [], []
    for segmentation in segmentations:
        left, top, crop = decode_crop(encode_segmentation(segmentation, image_size))
        grids.append(crop * np.uint8(255))
        regions.append((left, top, left + crop.shape[1], top + crop.shape[0]))
    return InstanceMasks(tuple(grids), as_boxes(regions), image_size)
