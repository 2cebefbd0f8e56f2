"""Turns a post-processed model's detections on target images into labels, ignore regions and cutouts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from balgap import Boxes, Cutout, Detections, Image, Labels, box_iou, mask_box
from balgap_plugins.da.self_training import DUPLICATE_IOU_THRESHOLD, find_best_overlapping
from balgap_plugins.da.target_selection import create_thumbnail

NEAR_COPY_IOU_THRESHOLD = 0.7
MAX_NEAR_COPY_DIFFERENCE = 10
"""The mean absolute difference between the thumbnails of two near copies, in 8-bit levels."""
IGNORE_LOGIT_MARGIN = 3.5
"""A candidate within this margin of its class's best ones is never background."""
BORDER_MARGIN = 0.005
"""An object within this fraction of the image's long side from its border may be truncated."""
MIN_CUTOUT_SIZE = 16


@dataclass(frozen=True)
class _TargetObject:
    image_position: int
    row: int
    score: float
    box: NDArray[np.float32]
    group: int
    thumbnail: NDArray[np.int16]

    def is_near_copy(self, other: _TargetObject) -> bool:
        """Return whether two objects with about the same box are in one video or look alike."""
        difference = float(np.abs(self.thumbnail - other.thumbnail).mean())
        return self.group == other.group or difference <= MAX_NEAR_COPY_DIFFERENCE


def find_distinct_objects(
    frames: Iterable[tuple[Image, int]], detections_per_image: Sequence[Detections]
) -> list[NDArray[np.bool_]]:
    """Return a mask over each image's detections that keeps the best one where several frames show the same object.

    A frame is an image and its group.
    """
    objects_by_class: defaultdict[int, list[_TargetObject]] = defaultdict(list)
    for position, ((image, group), detections) in enumerate(zip(frames, detections_per_image, strict=True)):
        for row, box in enumerate(detections.boxes):
            left, top, right, bottom = box.astype(int)
            crop = image[top : bottom + 1, left : right + 1]
            if crop.size:
                score = float(detections.scores[row])
                item = _TargetObject(position, row, score, box, group, create_thumbnail(crop))
                objects_by_class[int(detections.classes[row])].append(item)

    keep_masks = [np.zeros(len(detections), bool) for detections in detections_per_image]
    for objects in objects_by_class.values():
        objects.sort(key=lambda item: -item.score)
        boxes = np.stack([item.box for item in objects])
        is_kept = np.zeros(len(objects), bool)
        for index, item in enumerate(objects):
            is_overlapping = box_iou(boxes[[index]], boxes)[0] >= NEAR_COPY_IOU_THRESHOLD
            kept_objects = (objects[other_index] for other_index in np.flatnonzero(is_overlapping & is_kept))
            is_kept[index] = not any(map(item.is_near_copy, kept_objects))
            keep_masks[item.image_position][item.row] = is_kept[index]
    return keep_masks


def find_positives(detections: Detections, is_present: NDArray[np.bool_], threshold: float) -> NDArray[np.bool_]:
    """Return whether each detection has a present class, reaches `threshold`, and has no better one overlapping it."""
    return is_present[detections.classes] & (detections.scores >= threshold) & find_best_overlapping(detections)


def compute_ignore_thresholds(presence: NDArray[np.float64], max_threshold: float) -> NDArray[np.float64]:
    """Return each class's minimum score of an ignore region, which is lower for a class whose best scores are low."""
    odds = presence / np.maximum(1 - presence, 1e-9) * np.exp(-IGNORE_LOGIT_MARGIN)
    return np.minimum(odds / (1 + odds), max_threshold)


def select_best_of_classes(detections: Detections, is_selected_class: NDArray[np.bool_]) -> Detections:
    """Return the highest-scoring detection of each selected class, however low its score is."""
    candidates = detections[is_selected_class[detections.classes]].sort_by_score()
    _, first_rows = np.unique(candidates.classes, return_index=True)
    return candidates[first_rows]


def create_labels(positives: Detections, doubtful_boxes: Boxes) -> Labels:
    """Return `positives` as labels, and as ignore regions those of `doubtful_boxes` that are other objects."""
    is_duplicate = (box_iou(doubtful_boxes, positives.boxes) >= DUPLICATE_IOU_THRESHOLD).any(axis=1)
    return Labels(positives.boxes, positives.classes, doubtful_boxes[~is_duplicate])


def extract_cutouts(image: Image, detections: Detections) -> list[Cutout]:
    """Cut out each detection by its mask, except those that touch the image's border or are too small to paste."""
    assert detections.masks is not None
    height, width = image.shape[:2]
    margin = max(1, BORDER_MARGIN * max(width, height))
    cutouts = []
    for mask, class_index in zip(detections.masks, detections.classes.tolist(), strict=True):
        if not mask.any():
            continue
        left, top, right, bottom = mask_box(mask)
        is_inside = min(left, top, width - right, height - bottom) > margin
        if is_inside and max(right - left, bottom - top) >= MIN_CUTOUT_SIZE:
            region = np.s_[top:bottom, left:right]
            cutouts.append(Cutout(image[region].copy(), mask[region].copy(), class_index))
    return cutouts
