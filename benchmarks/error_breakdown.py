"""Assigns each detection error a type, after TIDE (Bolya et al., 2020), and measures what each type costs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from balgap import Detections
from balgap.datasets.task import Sample
from balgap.imaging.geometry import box_iou, compute_box_areas, compute_box_intersections
from balgap.metrics.voc import compute_average_precision

FOREGROUND_IOU = 0.5
BACKGROUND_IOU = 0.1
CORRECT = "correct"
ERROR_TYPES = ("localization", "class", "duplicate", "background", "miss")

type ObjectId = tuple[int, int]
"""The index of an image, and of a ground-truth box in it."""


@dataclass(frozen=True)
class _Outcome:
    """One detection: `kind` is CORRECT or an error type, and `object_id` is the ground-truth box it belongs to."""

    kind: str
    label: int
    score: float
    object_id: ObjectId | None


class ErrorBreakdown:
    """The outcome of every detection on a labelled set. A detection inside a crowd box of its class is ignored.

    An unmatched detection is, in this order: a duplicate (IoU >= 0.5 with a matched box of its class), a class error
    (IoU >= 0.5 with a box of another class), a localization error (IoU >= 0.1 with a box of its class), or background.
    A miss is an object that has neither a correct detection nor a class or localization error.
    """

    def __init__(self, samples: Sequence[Sample], detections_per_image: Sequence[Detections]) -> None:
        self._object_labels: dict[ObjectId, int] = {}
        self._outcomes: list[_Outcome] = []
        for image_index, (sample, detections) in enumerate(zip(samples, detections_per_image, strict=True)):
            self._add_image(image_index, sample, detections.sort_by_score())
        self._outcomes.sort(key=lambda outcome: -outcome.score)

    def count_outcomes(self, threshold: float) -> dict[str, int]:
        """Return the number of correct detections, and of errors of each type, at a score `threshold`."""
        outcomes = [outcome for outcome in self._outcomes if outcome.score >= threshold]
        counts = Counter(outcome.kind for outcome in outcomes)
        counts["miss"] = len(self._object_labels.keys() - {outcome.object_id for outcome in outcomes})
        return {kind: counts[kind] for kind in (CORRECT, *ERROR_TYPES)}

    def compute_gains(self) -> dict[str, float]:
        """Return the points of VOC's mAP at an IoU of 0.5 that correcting all errors of one type would add."""
        base_map = self._compute_map(None)
        return {kind: self._compute_map(kind) - base_map for kind in ERROR_TYPES}

    def _add_image(self, image_index: int, sample: Sample, detections: Detections) -> None:
        labels = sample.create_labels()
        self._object_labels |= {(image_index, index): int(label) for index, label in enumerate(labels.classes)}
        crowd_classes = np.array([item.label for item in sample.annotations if item.crowd and item.label >= 0])
        areas = np.maximum(compute_box_areas(detections.boxes), 1e-9)
        crowd_coverages = compute_box_intersections(detections.boxes, labels.ignored) / areas[:, None]
        is_matched = np.zeros(len(labels.classes), bool)
        for index, ious in enumerate(box_iou(detections.boxes, labels.boxes)):
            label = int(detections.classes[index])
            is_same_class = labels.classes == label
            rules = (
                (CORRECT, is_same_class & ~is_matched, FOREGROUND_IOU),
                ("duplicate", is_same_class, FOREGROUND_IOU),
                ("class", ~is_same_class, FOREGROUND_IOU),
                ("localization", is_same_class, BACKGROUND_IOU),
            )
            kind, object_id = "background", None
            for rule_kind, is_candidate, min_iou in rules:
                candidate_ious = ious * is_candidate
                if candidate_ious.max(initial=0) >= min_iou:
                    kind, object_id = rule_kind, (image_index, int(candidate_ious.argmax()))
                    break
            if kind == CORRECT and object_id:
                is_matched[object_id[1]] = True
            elif (crowd_coverages[index][crowd_classes == label] >= FOREGROUND_IOU).any():
                continue
            self._outcomes.append(_Outcome(kind, label, float(detections.scores[index]), object_id))

    def _compute_map(self, corrected_kind: str | None) -> float:
        """An error of `corrected_kind` becomes a true positive if its object has none, and is removed otherwise."""
        matched_ids = {outcome.object_id for outcome in self._outcomes if outcome.kind == CORRECT}
        matches_by_label: defaultdict[int, list[bool]] = defaultdict(list)
        for outcome in self._outcomes:
            if outcome.kind != corrected_kind:
                matches_by_label[outcome.label].append(outcome.kind == CORRECT)
            elif outcome.object_id and outcome.object_id not in matched_ids:
                matched_ids.add(outcome.object_id)
                matches_by_label[self._object_labels[outcome.object_id]].append(True)

        object_ids = set(self._object_labels)
        if corrected_kind == "miss":
            object_ids &= {outcome.object_id for outcome in self._outcomes}
        object_counts = Counter(self._object_labels[object_id] for object_id in object_ids)
        average_precisions = [
            compute_average_precision(np.array(matches_by_label[label], bool), object_counts[label])
            if object_counts[label]
            else 1  # Every object of the class was a miss.
            for label in set(self._object_labels.values())
        ]
        return 100 * float(np.mean(average_precisions))
