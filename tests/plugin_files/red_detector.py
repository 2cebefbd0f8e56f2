"""A detector of red rectangles that counts its training steps, and a postprocessor that counts its cutouts."""

import cv2
import numpy as np
import torch

from balgap import Detections, PluginSpec, hookimpl


class RedDetector(torch.nn.Module):
    def __init__(self, options, class_count):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.step_count = torch.nn.Buffer(torch.zeros(()))

    def initialise(self, ctx):
        pass

    def optimizer(self, parameters, steps):
        optimizer = torch.optim.SGD(parameters, lr=0.1)
        return optimizer, torch.optim.lr_scheduler.ConstantLR(optimizer)

    def losses(self, batch):
        self.step_count += 1
        return {"loss_weight": self.weight.square()}, None

    def fit(self, cutouts, ctx):
        """As a closed-form detector, count the cutouts instead."""
        self.step_count += len(cutouts)

    def predict(self, image):
        """Return each connected red region as class 0, with its red level over 255 as the score."""
        is_red = image[..., 0].astype(int) - image[..., 1] > 60
        regions = cv2.connectedComponentsWithStats(is_red.astype(np.uint8))[2][1:]
        boxes = np.float32([[x, y, x + width, y + height] for x, y, width, height, _ in regions]).reshape(-1, 4)
        scores = np.float32([image[y + height // 2, x + width // 2, 0] / 255 for x, y, width, height, _ in regions])
        return Detections(boxes, np.zeros(len(boxes), np.int64), scores)


@hookimpl
def balgap_detectors():
    impl = f"{__name__}:RedDetector"
    return [
        PluginSpec("detector", "red", "Finds red rectangles", impl, provides=frozenset({"trainable"})),
        PluginSpec("detector", "red-match", "Finds red rectangles", impl, provides=frozenset({"cutouts"})),
    ]


class CountingPostprocessor(torch.nn.Module):
    def __init__(self, options, class_count):
        super().__init__()
        self.counts = torch.nn.Buffer(torch.zeros(2))

    def fit(self, cutouts, negatives, ctx):
        self.counts += torch.tensor([len(cutouts), len(negatives)])

    def refine_detections(self, image, detections, detector):
        return detections


@hookimpl
def balgap_postprocessors():
    impl = f"{__name__}:CountingPostprocessor"
    return [PluginSpec("post", "counting", "Counts its cutouts and negatives", impl, api=2, threshold=0.5)]
