"""Segments given boxes with any mask predictor."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from balgap.contracts import MaskPredictor, build_plugin
from balgap.contracts.generation import PromptableMaskPredictor
from balgap.structures import Image, Mask
from balgap_registry.capabilities import Capability
from balgap_registry.plugin_registry import ConfiguredPlugin

if TYPE_CHECKING:
    from balgap.contracts import Context

CROP_MARGIN = 0.15
"""The context around a box that a predictor without prompts receives, as a fraction of the box's size."""


class BoxSegmenter:
    """Prompts a predictor that provides "prompts", and gives any other a crop around the box."""

    def __init__(self, plugin: ConfiguredPlugin) -> None:
        self.predictor = build_plugin(plugin, MaskPredictor)
        self._accepts_prompts = Capability.PROMPTS in plugin.provides

    def segment_boxes(self, image: Image, boxes: Sequence[Sequence[float]], ctx: Context) -> list[Mask]:
        """Return a mask of the size of `image` for each xyxy box. A mask may be empty."""
        if not self._accepts_prompts:
            return [self._segment_crop(image, box, ctx) for box in boxes]
        segmenter = cast("PromptableMaskPredictor", self.predictor).create_segmenter(image, ctx)
        return [segmenter.segment(box=(left, top, right, bottom)) for left, top, right, bottom in boxes]

    def _segment_crop(self, image: Image, box: Sequence[float], ctx: Context) -> Mask:
        """Return a mask of the image's size, predicted on a crop around the xyxy `box`."""
        margins = CROP_MARGIN * np.subtract(box[2:], box[:2]) + 2
        left, top = np.floor(box[:2] - margins).clip(0).astype(int)
        right, bottom = np.ceil(box[2:] + margins).astype(int)
        mask = np.zeros(image.shape[:2], bool)
        (mask[top:bottom, left:right],) = self.predictor.predict([image[top:bottom, left:right].copy()], ctx)
        return mask
