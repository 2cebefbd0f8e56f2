"""A mask predictor that returns its prompt's box, or a fixed rectangle without a prompt."""

import numpy as np

from balgap import PluginSpec, hookimpl


class BoxSegmenter:
    def __init__(self, image):
        self.shape = image.shape[:2]

    def segment(self, *, box=None, points=(), background_points=()):
        left, top, right, bottom = np.round(box).astype(int)
        mask = np.zeros(self.shape, bool)
        mask[top:bottom, left:right] = True
        return mask


class BoxMasks:
    def __init__(self, options):
        pass

    def predict(self, images, ctx):
        return [BoxSegmenter(image).segment(box=(5, 5, 25, 25)) for image in images]

    def create_segmenter(self, image, ctx):
        return BoxSegmenter(image)


@hookimpl
def balgap_mask_predictors():
    return [PluginSpec("mask", "box", "Rectangular masks", f"{__name__}:BoxMasks", provides=frozenset({"prompts"}))]
