"""Cutouts after scaling, rotation and perspective distortion, and their positions in a scene."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from balgap import Cutout, Image, Mask, mask_box, scale

MARGIN = 3
"""Pixels of padding around the object's box, into which blending feathers."""
MIN_LONG_SIDE = 4

type Region = tuple[slice, slice]
"""Rows and columns of an image."""


@dataclass(frozen=True)
class Sprite:
    """A warped cutout, cropped to its box plus MARGIN."""

    image: Image
    mask: Mask
    label: int

    @property
    def size(self) -> tuple[int, int]:
        """The object's width and height, without the margin."""
        return self.mask.shape[1] - 2 * MARGIN, self.mask.shape[0] - 2 * MARGIN


@dataclass(frozen=True)
class Placement:
    """A sprite, and the top left corner of its object's box in the scene."""

    sprite: Sprite
    left: int
    top: int

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The object's xyxy box, which may extend past the scene."""
        width, height = self.sprite.size
        return self.left, self.top, self.left + width, self.top + height

    def compute_slices(self, scene_size: tuple[int, int]) -> tuple[Region, Region]:
        """Return the sprite's intersection with a scene of that width and height, in scene and in sprite pixels."""
        height, width = self.sprite.mask.shape
        scene_rows, sprite_rows = _intersect_interval(self.top - MARGIN, height, scene_size[1])
        scene_columns, sprite_columns = _intersect_interval(self.left - MARGIN, width, scene_size[0])
        return (scene_rows, scene_columns), (sprite_rows, sprite_columns)


def _intersect_interval(offset: int, length: int, limit: int) -> tuple[slice, slice]:
    """Clip `[offset, offset + length)` to `[0, limit)`. Return it as it is, and relative to `offset`."""
    start = min(max(offset, 0), limit)
    stop = min(max(offset + length, 0), limit)
    return slice(start, stop), slice(max(start - offset, 0), max(stop - offset, 0))


def warp_cutout(cutout: Cutout, long_side: float, degrees: float, perspective: float, rng: Generator) -> Sprite:
    """Scale `cutout` to `long_side` pixels, move its corners by up to `perspective` of its size, and rotate it.

    The result is never mirrored.
    """
    # Scaling is a separate step, since a warp that also shrinks would alias.
    scale_factor = max(long_side, MIN_LONG_SIDE) / max(cutout.mask.shape)
    image = scale(cutout.image, scale_factor)
    alpha = scale(cutout.mask * np.uint8(255), scale_factor)
    height, width = alpha.shape
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32) - 0.5
    rotation = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    warped_corners = (corners + rng.uniform(-perspective, perspective, (4, 2)) * (width, height)) @ rotation.T
    warped_corners += MARGIN + 1.5 - warped_corners.min(axis=0)

    canvas_size = tuple(int(extent) + MARGIN + 3 for extent in warped_corners.max(axis=0))
    homography = cv2.getPerspectiveTransform(corners, warped_corners.astype(np.float32))
    image = cv2.warpPerspective(image, homography, canvas_size, borderMode=cv2.BORDER_REPLICATE)
    alpha = cv2.warpPerspective(alpha, homography, canvas_size)[MARGIN:-MARGIN, MARGIN:-MARGIN]
    mask = np.zeros(image.shape[:2], bool)
    mask[MARGIN:-MARGIN, MARGIN:-MARGIN] = alpha >= min(128, alpha.max())
    left, top, right, bottom = mask_box(mask)
    crop = np.s_[top - MARGIN : bottom + MARGIN, left - MARGIN : right + MARGIN]
    return Sprite(image[crop], mask[crop], cutout.label)
