"""Renders the LDA detector's filters as an image grid."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from balgap import Image, contact_sheet, resize
from balgap_plugins.detectors.lda import hog
from balgap_plugins.detectors.lda.statistics import MAX_TEMPLATE_CELLS
from balgap_plugins.detectors.lda.templates import TEMPLATE_SHAPES

GLYPH_SIZE = 16
"""Pixels on each side of a rendered cell."""
MAX_RENDERED_CLASSES = 24


def draw_templates(filters: Tensor, shape_indices: Sequence[int], templates_per_class: int) -> Image:
    """Return a grid with one row of filters per class. `shape_indices` index TEMPLATE_SHAPES."""
    tiles = []
    for index, shape_index in enumerate(shape_indices[: MAX_RENDERED_CLASSES * templates_per_class]):
        rows, columns = TEMPLATE_SHAPES[shape_index]
        tiles.append(_draw_template(filters[index, :, :rows, :columns].numpy()))
    return contact_sheet(tiles, templates_per_class, MAX_TEMPLATE_CELLS * GLYPH_SIZE + 4)


def _draw_template(template: NDArray[np.float32]) -> Image:
    """Render a HOG filter as oriented line segments, and any other as its first three principal components."""
    channels, rows, columns = template.shape
    if channels == hog.CHANNELS:
        glyphs = np.zeros((9, GLYPH_SIZE, GLYPH_SIZE), np.uint8)
        for glyph, angle in zip(glyphs, np.radians(20 * np.arange(9)), strict=True):
            endpoints = GLYPH_SIZE / 2 + 7 * np.outer([-1, 1], [-np.sin(angle), np.cos(angle)])
            cv2.line(glyph, *endpoints.round().astype(int).tolist(), 255, 1, cv2.LINE_AA)
        weights = (template[:9] + template[9:18] + template[18:27]).clip(0)
        gray = np.einsum("oyx,oij->oyixj", weights, glyphs).max(axis=0).reshape(rows * GLYPH_SIZE, -1)
        pixels = np.dstack([gray] * 3)
    else:
        pixels = template[-3:].transpose(1, 2, 0) - template[-3:].min()
    normalized = (255 * pixels / max(pixels.max(), 1e-9)).astype(np.uint8)
    return resize(normalized, columns * GLYPH_SIZE, rows * GLYPH_SIZE)
