"""Draws labelled boxes and instance masks on an image."""

import colorsys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont

from balgap.structures.box_types import Boxes
from balgap.structures.images import Image, get_image_size
from balgap.structures.masks import InstanceMasks

if TYPE_CHECKING:
    from balgap.structures.detections import Detections

MASK_OPACITY = 0.4
HUE_STEP = 0.618
"""The golden ratio's fraction, which gives consecutive class indices distant hues."""


def _get_class_color(class_index: int) -> tuple[int, ...]:
    hue = class_index * HUE_STEP % 1
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.7, 1))


def draw_masks(image: Image, masks: InstanceMasks, class_indices: Sequence[int]) -> Image:
    """Return a copy of `image` with each mask tinted in the color of its class. `masks` are in its pixels."""
    canvas = image.copy()
    for index, class_index in enumerate(class_indices):
        left, top, mask = masks.get_crop(index)
        region = canvas[top : top + mask.shape[0], left : left + mask.shape[1]]
        region[mask] = (1 - MASK_OPACITY) * region[mask] + MASK_OPACITY * np.array(_get_class_color(class_index))
    return canvas


def draw_boxes(image: Image, boxes: Boxes, class_indices: Sequence[int], captions: Sequence[str]) -> Image:
    """Return a copy of `image` with each box outlined and captioned in the color of its class."""
    canvas = Pillow.fromarray(image)
    drawing = ImageDraw.Draw(canvas)
    line_width = max(1, round(max(canvas.size) / 300))
    font = ImageFont.load_default(5 + 4 * line_width)
    caption_height = 6 * line_width + 4
    for box, class_index, caption in zip(boxes.tolist(), class_indices, captions, strict=True):
        color = _get_class_color(class_index)
        drawing.rectangle(box, outline=color, width=line_width)
        caption_origin = (box[0] + line_width, max(0, box[1] - caption_height))
        drawing.rectangle(drawing.textbbox(caption_origin, caption, font), fill=color)
        drawing.text(caption_origin, caption, "black", font)
    return np.array(canvas)


def draw_detections(image: Image, detections: Detections, classes: Sequence[str], scale_factor: float = 1) -> Image:
    """Return a copy of `image` with masks, boxes, class names and scores. `scale_factor` maps them to its pixels."""
    class_indices = detections.classes.tolist()
    if detections.masks is not None:
        masks = detections.masks.transform((scale_factor, scale_factor), (0, 0), get_image_size(image))
        image = draw_masks(image, masks, class_indices)
    captions = [f"{classes[index]} {score:.2f}" for index, score in zip(class_indices, detections.scores, strict=True)]
    if detections.track_ids is not None:
        pairs = zip(detections.track_ids, captions, strict=True)
        captions = [f"#{track_id} {caption}" if track_id >= 0 else caption for track_id, caption in pairs]
    return draw_boxes(image, detections.boxes * np.float32(scale_factor), class_indices, captions)
