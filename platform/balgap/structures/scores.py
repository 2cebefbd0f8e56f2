"""The scores of detections on labelled images, as they appear in `result.json`."""

from typing import Literal, TypedDict

type MetricName = Literal["map50", "map", "voc_map50", "mask_map50", "mask_map", "precision", "recall"]


class Scores(TypedDict, total=False):
    """Detection scores in percent, of one class or as the mean over classes."""

    map50: float
    """COCO's AP at an IoU of 0.5."""
    map: float
    """COCO's AP, averaged over IoUs from 0.5 to 0.95."""
    voc_map50: float
    mask_map50: float
    """Like `map50`, for masks. It needs masks in both the labels and the detections."""
    mask_map: float
    precision: float
    """At the model's threshold, like `recall`."""
    recall: float


class DatasetScores(Scores):
    """The mean scores on a dataset, and those of each class that has a ground-truth box."""

    per_class: dict[str, Scores]
    precision_by_recall: dict[str, list[float]]
    """By class, the precision at 51 evenly spaced recalls from 0 to 1, at an IoU of 0.5."""
