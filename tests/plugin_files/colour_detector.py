"""A detector of red and green rectangles that records its training batches, and a refiner that self-trains it."""

import json
from pathlib import Path

import numpy as np
import torch

from balgap import Detections, Labels, Options, PluginSpec, hookimpl, mask_box

RED, GREEN = 0, 1
"""Channel indices. A red rectangle becomes a pseudo-label, and a green one an ignore region."""
SCORES = {RED: 0.9, GREEN: 0.3}


def find_rectangle(image, channel):
    """Return the box of the pixels in which `channel` dominates, or None. Blurred edges count from half contrast."""
    contrast = image[..., channel].astype(int) - image[..., 2]
    if contrast.max() < 50:
        return None
    return [float(value) for value in mask_box(contrast > contrast.max() / 2)]


class ColourDetector(torch.nn.Module):
    def __init__(self, options, class_count):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.training_samples = []

    def initialise(self, ctx):
        pass

    def optimizer(self, parameters, steps):
        optimizer = torch.optim.SGD(parameters, lr=0.1)
        return optimizer, torch.optim.lr_scheduler.ConstantLR(optimizer)

    def losses(self, batch):
        for image, labels in zip(batch.images.permute(0, 2, 3, 1).cpu().numpy(), batch.labels, strict=True):
            rectangles = {"red": find_rectangle(image, RED), "green": find_rectangle(image, GREEN)}
            label_lists = {name: getattr(labels, name).tolist() for name in ("boxes", "classes", "ignored")}
            self.training_samples.append(rectangles | label_lists)
        return {"loss_weight": self.weight.square()}, None

    def predict(self, image):
        boxes = {channel: find_rectangle(image, channel) for channel in SCORES}
        channels = [channel for channel, box in boxes.items() if box]
        return Detections(
            np.float32([boxes[channel] for channel in channels]).reshape(-1, 4),
            np.ones(len(channels), np.int64),
            np.float32([SCORES[channel] for channel in channels]),
        )


class RecorderOptions(Options):
    output_path: str = ""
    """The JSON file to write. A `Path` option would be read as an input."""


class Recorder:
    def __init__(self, options):
        self.output_path = Path(options.output_path)

    def refine(self, model, training, ctx):
        target_detections = training.detect_target(model)
        target_images = [
            {
                "red": find_rectangle(image, RED),
                "green": find_rectangle(image, GREEN),
                "boxes": detections.boxes.tolist(),
            }
            for image, detections in zip(training.target, target_detections, strict=True)
        ]
        pseudo_labels = [
            Labels(detections.boxes[:1], detections.classes[:1], detections.boxes[1:])
            for detections in target_detections
        ]
        training.fit(model, 12, pseudo=pseudo_labels, mix=1)
        record = {"target_images": target_images, "training_samples": model.training_samples}
        self.output_path.write_text(json.dumps(record))


@hookimpl
def balgap_detectors():
    impl = f"{__name__}:ColourDetector"
    return [PluginSpec("detector", "colour", "Finds coloured rectangles", impl, provides=frozenset({"trainable"}))]


@hookimpl
def balgap_adapters():
    impl = f"{__name__}:Recorder"
    needs = frozenset({"target", "trainable"})
    return [PluginSpec("da", "recorder", "Records self-training", impl, RecorderOptions, needs=needs)]
