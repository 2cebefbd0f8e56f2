"""The stage that scores detections on the test images, and visualizes the worst errors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.geometry import box_iou
from balgap.imaging.io import read_image
from balgap.imaging.visualization import contact_sheet, spread
from balgap.structures import Boxes, Detections, Image, as_boxes
from balgap.structures.drawing import draw_boxes, draw_detections
from balgap.structures.scores import DatasetScores

if TYPE_CHECKING:
    from balgap.config.settings import Score
    from balgap.datasets.task import Sample
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext

PREVIEW_COUNT = 12
PREVIEW_IMAGE_SIZE = 480
MATCH_IOU_THRESHOLD = 0.5


@dataclass(frozen=True)
class DetectionError:
    """A false negative or a false positive."""

    severity: float
    """For a false negative, its relative width minus its best score. For a false positive, its score."""
    sample: Sample
    class_index: int
    box: Boxes
    caption: str

    def draw(self) -> Image:
        """Return the downscaled test image with this error's box."""
        image, scale = _read_preview(self.sample)
        return draw_boxes(image, self.box * scale, [self.class_index], [self.caption])


@dataclass(frozen=True, kw_only=True)
class ScoreDetections(Stage[DatasetScores]):
    """Outputs the mean and per-class scores, under the keys of `result.json`."""

    detections: Stage[list[Detections]]
    samples: Sequence[Sample]
    class_names: Sequence[str]
    settings: Score
    threshold: float
    """The model's minimum score, at which precision and recall are measured and the visualizations are drawn."""
    segmentations: Sequence[object] = field(init=False)
    """The annotations' masks, which the cache key of a `Sample` does not cover."""
    file_names: Sequence[str] = field(init=False)
    """The captions of the visualizations, which it does not cover either."""

    def __post_init__(self) -> None:
        segmentations = [annotation.segmentation for sample in self.samples for annotation in sample.annotations]
        object.__setattr__(self, "segmentations", segmentations)
        object.__setattr__(self, "file_names", [sample.image_file.path.name for sample in self.samples])

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        """Record the scores, and draw grids of detections, false negatives and false positives."""
        from balgap.metrics.scores import describe_mask_coverage, score_detections

        detections_per_image = inputs.read(self.detections)
        metrics = score_detections(self.samples, detections_per_image, self.class_names, self.settings, self.threshold)
        ctx.log.result = dict(metrics)
        for note in describe_mask_coverage(self.samples, detections_per_image):
            ctx.note(note)
        unscored_classes = [name for name in self.class_names if name not in metrics["per_class"]]
        if unscored_classes:
            ctx.note(f"Left out of the mean, since the test set has no box of them: {', '.join(unscored_classes)}.")

        pairs = list(zip(self.samples, detections_per_image, strict=True))
        preview_pairs = spread(pairs, PREVIEW_COUNT)
        previews = [self._draw_detections(sample, detections) for sample, detections in preview_pairs]
        captions = [sample.image_file.path.name for sample, _ in preview_pairs]
        ctx.picture("detections", contact_sheet(previews, 3, 420, captions=captions))
        for name, find_errors in (("misses", self._find_false_negatives), ("false-alarms", self._find_false_positives)):
            errors = [error for sample, detections in pairs for error in find_errors(sample, detections)]
            errors.sort(key=lambda error: -error.severity)
            if errors:
                previews = [error.draw() for error in errors[:PREVIEW_COUNT]]
                captions = [error.sample.image_file.path.name for error in errors[:PREVIEW_COUNT]]
                ctx.picture(name, contact_sheet(previews, 4, 300, captions=captions))

    def read_output(self, directory: Path, record: StageRecord) -> DatasetScores:
        """Return the recorded scores, in percent."""
        return cast("DatasetScores", record.result)

    def _draw_detections(self, sample: Sample, detections: Detections) -> Image:
        image, scale = _read_preview(sample)
        return draw_detections(image, detections[detections.scores >= self.threshold], self.class_names, scale)

    def _find_false_negatives(self, sample: Sample, detections: Detections) -> list[DetectionError]:
        """Return the scored annotations that no detection of at least `threshold` matches."""
        errors = []
        for annotation, is_match in zip(sample.annotations, _match_annotations(sample, detections).T, strict=True):
            best_score = detections.scores[is_match].max(initial=0)
            if annotation.label >= 0 and not annotation.crowd and best_score < self.threshold:
                severity = (annotation.xyxy[2] - annotation.xyxy[0]) / sample.image_file.width - best_score
                caption = self.class_names[annotation.label]
                errors.append(DetectionError(severity, sample, annotation.label, as_boxes(annotation.xyxy), caption))
        return errors

    def _find_false_positives(self, sample: Sample, detections: Detections) -> list[DetectionError]:
        """Return the detections of at least `threshold` that match no annotation of their class."""
        is_matched = _match_annotations(sample, detections).any(axis=1)
        unmatched = detections[~is_matched & (detections.scores >= self.threshold)]
        return [
            DetectionError(float(score), sample, int(label), as_boxes(box), f"{self.class_names[label]} {score:.2f}")
            for box, label, score in zip(unmatched.boxes, unmatched.classes, unmatched.scores, strict=True)
        ]


def _match_annotations(sample: Sample, detections: Detections) -> np.ndarray:
    """Return a detections x annotations matrix that is true for overlapping boxes of the same class."""
    annotation_classes = np.array([annotation.label for annotation in sample.annotations])
    annotation_boxes = as_boxes([annotation.xyxy for annotation in sample.annotations])
    is_same_class = detections.classes[:, None] == annotation_classes[None]
    return is_same_class & (box_iou(detections.boxes, annotation_boxes) >= MATCH_IOU_THRESHOLD)


def _read_preview(sample: Sample) -> tuple[Image, float]:
    """Return the sample's downscaled image and its scale factor."""
    image = read_image(sample.image_file.path, PREVIEW_IMAGE_SIZE)
    return image, image.shape[1] / sample.image_file.width
