"""Draws image grids."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont

from balgap.imaging.transforms import scale
from balgap.structures import Cutout, Image

BACKGROUND_GRAY_LEVEL = 40
CELL_PADDING = 2
"""Pixels between an image and the border of its grid cell."""
CAPTION_HEIGHT = 16
CAPTION_FONT_SIZE = 11


def contact_sheet(images: Sequence[Image], columns: int, cell: int, *, captions: Sequence[str] | None = None) -> Image:
    """Return a grid with at most `columns` columns, each image scaled to fit a square of `cell` pixels.

    `captions` has one line of text for each image. It is drawn below the image, shortened at its start to fit.
    """
    column_count = min(columns, len(images))
    row_count = math.ceil(len(images) / column_count)
    row_height = cell if captions is None else cell + CAPTION_HEIGHT
    grid = np.full((row_count * row_height, column_count * cell, 3), BACKGROUND_GRAY_LEVEL, np.uint8)
    for index, image in enumerate(images):
        thumbnail = scale(image, (cell - 2 * CELL_PADDING) / max(image.shape[:2]))
        height, width = thumbnail.shape[:2]
        row, column = divmod(index, column_count)
        cell_pixels = grid[row * row_height : (row + 1) * row_height, column * cell : (column + 1) * cell]
        top, left = (cell - height) // 2, (cell - width) // 2
        cell_pixels[top : top + height, left : left + width] = thumbnail
        if captions is not None:
            cell_pixels[cell:] = _render_caption(captions[index], cell)
    return grid


def _render_caption(caption: str, width: int) -> Image:
    """Return a strip of `width` x `CAPTION_HEIGHT` pixels with the end of `caption` that fits, centred."""
    font = ImageFont.load_default(CAPTION_FONT_SIZE)
    full_text = " ".join(caption.split())
    text = full_text
    for start in range(1, len(full_text)):
        if font.getlength(text) <= width - 2 * CELL_PADDING:
            break
        text = f"...{full_text[start:]}"
    strip = Pillow.new("RGB", (width, CAPTION_HEIGHT), (BACKGROUND_GRAY_LEVEL,) * 3)
    ImageDraw.Draw(strip).text((width / 2, CAPTION_HEIGHT / 2), text, "white", font, anchor="mm")
    return np.asarray(strip)


def render_cutout(cutout: Cutout) -> Image:
    """Return the cutout's image with the grid's background color outside its mask."""
    return np.where(cutout.mask[..., None], cutout.image, np.uint8(BACKGROUND_GRAY_LEVEL))


def spread[T](items: Sequence[T], count: int) -> list[T]:
    """Return at most `count` of the items, at evenly spaced indices from 0."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]
