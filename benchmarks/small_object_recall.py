"""Prints the recall of boxes under 32x32: `python -m benchmarks.small_object_recall COCO_DIRECTORY DETECTIONS...`.

The recall is the mean over the classes that have such boxes, with up to 100 detections per image. As in COCO's own
metric, a box's size is its `area` in the annotation file.
"""

import contextlib
import io
import sys
from pathlib import Path

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

SMALL_AREA_INDEX = 1
"""The index of "small" in pycocotools' area ranges."""


def compute_small_object_recall(annotations_path: Path, detections_path: str) -> tuple[float, float]:
    """Return the recall at an IoU of 0.5, and its mean over IoU thresholds from 0.5 to 0.95."""
    with contextlib.redirect_stdout(io.StringIO()):
        ground_truth = COCO(annotations_path)
        evaluation = COCOeval(ground_truth, ground_truth.loadRes(detections_path), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
    recall = evaluation.eval["recall"][:, :, SMALL_AREA_INDEX, -1]  # IoU thresholds x classes
    has_small_boxes = recall[0] >= 0
    recall = recall[:, has_small_boxes]
    return recall[0].mean(), recall.mean()


if __name__ == "__main__":
    for path in sys.argv[2:]:
        recall50, mean_recall = compute_small_object_recall(Path(sys.argv[1], "annotations.json"), path)
        print(f"{path}: {recall50:.2f} at an IoU of 0.5, {mean_recall:.2f} from 0.5 to 0.95")
