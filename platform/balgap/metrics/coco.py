"""COCO's precision-recall curves of boxes and of masks, computed by pycocotools."""

import contextlib
import io
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from balgap.datasets.segmentations import encode_segmentation
from balgap.structures import Detections

if TYPE_CHECKING:
    from balgap.datasets.task import Annotation, Sample

type IouType = Literal["bbox", "segm"]
type BoxRecord = tuple[int, int, Sequence[float], dict[str, object]]
"""Image index, class index, xyxy box and further COCO fields."""

COCO_MAX_DETECTIONS = 100
"""COCO's limit for each image and class. It is lifted where one image has over half as many objects of a class."""


def compute_precision(
    samples: Sequence[Sample], detections: Sequence[Detections], class_count: int, iou_type: IouType = "bbox"
) -> NDArray[np.float64]:
    """Return the precision as 10 IoU thresholds x 101 recall thresholds x classes; -1 for a class with no object.

    With the `iou_type` "segm", the detections need masks, and an annotation without a valid one is an ignore region.
    """
    true_records: list[BoxRecord] = []
    for image_index, sample in enumerate(samples):
        for annotation in sample.annotations:
            if annotation.label >= 0:
                fields: dict[str, object] = {"iscrowd": int(annotation.crowd)}
                if iou_type == "segm":
                    fields |= _create_mask_fields(sample, annotation)
                true_records.append((image_index, annotation.label, annotation.xyxy, fields))
    detection_records = [
        record
        for image_index, image_detections in enumerate(detections)
        for record in _create_detection_records(image_index, image_detections, iou_type)
    ]
    object_counts = Counter(record[:2] for record in true_records)
    max_detections = COCO_MAX_DETECTIONS
    if 2 * max(object_counts.values(), default=0) > COCO_MAX_DETECTIONS:
        max_detections = max([COCO_MAX_DETECTIONS, *map(len, detections)])

    with contextlib.redirect_stdout(io.StringIO()):
        true_dataset = _build_dataset(true_records, len(samples), class_count)
        detection_dataset = _build_dataset(detection_records, len(samples), class_count)
        evaluation = COCOeval(true_dataset, detection_dataset, iou_type)
        evaluation.params.areaRng = [[0, 1e10]]
        evaluation.params.areaRngLbl = ["all"]
        evaluation.params.maxDets = [max_detections]
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation.eval["precision"][..., 0, 0]


def has_valid_mask(sample: Sample, annotation: Annotation) -> bool:
    """Return whether `annotation` has a well-formed segmentation that fits the sample's image."""
    if annotation.segmentation is None:
        return False
    try:
        encode_segmentation(annotation.segmentation, (sample.image_file.width, sample.image_file.height))
    except ValueError:
        return False
    return True


def _create_mask_fields(sample: Sample, annotation: Annotation) -> dict[str, object]:
    """Return the annotation's mask, or else its box as a crowd region."""
    image_size = (sample.image_file.width, sample.image_file.height)
    if has_valid_mask(sample, annotation):
        return {"segmentation": encode_segmentation(annotation.segmentation, image_size)}
    left, top, right, bottom = annotation.xyxy
    rectangle = [left, top, right, top, right, bottom, left, bottom]
    return {"segmentation": encode_segmentation([rectangle], image_size), "iscrowd": 1}


def _create_detection_records(image_index: int, detections: Detections, iou_type: IouType) -> list[BoxRecord]:
    records: list[BoxRecord] = []
    columns = zip(detections.classes.tolist(), detections.boxes.tolist(), detections.scores.tolist(), strict=True)
    for index, (label, box, score) in enumerate(columns):
        fields = {"iscrowd": 0, "score": score}
        if iou_type == "segm":
            assert detections.masks is not None
            fields["segmentation"] = detections.masks.encode_rle(index)
        records.append((image_index, label, box, fields))
    return records


def _build_dataset(records: Sequence[BoxRecord], image_count: int, class_count: int) -> COCO:
    """Build an in-memory COCO dataset. Its ids start at 1, since pycocotools treats a match with id 0 as no match."""
    annotations = []
    for annotation_id, (image_index, label, (left, top, right, bottom), fields) in enumerate(records, 1):
        width, height = right - left, bottom - top
        ids = {"id": annotation_id, "image_id": image_index + 1, "category_id": label + 1}
        annotations.append({**ids, "bbox": [left, top, width, height], "area": width * height, **fields})
    dataset = COCO()
    dataset.dataset = {
        # pycocotools reads an image's size, but does not use it for a mask that is a compressed RLE.
        "images": [{"id": image_index + 1, "width": 0, "height": 0} for image_index in range(image_count)],
        "categories": [{"id": label + 1} for label in range(class_count)],
        "annotations": annotations,
    }
    dataset.createIndex()
    return dataset
