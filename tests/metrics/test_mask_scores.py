import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from balgap import Detections, mask_box
from balgap.config.settings import Score
from balgap.datasets.segmentations import decode_segmentations
from balgap.datasets.task import Annotation, Sample
from balgap.metrics.scores import score_detections
from balgap.structures import as_boxes
from helpers import write_file
from label_fixtures import create_coco, create_detection, write_images

CUP_POLYGON = [[10, 20, 50, 20, 50, 60, 10, 60]]


def encode_mask(mask):
    encoding = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": encoding["size"], "counts": encoding["counts"].decode()}


def create_ellipse(centre, radii):
    rows, columns = np.indices((80, 100))
    return ((columns - centre[0]) / radii[0]) ** 2 + ((rows - centre[1]) / radii[1]) ** 2 <= 1


def create_geometry(mask):
    left, top, right, bottom = mask_box(mask)
    return {"bbox": [left, top, right - left, bottom - top], "segmentation": encode_mask(mask)}


def evaluate_results(balgap, directory, labels, results):
    write_images(directory / "test", "a.jpg")
    write_file(directory / "test" / "labels.json", labels)
    return balgap.json(
        "evaluate", "--test", directory / "test", "--detections", write_file(directory / "d.json", results)
    )


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40)))
def test_decoding_inverts_the_encoding_of_pycocotools(mask):
    np.testing.assert_array_equal(decode_segmentations([encode_mask(mask)], mask.shape[::-1])[0], mask)


def test_mask_ap_equals_that_of_pycocotools(balgap, tmp_path):
    rng = np.random.default_rng(0)
    labels = create_coco(segmentation=[[10, 20, 50, 20, -9, 95]], iscrowd=0, area=1, id=1) | {"info": {}}
    results = [
        create_detection(image_id=0, category_id=7, segmentation=encode_mask(create_ellipse((18, 40), (14, 22))))
    ]
    for index in range(2, 12):
        centre, radii = rng.uniform(5, 75, 2), rng.uniform(6, 14, 2)
        ids = {"image_id": 0, "category_id": 7}
        fields = {"id": index, "iscrowd": int(index == 5), "area": 1}
        labels["annotations"].append(ids | fields | create_geometry(create_ellipse(centre, radii)))
        for _ in range(2):
            detected_mask = create_ellipse(centre + rng.normal(0, 2, 2), radii)
            results.append(ids | {"score": rng.random()} | create_geometry(detected_mask))
    result = evaluate_results(balgap, tmp_path, labels, results)

    ground_truth = COCO(tmp_path / "test" / "labels.json")
    evaluation = COCOeval(ground_truth, ground_truth.loadRes(json.loads(json.dumps(results))), "segm")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert 0 < result["mask_map"] < result["mask_map50"]
    assert [result["mask_map"], result["mask_map50"]] == pytest.approx(100 * evaluation.stats[:2], abs=0.01)


@pytest.mark.parametrize(
    "segmentation", [encode_mask(np.ones((40, 50))), {"size": [80, 100], "counts": "52"}], ids=["size", "counts"]
)
@pytest.mark.parametrize("is_in_labels", [True, False])
def test_invalid_mask_leaves_only_box_scores_with_a_note(balgap, tmp_path, segmentation, is_in_labels):
    labels = create_coco(segmentation=segmentation if is_in_labels else CUP_POLYGON)
    detection = create_detection(image_id=0, category_id=7, segmentation=CUP_POLYGON if is_in_labels else segmentation)
    result = evaluate_results(balgap, tmp_path, labels, [detection])
    assert result["map"] == 100
    assert "mask_map" not in result
    assert any("AP is not reported" in note for note in result["notes"])


def test_labels_without_masks_give_no_mask_ap(balgap, tmp_path):
    detection = create_detection(image_id=0, category_id=7, segmentation=CUP_POLYGON)
    assert "mask_map" not in evaluate_results(balgap, tmp_path, create_coco(), [detection])


def test_ap_counts_more_than_100_objects_of_one_class():
    boxes = [(10 * index, 0, 10 * index + 8, 8) for index in range(150)]
    samples = [Sample(None, tuple(Annotation(0, box) for box in boxes))]
    detections = Detections(as_boxes(boxes), np.zeros(150, np.int64), np.ones(150, np.float32))
    assert score_detections(samples, [detections], ["cup"], Score())["map"] == 100
