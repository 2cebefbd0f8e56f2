"""Combines a user's answers with a model's detections into training labels for target images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from balgap.datasets.task import ReviewedBox
from balgap.imaging.geometry import box_iou, compute_box_areas, compute_box_intersections
from balgap.metrics.logits import compute_logits
from balgap.structures import Boxes, Detections, Labels, as_boxes

MATCH_IOU_THRESHOLD = 0.5
DUPLICATE_IOU_THRESHOLD = 0.7
"""Two detections, or two answers, with this IoU are about the same object."""
MAX_NEGATIVE_OVERLAP = 0.5
"""The largest fraction of the smaller box that a negative may share with a probable object."""
TOP_SCORE_COUNT = 5
POSITIVE_MARGIN = 2
"""A detection is a pseudo-label if its logit is within this of the mean of its class's `TOP_SCORE_COUNT` highest."""
IGNORE_MARGIN = 3.5


@dataclass(frozen=True)
class ImageFeedback:
    """What is learned from one target image, in its full-size pixels."""

    labels: Labels
    confirmed: list[ReviewedBox]
    negatives: list[ReviewedBox]
    """The rejected boxes that show no part of a probable object."""
    pseudo_labels: Detections


def combine_feedback(
    answers_per_image: Sequence[Sequence[ReviewedBox]],
    detections_per_image: Sequence[Detections],
    class_count: int,
    score_threshold: float,
) -> list[ImageFeedback]:
    """Label each image by its answers and, where there is none, by its confident detections.

    A held-out box is an ignore region, and nothing that overlaps it is learned from. `score_threshold` is that of the
    model that gave the detections.
    """
    unanswered = [
        detections[~_find_matches(detections.boxes, _get_boxes(answers))]
        for answers, detections in zip(answers_per_image, detections_per_image, strict=True)
    ]
    training_answers = [_select_training_answers(answers) for answers in answers_per_image]
    class_thresholds = _compute_class_thresholds(training_answers, detections_per_image, class_count, score_threshold)
    return [
        _label_image(answers, trained, detections, candidates, class_thresholds, score_threshold)
        for answers, trained, detections, candidates in zip(
            answers_per_image, training_answers, detections_per_image, unanswered, strict=True
        )
    ]


def _select_training_answers(answers: Sequence[ReviewedBox]) -> list[ReviewedBox]:
    """Return the last answer about each object, except for the objects that are held out."""
    boxes = _get_boxes(answers)
    is_held_out = _find_matches(boxes, _get_boxes([answer for answer in answers if answer.is_held_out]))
    is_superseded = np.triu(box_iou(boxes, boxes) >= DUPLICATE_IOU_THRESHOLD, 1).any(axis=1)
    return [answer for answer, is_unused in zip(answers, is_held_out | is_superseded, strict=True) if not is_unused]


def _compute_class_thresholds(
    answers_per_image: Sequence[Sequence[ReviewedBox]],
    detections_per_image: Sequence[Detections],
    class_count: int,
    score_threshold: float,
) -> NDArray[np.float64]:
    """Return classes x 2: the minimum logit of a pseudo-label and of an ignore region.

    A class gets no pseudo-labels unless it is present: confirmed once, or else never rejected and scoring high.
    """
    plausible_parts = []
    for answers, detections in zip(answers_per_image, detections_per_image, strict=True):
        is_match = box_iou(detections.boxes, _get_boxes(answers)) >= MATCH_IOU_THRESHOLD
        is_other_class = detections.classes[:, None] != np.array([answer.label for answer in answers], np.int64)
        plausible_parts.append(detections[~(is_match & is_other_class).any(axis=1)])
    classes = np.concatenate([part.classes for part in plausible_parts])
    logits = compute_logits(np.concatenate([part.scores for part in plausible_parts]))
    confirmed_classes = {answer.label for answers in answers_per_image for answer in answers}
    asked_classes = {answer.predicted_label for answers in answers_per_image for answer in answers}

    threshold_logit = float(compute_logits(np.array(score_threshold)))
    thresholds = np.tile([np.inf, threshold_logit], (class_count, 1))
    for label in np.unique(classes).tolist():
        top_logit = np.sort(logits[classes == label])[-TOP_SCORE_COUNT:].mean()
        if label in confirmed_classes or (label not in asked_classes and top_logit >= threshold_logit):
            thresholds[label, 0] = top_logit - POSITIVE_MARGIN
        thresholds[label, 1] = min(top_logit - IGNORE_MARGIN, threshold_logit)
    return thresholds


def _label_image(
    answers: Sequence[ReviewedBox],
    training_answers: Sequence[ReviewedBox],
    detections: Detections,
    unanswered: Detections,
    class_thresholds: NDArray[np.float64],
    score_threshold: float,
) -> ImageFeedback:
    """Combine one image's answers and detections into labels, ignore regions and negatives."""
    confirmed = [answer for answer in training_answers if answer.label >= 0]
    held_out_boxes = _get_boxes([answer for answer in answers if answer.is_held_out])
    candidates = _suppress_duplicates(unanswered)
    logits = compute_logits(candidates.scores)
    is_inside_answer = (_compute_overlaps(candidates.boxes, _get_boxes(answers)) > MAX_NEGATIVE_OVERLAP).any(axis=1)
    is_positive = (logits >= class_thresholds[candidates.classes, 0]) & ~is_inside_answer
    is_ignored = (logits >= class_thresholds[candidates.classes, 1]) & ~is_positive
    pseudo_labels = candidates[is_positive]
    boxes = np.concatenate([_get_boxes(confirmed), pseudo_labels.boxes])
    classes = np.concatenate([np.array([answer.label for answer in confirmed], np.int64), pseudo_labels.classes])

    is_probable = (candidates.scores >= score_threshold) | (logits >= class_thresholds[candidates.classes, 0])
    object_boxes = np.concatenate([_get_boxes(confirmed), held_out_boxes, candidates.boxes[is_probable]])
    confident = detections[detections.scores >= score_threshold]
    negatives, ambiguous = [], []
    for answer in training_answers:
        if answer.label >= 0:
            continue
        box = as_boxes(answer.xyxy)
        if _find_matches(box, confident.boxes[confident.classes != answer.predicted_label])[0]:
            ambiguous.append(answer)  # it may show that other class
        elif not (_compute_overlaps(box, object_boxes) > MAX_NEGATIVE_OVERLAP).any():
            negatives.append(answer)
    ignored = np.concatenate([held_out_boxes, candidates.boxes[is_ignored], _get_boxes(ambiguous)])
    return ImageFeedback(Labels(boxes, classes, ignored), confirmed, negatives, pseudo_labels)


def _suppress_duplicates(detections: Detections) -> Detections:
    """Return the detections that no detection of a higher score duplicates, whatever its class."""
    ranked = detections.sort_by_score()
    return ranked[~np.triu(box_iou(ranked.boxes, ranked.boxes) >= DUPLICATE_IOU_THRESHOLD, 1).any(axis=0)]


def _find_matches(boxes: Boxes, other_boxes: Boxes) -> NDArray[np.bool_]:
    """Return whether each of `boxes` has `MATCH_IOU_THRESHOLD` with any of `other_boxes`."""
    return np.any(box_iou(boxes, other_boxes) >= MATCH_IOU_THRESHOLD, axis=1)


def _compute_overlaps(boxes: Boxes, other_boxes: Boxes) -> NDArray[np.float32]:
    """Return each pair's intersection as a fraction of its smaller box."""
    smaller_areas = np.minimum(compute_box_areas(boxes)[:, None], compute_box_areas(other_boxes))
    return compute_box_intersections(boxes, other_boxes) / np.maximum(smaller_areas, 1e-9)


def _get_boxes(answers: Sequence[ReviewedBox]) -> Boxes:
    return as_boxes([answer.xyxy for answer in answers])
