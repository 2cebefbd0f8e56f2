"""Parses the rows of YOLO label files: a class index, then a box or a polygon in fractions of the image size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from balgap import BalgapError, Box
from balgap_plugins.formats.label_files import report_parse_errors
from balgap_plugins.formats.shapes import compute_bounding_box, parse_points

MAX_NORMALIZED_VALUE = 2
"""A coordinate may lie somewhat past the image's edge, but a larger value is in pixels."""
TOLERANCE = 0.01
KEYPOINT_VISIBILITY_FLAGS = (0, 1, 2)


@dataclass(frozen=True)
class Row:
    """One line of a label file."""

    location: str
    """The file and the line number, for error messages."""
    class_name: str
    values: list[float]


def read_rows(path: Path, class_names: Mapping[int, str]) -> list[Row]:
    """Parse a label file, less blank lines and comments."""
    with report_parse_errors(path):
        lines = path.read_text("utf-8-sig").splitlines()
    rows = []
    for line_number, line in enumerate(lines, 1):
        tokens = line.partition("#")[0].split()
        if not tokens:
            continue
        location = f"{path}, line {line_number}"
        try:
            class_index, *values = map(float, tokens)
        except ValueError as error:
            raise BalgapError(f"{location}: expected numbers that are separated by spaces, got {line!r}.") from error
        if class_index not in class_names:
            raise BalgapError(f"{location}: class {class_index:g} is not among the {len(class_names)} of the list.")
        if len(values) < 4:
            raise BalgapError(f"{location}: expected a class and at least 4 numbers, got {len(values)}.")
        rows.append(Row(location, class_names[int(class_index)], values))
    return rows


def infer_has_polygons(rows: Sequence[Row]) -> bool:
    """Return whether rows of six or more values are polygons, and not boxes with extra columns.

    Raises `BalgapError` where every such row can be either.
    """
    long_rows = [row for row in rows if len(row.values) >= 6]
    if len({len(row.values) for row in long_rows}) != 1 or not all(_starts_with_box(row.values) for row in long_rows):
        return True
    if all(_has_visibility_flags(row.values) for row in long_rows):
        return False
    if all(_is_parallelogram(row.values) for row in long_rows):
        return True
    may_be_keypoints = any(all(_has_points_in_box(row.values, stride) for row in long_rows) for stride in (2, 3))
    may_be_track_ids = all(len(row.values) == 6 and row.values[-1].is_integer() for row in long_rows)
    if may_be_keypoints or may_be_track_ids:
        raise BalgapError(
            f"{long_rows[0].location}: the {len(long_rows[0].values)} numbers may be a polygon, or a box with "
            "extra columns such as keypoints. Add `task: segment` to data.yaml for polygons, or `task: pose` "
            "for boxes."
        )
    return True


def convert_row(row: Row, image_size: tuple[int, int], *, has_polygons: bool) -> Box:
    """Convert a row to pixels. A last, odd value is a predictor's confidence, and is ignored."""
    value_count = len(row.values) // 2 * 2 if has_polygons else 4
    points = parse_points(row.values[:value_count])
    if points.max() > MAX_NORMALIZED_VALUE:
        raise BalgapError(f"{row.location}: expected fractions of the image size from 0 to 1, got {points.max():g}.")
    if len(points) == 2:
        centre, size = points
        return Box(row.class_name, compute_bounding_box(np.array([centre - size / 2, centre + size / 2]) * image_size))
    polygon = points * image_size
    return Box(row.class_name, compute_bounding_box(polygon), segmentation=[polygon.ravel().tolist()])


def _starts_with_box(values: Sequence[float]) -> bool:
    """Return whether the first four values are the centre and size of a box inside the image."""
    centre, size = parse_points(values[:4])
    return bool((size > 0).all() and (np.abs(centre - 0.5) + size / 2 <= 0.5 + TOLERANCE).all())


def _has_visibility_flags(values: Sequence[float]) -> bool:
    """Return whether `values` are a box followed by (x, y, visibility) keypoints."""
    flags = values[6::3]
    return (len(values) - 4) % 3 == 0 and all(flag in KEYPOINT_VISIBILITY_FLAGS for flag in flags)


def _is_parallelogram(values: Sequence[float]) -> bool:
    """Return whether the values are four corners, as of an oriented box."""
    if len(values) != 8:
        return False
    corners = parse_points(values)
    return np.allclose(corners[0] + corners[2], corners[1] + corners[3], atol=1e-3)


def _has_points_in_box(values: Sequence[float], stride: int) -> bool:
    """Return whether the values after the box, in groups of `stride`, are points in the box or (0, 0)."""
    if (len(values) - 4) % stride:
        return False
    centre, size = parse_points(values[:4])
    points = np.reshape(values[4:], (-1, stride))[:, :2]
    is_inside = (np.abs(points - centre) <= size / 2 + TOLERANCE).all(axis=1)
    return bool((is_inside | (points == 0).all(axis=1)).all())
