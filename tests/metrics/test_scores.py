import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from balgap import Detections
from balgap.config.settings import Score
from balgap.datasets.task import Annotation, Sample
from balgap.metrics import voc
from balgap.metrics.scores import score_detections
from balgap.structures import as_boxes

BOX, SHIFTED_BOX, DISJOINT_BOX = (0, 0, 10, 10), (2, 0, 12, 10), (50, 50, 60, 60)


def match_boxes(true_boxes, detected_boxes, difficult_indices=()):
    is_difficult = np.isin(np.arange(len(true_boxes)), difficult_indices)
    return voc.match_detections(
        [(as_boxes(true_boxes), is_difficult)], [(as_boxes(detected_boxes), np.linspace(1, 0.1, len(detected_boxes)))]
    )[1].tolist()


def test_average_precision_equals_hand_computed_value():
    # Precision at the three true positives is 1, 2/3 and 3/5, and one of four boxes is never detected.
    is_true_positive = np.array([True, False, True, False, True])
    assert voc.compute_average_precision(is_true_positive, 4) == pytest.approx((1 + 2 / 3 + 3 / 5) / 4)
    assert voc.compute_average_precision(is_true_positive, 4, eleven_points=True) == pytest.approx(
        (3 + 3 * 2 / 3 + 2 * 3 / 5) / 11
    )


def test_duplicate_detection_is_a_false_positive():
    assert match_boxes([BOX, SHIFTED_BOX], [BOX, BOX, SHIFTED_BOX]) == [True, False, True]


def test_detections_of_a_difficult_box_are_ignored():
    assert match_boxes([BOX, DISJOINT_BOX], [BOX, BOX, DISJOINT_BOX], difficult_indices=[0]) == [True]


def test_iou_threshold_is_inclusive():
    assert match_boxes([BOX], [(0, 0, 10, 4.9), (0, 0, 10, 5)]) == [False, True]


@given(st.lists(st.booleans(), max_size=30), st.integers(1, 5))
def test_trailing_false_positive_leaves_ap_unchanged(is_true_positive, false_negative_count):
    positive_count = sum(is_true_positive) + false_negative_count
    value = voc.compute_average_precision(np.array(is_true_positive, bool), positive_count)
    assert 0 <= value <= sum(is_true_positive) / positive_count
    assert voc.compute_average_precision(np.array([*is_true_positive, False], bool), positive_count) == pytest.approx(
        value
    )


def create_detections(boxes, scores):
    return Detections(as_boxes(boxes), np.zeros(len(boxes), np.int64), np.float32(scores))


def test_false_positives_count_in_an_image_without_objects():
    samples = [Sample(None, (Annotation(0, BOX),)), Sample(None)]
    result = score_detections(
        samples,
        [create_detections([BOX], [0.5]), create_detections([BOX], [0.9])],
        ["cup", "unseen"],
        Score(),
        threshold=0.4,
    )
    assert [result[key] for key in ("map50", "voc_map50", "precision", "recall")] == [50, 50, 50, 100]
    assert list(result["per_class"]) == ["cup"]


def test_min_box_applies_only_to_voc_ap():
    samples = [Sample(None, (Annotation(0, (0, 0, 60, 30)), Annotation(0, (100, 0, 160, 29))))]
    result = score_detections(samples, [create_detections([(0, 0, 60, 30)], [1])], ["cup"], Score(min_box=(50, 30)))
    assert (result["voc_map50"], result["map50"]) == (100, pytest.approx(100 * 51 / 101, abs=0.01))
