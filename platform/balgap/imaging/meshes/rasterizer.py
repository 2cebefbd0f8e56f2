"""A vectorised scanline rasteriser with a depth buffer. It needs no display, GPU or compiled extension."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from balgap.imaging.meshes.source import FloatArray
from balgap.structures import Mask

EDGE_TOLERANCE = 1e-7
"""In pixels. A pixel centre on an edge that two faces share must not fall between them."""


@dataclass(frozen=True)
class Fragments:
    """The nearest face at each covered pixel."""

    mask: Mask
    """Size x size, true at the N covered pixels."""
    face_indices: NDArray[np.int64]
    """N, in row-major order of the pixels."""
    barycentric: FloatArray
    """N x 3, perspective-correct."""


def rasterize_triangles(x: FloatArray, y: FloatArray, depth: FloatArray, size: int) -> Fragments:
    """Rasterise projected triangles into a square image of `size` pixels.

    `x`, `y` and `depth` are 3 vertices x faces. Pixel centres have integer coordinates, and depths are positive.
    """
    first_rows, row_counts = _find_pixel_range(y.min(axis=0), y.max(axis=0), size)
    _, column_counts = _find_pixel_range(x.min(axis=0), x.max(axis=0), size)
    signed_areas = (x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])
    face_indices = np.flatnonzero((row_counts > 0) & (column_counts > 0) & (np.abs(signed_areas) > 1e-12))
    x, y, depth = (values[:, face_indices] for values in (x, y, depth))

    # Screen-space barycentric coordinates are affine: slope_x * column + slope_y * row + intercept.
    following, preceding = [1, 2, 0], [2, 0, 1]
    slope_x = (y[following] - y[preceding]) / signed_areas[face_indices]
    slope_y = (x[preceding] - x[following]) / signed_areas[face_indices]
    intercept = -slope_x * x[following] - slope_y * y[following]

    # A span is the part of one pixel row in which all three coordinates of one face are non-negative.
    span_faces, span_rows = _expand_ranges(first_rows[face_indices], row_counts[face_indices])
    span_slopes = slope_x[:, span_faces]
    span_intercepts = slope_y[:, span_faces] * span_rows + intercept[:, span_faces]
    crossings = -span_intercepts / np.where(span_slopes == 0, 1, span_slopes)
    left = np.where(span_slopes > 0, crossings, -np.inf).max(axis=0)
    right = np.where(span_slopes < 0, crossings, np.inf).min(axis=0)
    spans, columns = _expand_ranges(*_find_pixel_range(left, right, size))

    span_inverse_depths = 1 / depth[:, span_faces]
    inverse_depths = (span_slopes * span_inverse_depths).sum(axis=0)[spans] * columns
    inverse_depths += (span_intercepts * span_inverse_depths).sum(axis=0)[spans]
    nearest = _select_nearest_fragments(span_rows[spans] * size + columns, inverse_depths, size**2)

    is_covered = nearest >= 0
    spans, columns = spans[nearest[is_covered]], columns[nearest[is_covered]]
    weights = (span_slopes[:, spans] * columns + span_intercepts[:, spans]) * span_inverse_depths[:, spans]
    return Fragments(is_covered.reshape(size, size), face_indices[span_faces[spans]], (weights / weights.sum(axis=0)).T)


def _find_pixel_range(low: FloatArray, high: FloatArray, size: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the first pixel index and the pixel count of each interval from `low` to `high`, clipped to the image."""
    first = np.ceil(low - EDGE_TOLERANCE).clip(0, size).astype(np.int64)
    last = np.floor(high + EDGE_TOLERANCE).clip(-1, size - 1).astype(np.int64)
    return first, (last - first + 1).clip(0)


def _expand_ranges(starts: NDArray[np.int64], counts: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Enumerate integer ranges. Returns, for each element, the index of its range and its value."""
    range_indices = np.repeat(np.arange(len(counts)), counts)
    offsets = starts - (np.cumsum(counts) - counts)
    return range_indices, np.arange(len(range_indices)) + offsets[range_indices]


def _select_nearest_fragments(
    pixel_indices: NDArray[np.int64], inverse_depths: FloatArray, pixel_count: int
) -> NDArray[np.int64]:
    """Return, for each pixel, the index of its fragment with the largest inverse depth, or -1."""
    depth_buffer = np.zeros(pixel_count)
    np.maximum.at(depth_buffer, pixel_indices, inverse_depths)
    visible = np.flatnonzero(inverse_depths == depth_buffer[pixel_indices])
    nearest = np.full(pixel_count, -1)
    np.maximum.at(nearest, pixel_indices[visible], visible)
    return nearest
