"""GrabCut (Rother et al.), initialised with a rectangle just inside the image's border."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np

from balgap import Image, Mask, resize, shrink

if TYPE_CHECKING:
    from balgap import Context
    from balgap_plugins.masks import GrabCutOptions


class GrabCut:
    """The `grabcut` mask predictor."""

    def __init__(self, options: GrabCutOptions) -> None:
        self.options = options

    def predict(self, one_class: Sequence[Image], ctx: Context) -> list[Mask]:
        """Return a mask for each image, independently of the others."""
        return [self._segment_image(image) for image in one_class]

    def _segment_image(self, image: Image) -> Mask:
        """Return the largest connected component of GrabCut's foreground, at the size of `image`."""
        small_image = shrink(image, self.options.side)
        height, width = small_image.shape[:2]
        left, top = (max(1, round(self.options.margin * length)) for length in (width, height))
        rectangle = (left, top, width - 2 * left, height - 2 * top)
        pixel_labels = np.zeros((height, width), np.uint8)
        cv2.setRNGSeed(0)  # GrabCut's k-means draws from OpenCV's global generator
        cv2.grabCut(small_image, pixel_labels, rectangle, None, None, self.options.iterations, cv2.GC_INIT_WITH_RECT)
        foreground = pixel_labels & 1  # GC_FGD and GC_PR_FGD
        component_count, components, statistics, _ = cv2.connectedComponentsWithStats(foreground)
        if component_count == 1:
            return np.zeros(image.shape[:2], bool)
        largest_component = 1 + statistics[1:, cv2.CC_STAT_AREA].argmax()
        return resize((components == largest_component) * np.uint8(255), image.shape[1], image.shape[0]) > 127
