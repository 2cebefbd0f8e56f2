"""PASCAL VOC's average precision."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from balgap.imaging.geometry import box_iou
from balgap.structures import Boxes

IOU_THRESHOLD = 0.5


def match_detections(
    ground_truth: Sequence[tuple[Boxes, NDArray[np.bool_]]], detections: Sequence[tuple[Boxes, NDArray[np.float32]]]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Return one class's detection scores in descending order, and which detections are true positives.

    Per image, `ground_truth` has (boxes, is_difficult) and `detections` has (boxes, scores). A detection is assigned
    the box of highest IoU, even an already matched one. A detection of a difficult box is left out.
    """
    scores = []
    is_true_positive = []
    for (true_boxes, is_difficult), (boxes, image_scores) in zip(ground_truth, detections, strict=True):
        ious = box_iou(boxes, true_boxes)
        matched_indices = set()
        for index in np.argsort(-image_scores, kind="stable"):
            has_match = len(true_boxes) and ious[index].max() >= IOU_THRESHOLD
            true_index = int(ious[index].argmax()) if has_match else None
            if true_index is None or not is_difficult[true_index]:
                scores.append(image_scores[index])
                is_true_positive.append(true_index is not None and true_index not in matched_indices)
                matched_indices.add(true_index)
    order = np.argsort(-np.array(scores), kind="stable")
    return np.array(scores, np.float32)[order], np.array(is_true_positive, bool)[order]


def compute_average_precision(
    is_true_positive: NDArray[np.bool_], positive_count: int, *, eleven_points: bool = False
) -> float:
    """Return the AP, from 0 to 1, of detections ranked by score against `positive_count` ground-truth boxes.

    `eleven_points` selects VOC 2007's interpolation instead of the area under the precision envelope.
    """
    true_positive_counts = np.cumsum(is_true_positive)
    precision = true_positive_counts / np.arange(1, len(is_true_positive) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    if eleven_points:
        samples = [envelope[10 * true_positive_counts >= tenth * positive_count].max(initial=0) for tenth in range(11)]
        return float(np.mean(samples))
    return float(envelope[is_true_positive].sum() / positive_count)
