"""Converts a mask to the single polygon that a YOLO segmentation label holds."""

import numpy as np
from numpy.typing import NDArray

from balgap_plugins.formats.shapes import Points, parse_points


def trace_polygon(mask: NDArray[np.bool_]) -> Points | None:
    """Return one polygon along the pixel borders of all parts and holes of `mask`, or None if it is empty.

    The contours are joined by edges that are traversed twice, and so enclose no area.
    """
    import cv2

    if not mask.any():
        return None
    # Contours run through grid points, so they are traced on the pixels' corners rather than their centres.
    padded = np.pad(mask, 1)
    corners = padded[:-1, :-1] | padded[:-1, 1:] | padded[1:, :-1] | padded[1:, 1:]
    contours, _ = cv2.findContours(corners.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    polygon, *other_contours = sorted(map(parse_points, contours), key=len, reverse=True)
    for contour in other_contours:
        polygon = _join_contours(polygon, contour)
    return polygon


def _join_contours(polygon: Points, contour: Points) -> Points:
    """Return `polygon` with a detour around `contour`, from the vertex that is nearest to the contour's first."""
    index = int(np.linalg.norm(polygon - contour[0], axis=1).argmin())
    return np.concatenate([polygon[: index + 1], contour, contour[:1], polygon[index:]])
