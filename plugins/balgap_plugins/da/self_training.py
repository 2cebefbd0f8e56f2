"""Self-training, and its baselines: equally long training without target images, and no adaptation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from balgap import Detections, Labels, box_iou

if TYPE_CHECKING:
    from balgap import Context, Detector, Options, Trainable, Training
    from balgap_plugins.da import ContinueOptions, SelfTrainOptions

DUPLICATE_IOU_THRESHOLD = 0.5


@dataclass
class NoAdaptation:
    options: Options

    def refine(self, model: Detector, training: Training, ctx: Context) -> None:
        """Leave `model` unchanged."""


@dataclass
class ContinuedTraining:
    options: ContinueOptions

    def refine(self, model: Trainable, training: Training, ctx: Context) -> None:
        """Train `model` for `options.rounds` more learning rate cycles on the source images."""
        for _ in range(self.options.rounds):
            training.fit(model, self.options.steps, rate=self.options.rate)


@dataclass
class SelfTraining:
    options: SelfTrainOptions

    def refine(self, model: Trainable, training: Training, ctx: Context) -> None:
        """In each round, pseudo-label the target images with `model`, and train it on them and the source images."""
        options = self.options
        for round_index in range(options.rounds):
            pseudo_labels = [
                create_pseudo_labels(detections, score_threshold=options.threshold, ignore_threshold=options.doubt)
                for detections in training.detect_target(model)
            ]
            ctx.record(round_index, pseudo_labels=sum(len(labels.boxes) for labels in pseudo_labels))
            training.fit(model, options.steps, rate=options.rate, pseudo=pseudo_labels, mix=options.mix)


def find_best_overlapping(detections: Detections) -> NDArray[np.bool_]:
    """Return whether each detection has the highest score among those of any class that overlap it."""
    overlaps = box_iou(detections.boxes, detections.boxes) >= DUPLICATE_IOU_THRESHOLD
    has_higher_score = detections.scores[None, :] > detections.scores[:, None]
    return ~(overlaps & has_higher_score).any(axis=1)


def create_pseudo_labels(detections: Detections, *, score_threshold: float, ignore_threshold: float) -> Labels:
    """Convert a model's detections on one image to training labels.

    After class-agnostic NMS, `score >= score_threshold` gives a label and `score >= ignore_threshold` an ignore region.
    """
    candidates = detections[detections.scores >= min(ignore_threshold, score_threshold)]
    candidates = candidates[find_best_overlapping(candidates)]

    is_confident = candidates.scores >= score_threshold
    return Labels(candidates.boxes[is_confident], candidates.classes[is_confident], candidates.boxes[~is_confident])
