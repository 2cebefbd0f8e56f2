"""Box arithmetic, and crops that transform their labels with the image."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from balgap.imaging.transforms import resize
from balgap.structures import Boxes, Image, Labels, Mask

MIN_VISIBLE_FRACTION = 0.4
"""The fraction of a box's area that must lie inside a crop for the box to remain a label."""


def compute_box_areas(boxes: Boxes) -> NDArray[np.float32]:
    """Return the area of each xyxy box in pixels, which is 0 for an inverted box."""
    return np.prod(np.clip(boxes[..., 2:] - boxes[..., :2], 0, None), axis=-1)


def compute_box_intersections(a: Boxes, b: Boxes) -> NDArray[np.float32]:
    """Return the intersection area of each pair of xyxy boxes, as a len(a) x len(b) matrix."""
    top_left = np.maximum(a[:, None, :2], b[None, :, :2])
    bottom_right = np.minimum(a[:, None, 2:], b[None, :, 2:])
    return compute_box_areas(np.concatenate([top_left, bottom_right], axis=-1))


def box_iou(a: Boxes, b: Boxes) -> NDArray[np.float32]:
    """Return the intersection over union of each pair of xyxy boxes, as a len(a) x len(b) matrix."""
    intersections = compute_box_intersections(a, b)
    unions = compute_box_areas(a)[:, None] + compute_box_areas(b)[None] - intersections
    return intersections / np.maximum(unions, 1e-9)


def mask_box(mask: Mask) -> tuple[int, int, int, int]:
    """Return the bounding box of a nonempty mask as left, top, right and bottom; the last two are exclusive."""
    columns = np.flatnonzero(mask.any(axis=0))
    rows = np.flatnonzero(mask.any(axis=1))
    if not len(rows):
        raise ValueError(f"mask of shape {mask.shape} has no true pixel, so it has no bounding box")
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


@dataclass(frozen=True)
class CropWindow:
    """A rectangle of an image in pixels, and the `width` and `height` to which it is resized."""

    left: int
    top: int
    right: int
    bottom: int
    width: int
    height: int

    @classmethod
    def sample_random(cls, image: Image, size: tuple[int, int], zoom: float, rng: Generator) -> CropWindow:
        """Sample a window with the aspect ratio of `size`, `zoom` times smaller than the largest that fits `image`."""
        image_height, image_width = image.shape[:2]
        scale = min(image_width / size[0], image_height / size[1]) / zoom
        crop_width = max(1, round(size[0] * scale))
        crop_height = max(1, round(size[1] * scale))
        left = round(rng.random() * (image_width - crop_width))
        top = round(rng.random() * (image_height - crop_height))
        return cls(left, top, left + crop_width, top + crop_height, *size)

    def crop(self, image: Image) -> Image:
        """Return the window's pixels, resized to `width` x `height`."""
        return resize(image[self.top : self.bottom, self.left : self.right], self.width, self.height)

    def transform_labels(self, labels: Labels) -> Labels:
        """Transform an image's labels to the crop. A box under `MIN_VISIBLE_FRACTION` becomes an ignore region."""
        scale = np.tile([self.width / (self.right - self.left), self.height / (self.bottom - self.top)], 2)
        offset = np.tile([self.left, self.top], 2)
        boxes = ((np.concatenate([labels.boxes, labels.ignored]) - offset) * scale).astype(np.float32)
        clipped_boxes = np.clip(boxes, 0, np.tile([self.width, self.height], 2)).astype(np.float32)

        label_count = len(labels.boxes)
        is_visible = compute_box_areas(clipped_boxes) > 0
        is_label = is_visible & (compute_box_areas(clipped_boxes) >= MIN_VISIBLE_FRACTION * compute_box_areas(boxes))
        is_label[label_count:] = False
        ignored_boxes = clipped_boxes[is_visible & ~is_label]
        return Labels(clipped_boxes[is_label], labels.classes[is_label[:label_count]], ignored_boxes)
