"""A detector and a promptable mask predictor for rectangles on a black image."""

import cv2
import numpy as np
import torch

from balgap import Detections, InstanceMasks, PluginSpec, hookimpl, mask_box


def list_rectangles(image):
    """Return the mask of each connected region that is not black."""
    count, labels = cv2.connectedComponents((image.max(axis=2) > 0).astype(np.uint8))
    return [labels == label for label in range(1, count)]


class RectangleDetector(torch.nn.Module):
    """A rectangle's red value is its score. A green value over 127 means class 1."""

    def __init__(self, options, class_count):
        super().__init__()
        self.placeholder = torch.nn.Buffer(torch.zeros(1))

    def initialise(self, ctx):
        pass

    def fit(self, scenes, ctx):
        pass

    def predict(self, image):
        masks = list_rectangles(image)
        colours = np.float32([image[mask][0] for mask in masks]).reshape(-1, 3)
        return Detections(
            np.float32([mask_box(mask) for mask in masks]).reshape(-1, 4),
            (colours[:, 1] > 127).astype(np.int64),
            colours[:, 0] / 255,
            InstanceMasks.from_arrays(masks, image.shape[1::-1]),
        )


class RectangleSegmenter:
    def __init__(self, image):
        self.image = image

    def segment(self, *, box=None, points=(), background_points=()):
        selected_points = [*points, *([np.reshape(box, (2, 2)).mean(axis=0)] if box else [])]
        result = np.zeros(self.image.shape[:2], bool)
        for mask in list_rectangles(self.image):
            is_selected = any(mask[int(y), int(x)] for x, y in selected_points)
            if is_selected and not any(mask[int(y), int(x)] for x, y in background_points):
                result |= mask
        return result


class RectangleMasks:
    def __init__(self, options):
        pass

    def predict(self, one_class, ctx):
        return [image.max(axis=2) > 0 for image in one_class]

    def create_segmenter(self, image, ctx):
        return RectangleSegmenter(image)


@hookimpl
def balgap_detectors():
    return [PluginSpec("detector", "rectangles", "Finds rectangles", f"{__name__}:RectangleDetector")]


@hookimpl
def balgap_mask_predictors():
    impl = f"{__name__}:RectangleMasks"
    return [PluginSpec("mask", "rectangles", "Masks rectangles", impl, provides=frozenset({"prompts"}))]
