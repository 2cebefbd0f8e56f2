"""Converts labelled shapes to boxes and to COCO segmentations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from balgap import Box, RunLengthEncoding

ELLIPSE_VERTEX_COUNT = 64
MAX_MASK_PIXELS = 250_000_000

type Corners = tuple[float, float, float, float]
type Points = NDArray[np.float64]
"""N x 2: x and y in pixels."""


@dataclass(frozen=True)
class Shape:
    """One drawn shape: its box, and its polygon or mask where it outlines the object."""

    xyxy: Corners
    polygon: Points | None = None
    rle: RunLengthEncoding | None = None


def parse_points(values: object) -> Points:
    """Convert a flat or nested list of x, y coordinates to an N x 2 array."""
    return np.asarray(values, float).reshape(-1, 2)


def compute_bounding_box(points: object) -> Corners:
    """Return the axis-aligned box around x, y pairs."""
    coordinates = parse_points(points)
    return (*coordinates.min(axis=0).tolist(), *coordinates.max(axis=0).tolist())


def rotate_points(points: object, degrees: float, origin: Sequence[float]) -> Points:
    """Rotate x, y pairs about `origin`, clockwise as displayed."""
    if not degrees:
        return parse_points(points)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (parse_points(points) - origin) @ np.array([[cos, sin], [-sin, cos]]) + origin


def rotate_box(box: Corners, degrees: float) -> Corners:
    """Return the axis-aligned box around `box` rotated about its centre."""
    if not degrees:
        return box
    cos, sin = np.abs([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    centre = np.add(box[:2], box[2:]) / 2
    half_size = np.array([[cos, sin], [sin, cos]]) @ np.subtract(box[2:], box[:2]) / 2
    return compute_bounding_box([centre - half_size, centre + half_size])


def create_polygon(points: object) -> Shape:
    """Return the shape with these vertices. With fewer than three, it is only a box."""
    vertices = parse_points(points)
    return Shape(compute_bounding_box(vertices), vertices if len(vertices) >= 3 else None)


def create_ellipse(centre: Sequence[float], radii: Sequence[float], degrees: float = 0) -> Shape:
    """Return an ellipse that is rotated about its centre, with its exact box and an inscribed polygon."""
    axes = rotate_points(np.diag(radii), degrees, (0, 0))
    half_size = np.hypot(axes[0], axes[1])
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTEX_COUNT, endpoint=False)
    polygon = np.column_stack([np.cos(angles), np.sin(angles)]) @ axes + centre
    return Shape(compute_bounding_box([centre - half_size, centre + half_size]), polygon)


def create_mask(crop: NDArray[np.bool_], left: int, top: int, image_size: tuple[int, int]) -> Shape:
    """Return the shape of a binary mask that covers only a crop of the image."""
    width, height = image_size
    check_mask_size(width, height)
    rows, columns = np.nonzero(crop)
    rows, columns = rows + top, columns + left
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    mask = np.zeros((height, width), bool)
    mask[rows[is_inside], columns[is_inside]] = True
    rle = encode_mask(mask)
    return Shape(compute_rle_box(rle), rle=rle)


def check_mask_size(width: int, height: int) -> None:
    """Raise `ValueError` unless a mask of this size is within the pixel limit."""
    if min(width, height) <= 0 or width * height > MAX_MASK_PIXELS:
        raise ValueError(f"a mask has the size {width}x{height}; expected 1 to {MAX_MASK_PIXELS:,} pixels")


def encode_mask(mask: NDArray[np.bool_]) -> RunLengthEncoding:
    """Run-length encode a height x width mask."""
    return _convert_counts_to_text(coco_mask.encode(np.asfortranarray(mask, np.uint8)))


def compress_rle(rle: Mapping[str, Any]) -> RunLengthEncoding:
    """Return a COCO RLE in its compressed form, whether `counts` is a list or already text."""
    height, width = map(int, rle["size"])
    check_mask_size(width, height)
    if isinstance(rle["counts"], str):
        return {"size": [height, width], "counts": rle["counts"]}
    counts = [int(count) for count in rle["counts"]]
    if sum(counts) != width * height:
        raise ValueError(f"the run lengths of a {width}x{height} mask add up to {sum(counts)}")
    return _convert_counts_to_text(coco_mask.frPyObjects({"size": [height, width], "counts": counts}, height, width))


def compute_rle_box(rle: RunLengthEncoding) -> Corners:
    """Return the box around the pixels of a mask; all zeros for an empty one."""
    left, top, width, height = coco_mask.toBbox(rle).tolist()
    return left, top, left + width, top + height


def merge_shapes(class_name: str, shapes: Sequence[Shape], *, difficult: bool = False) -> Box:
    """Return one object whose box and segmentation are the union of its shapes."""
    xyxy = compute_bounding_box([shape.xyxy for shape in shapes])
    polygons = [shape.polygon.ravel().tolist() for shape in shapes if shape.polygon is not None]
    rles = [shape.rle for shape in shapes if shape.rle is not None]
    if not rles:
        return Box(class_name, xyxy, difficult=difficult, segmentation=polygons or None)
    if polygons:
        rles += coco_mask.frPyObjects(polygons, *rles[0]["size"])
    return Box(class_name, xyxy, difficult=difficult, segmentation=_convert_counts_to_text(coco_mask.merge(rles)))


def _convert_counts_to_text(rle: Mapping[str, Any]) -> RunLengthEncoding:
    return {"size": list(rle["size"]), "counts": rle["counts"].decode()}
