"""A detector of red and green regions with a real detector's limits: a minimum relative size, and 100 per pass."""

import cv2
import numpy as np
import torch

from balgap import Detections, InstanceMasks, Options, PluginSpec, hookimpl

MAX_SIZE_RATIO = 20
MAX_DETECTIONS = 100


def detect_blobs(image, score=0.9):
    """Return each saturated red (class 0) or green (class 1) connected component, even a truncated one."""
    boxes, classes, grids = [], [], []
    for channel in (0, 1):
        is_foreground = (image[..., channel] > 200) & (image[..., 2] < 50)
        _, components, statistics, _ = cv2.connectedComponentsWithStats(is_foreground.view(np.uint8))
        for index, (left, top, width, height, _) in enumerate(statistics[1:], 1):
            if max(width, height) * MAX_SIZE_RATIO >= max(image.shape):
                boxes.append((left, top, left + width, top + height))
                classes.append(channel)
                grids.append((components[top : top + height, left : left + width] == index) * np.uint8(255))
    boxes = np.float32(boxes).reshape(-1, 4)
    masks = InstanceMasks(tuple(grids), boxes, image.shape[1::-1])
    return Detections(boxes, np.int64(classes), np.full(len(boxes), score, np.float32), masks)[:MAX_DETECTIONS]


class BlobOptions(Options):
    offers_size_options: bool = False
    score: float = 0.9
    object_fraction: float | None = None

    def select_size_options(self, object_fraction, *, fast):
        if not self.offers_size_options:
            return {}
        return {"object_fraction": object_fraction} if fast else {"score": object_fraction + 0.5}


class BlobDetector(torch.nn.Module):
    def __init__(self, options, class_count):
        super().__init__()
        self.options = options
        self.placeholder = torch.nn.Buffer(torch.zeros(1))

    def initialise(self, ctx):
        pass

    def fit(self, cutouts, ctx):
        pass

    def predict(self, image):
        return detect_blobs(image, self.options.score)


@hookimpl
def balgap_detectors():
    impl = f"{__name__}:BlobDetector"
    capabilities = {"needs": frozenset({"seeds"}), "provides": frozenset({"cutouts"})}
    return [PluginSpec("detector", "blob", "Finds red and green regions", impl, BlobOptions, **capabilities)]
