"""The stage that estimates precision and sets the threshold from the held-out answers."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, NotRequired, TypedDict, cast

import numpy as np

from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.geometry import box_iou
from balgap.metrics.sampled_precision import (
    MIN_CALIBRATION_COUNT,
    MIN_OUTCOME_COUNT,
    PrecisionEstimate,
    calibrate_threshold,
    estimate_precision,
)
from balgap.pipeline.stages.score import ScoreDetections
from balgap.structures import Detections, as_boxes

if TYPE_CHECKING:
    from balgap.datasets.task import ImageFile, ReviewedBox
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext

MATCH_IOU_THRESHOLD = 0.5
MIN_THRESHOLD_FACTOR = 0.5
"""The sample has no detection under this fraction of the default threshold, so no lower one is selected."""


class SampledPrecision(TypedDict):
    """The precision at `threshold` on the held-out answers. A class with no sampled detection is absent."""

    threshold: float
    overall: NotRequired[PrecisionEstimate]
    per_class: dict[str, PrecisionEstimate]


@dataclass(frozen=True, kw_only=True)
class EstimatePrecision(Stage[SampledPrecision]):
    """Gives each of `answers` the final model's score, calibrates a threshold, and counts the correct ones above it."""

    answers: Sequence[ReviewedBox]
    """A random sample of an earlier model's detections, on which no stage has trained."""
    files: Sequence[ImageFile]
    detections: Stage[list[Detections]]
    """The final model's detections on `files`."""
    class_names: Sequence[str]
    default_threshold: float

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Record the calibrated threshold, and the overall and per-class precision at it."""
        detections_by_file = dict(zip(self.files, inputs.read(self.detections), strict=True))
        scores = np.array([_find_score(item, detections_by_file[item.image_file]) for item in self.answers], np.float32)
        classes = np.array([answer.predicted_label for answer in self.answers])
        is_correct = classes == np.array([answer.label for answer in self.answers])
        threshold = calibrate_threshold(scores[scores > 0], is_correct[scores > 0])
        prefix = f"{len(self.answers)} answers of the random sample are held out of training"
        if threshold is None:
            threshold = self.default_threshold
            ctx.note(
                f"{prefix}. They leave the threshold at {threshold:g}: setting it takes {MIN_CALIBRATION_COUNT} "
                f"that the model detects, among them {MIN_OUTCOME_COUNT} correct ones and {MIN_OUTCOME_COUNT} "
                "incorrect ones with lower scores."
            )
        else:
            threshold = max(threshold, MIN_THRESHOLD_FACTOR * self.default_threshold)
            ctx.note(f"{prefix}. They set the threshold to {threshold:g}, from {self.default_threshold:g}.")

        is_detected = scores >= threshold
        per_class = {
            self.class_names[label]: estimate_precision(is_correct[is_detected & (classes == label)])
            for label in np.unique(classes[is_detected]).tolist()
        }
        ctx.log.result = {"threshold": threshold, "per_class": per_class}
        if is_detected.any():
            ctx.log.result["overall"] = estimate_precision(is_correct[is_detected])

    def read_output(self, directory: Path, record: StageRecord) -> SampledPrecision:
        return cast("SampledPrecision", record.result)


@dataclass(frozen=True, kw_only=True)
class ScoreAtSampledThreshold(ScoreDetections):
    """Scores the test images at the threshold that `precision` sets."""

    precision: Stage[SampledPrecision]

    @classmethod
    def from_stage(cls, stage: ScoreDetections, precision: Stage[SampledPrecision]) -> ScoreAtSampledThreshold:
        """Return a stage with the fields of `stage`."""
        return cls(precision=precision, **{item.name: getattr(stage, item.name) for item in fields(stage) if item.init})

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Run `ScoreDetections` with `threshold` replaced by that of `precision`."""
        calibrated_stage = replace(self, threshold=inputs.read(self.precision)["threshold"])
        ScoreDetections.run(calibrated_stage, output_directory, inputs, ctx)


def _find_score(answer: ReviewedBox, detections: Detections) -> float:
    """Return the highest score among the `detections` that match the box and the class of the question, or 0."""
    is_match = box_iou(as_boxes(answer.xyxy), detections.boxes)[0] >= MATCH_IOU_THRESHOLD
    return float(detections.scores[is_match & (detections.classes == answer.predicted_label)].max(initial=0))
