"""Scores detections by COCO's and VOC's AP, overall and per class, in percent."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, get_args

import numpy as np

from balgap.metrics import coco, voc
from balgap.structures import Detections, as_boxes
from balgap.structures.scores import DatasetScores, MetricName, Scores

if TYPE_CHECKING:
    from balgap.config.settings import Score
    from balgap.datasets.task import Annotation, Sample

METRIC_KEYS: tuple[MetricName, ...] = get_args(MetricName.__value__)


def score_detections(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: Sequence[str],
    settings: Score,
    threshold: float | None = None,
) -> DatasetScores:
    """Score each sample's `detections` against its annotations.

    Returns the mean of each metric, `per_class` and the curves `precision_by_recall`. A class with no ground-truth
    box is left out. With a score `threshold`, precision and recall at that threshold are included.
    Mask AP is included if the detections and at least half of the annotations have masks.
    """
    precision = coco.compute_precision(samples, detections, len(classes))
    mask_precision = None
    if _can_score_masks(samples, detections):
        mask_precision = coco.compute_precision(samples, detections, len(classes), "segm")
    per_class: dict[str, dict[MetricName, float]] = {}
    curves = {}
    for label, name in enumerate(classes):
        if precision[0, 0, label] < 0:
            continue
        metrics: dict[MetricName, float] = {
            "map50": precision[0, :, label].mean(),
            "map": precision[:, :, label].mean(),
        }
        metrics |= _compute_voc_metrics(samples, detections, label, settings, threshold)
        if mask_precision is not None and mask_precision[0, 0, label] >= 0:
            metrics["mask_map50"] = mask_precision[0, :, label].mean()
            metrics["mask_map"] = mask_precision[:, :, label].mean()
        per_class[name] = {key: 100 * float(value) for key, value in metrics.items()}
        curves[name] = precision[0, ::2, label].round(3).tolist()

    means: dict[MetricName, float] = {}
    for key in METRIC_KEYS:
        values = [metrics[key] for metrics in per_class.values() if key in metrics]
        if values:
            means[key] = float(np.mean(values))
    rounded = {name: _round_scores(metrics) for name, metrics in per_class.items()}
    return {**_round_scores(means), "per_class": rounded, "precision_by_recall": curves}


def describe_mask_coverage(samples: Sequence[Sample], detections: Sequence[Detections]) -> list[str]:
    """Return a note if the detections have masks, and the labels have them for only some of the objects."""
    has_segmentations = any(item.segmentation for sample in samples for item in sample.annotations)
    if not has_segmentations or not _has_masks(detections):
        return []
    mask_count, object_count = _count_true_masks(samples)
    if mask_count == object_count:
        return []
    consequence = "Mask AP ignores them" if _can_score_masks(samples, detections) else "So mask AP is not reported"
    return [
        f"{object_count - mask_count} of {object_count} test objects have no mask that fits their image. {consequence}."
    ]


def _round_scores(metrics: Mapping[MetricName, float]) -> Scores:
    scores: Scores = {}
    for key, value in metrics.items():
        scores[key] = round(value, 2)
    return scores


def _has_masks(detections: Sequence[Detections]) -> bool:
    """Return whether the detections come with masks: some image has the field, and every detection has one."""
    has_any_masks = any(item.masks is not None for item in detections)
    return has_any_masks and all(item.masks is not None for item in detections if len(item))


def _count_true_masks(samples: Sequence[Sample]) -> tuple[int, int]:
    """Return the number of scored objects that have a valid mask, and the number of all scored objects."""
    has_mask = [
        coco.has_valid_mask(sample, annotation)
        for sample in samples
        for annotation in sample.annotations
        if annotation.label >= 0 and not annotation.crowd
    ]
    return sum(has_mask), len(has_mask)


def _can_score_masks(samples: Sequence[Sample], detections: Sequence[Detections]) -> bool:
    """Return whether the detections have masks, and at least half of the scored objects have a valid one."""
    if not _has_masks(detections):
        return False
    mask_count, object_count = _count_true_masks(samples)
    return 2 * mask_count >= object_count > 0


def _compute_voc_metrics(
    samples: Sequence[Sample], detections: Sequence[Detections], label: int, settings: Score, threshold: float | None
) -> dict[MetricName, float]:
    """Return those of VOC's AP, recall and precision that are defined for the class `label`, from 0 to 1."""
    ground_truth = []
    for sample in samples:
        annotations = [annotation for annotation in sample.annotations if annotation.label == label]
        is_difficult = np.array([_is_difficult(annotation, settings) for annotation in annotations], bool)
        ground_truth.append((as_boxes([annotation.xyxy for annotation in annotations]), is_difficult))
    positive_count = sum(int((~is_difficult).sum()) for _, is_difficult in ground_truth)
    if not positive_count:
        return {}

    class_detections = [image_detections[image_detections.classes == label] for image_detections in detections]
    scores, is_true_positive = voc.match_detections(
        ground_truth, [(item.boxes, item.scores) for item in class_detections]
    )
    eleven_points = settings.voc == "11-point"
    metrics: dict[MetricName, float] = {
        "voc_map50": voc.compute_average_precision(is_true_positive, positive_count, eleven_points=eleven_points)
    }
    if threshold is not None:
        is_true_positive = is_true_positive[scores >= threshold]
        metrics["recall"] = is_true_positive.sum() / positive_count
        if len(is_true_positive):
            metrics["precision"] = is_true_positive.mean()
    return metrics


def _is_difficult(annotation: Annotation, settings: Score) -> bool:
    """Return whether VOC's AP ignores `annotation`: a crowd, marked as difficult, or under `settings.min_box`."""
    left, top, right, bottom = annotation.xyxy
    short_side, long_side = sorted((right - left, bottom - top))
    is_too_small = long_side < settings.min_box[0] or short_side < settings.min_box[1]
    return annotation.crowd or annotation.difficult or is_too_small
