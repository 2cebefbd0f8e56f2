"""How answers and detections combine into training labels."""

from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from balgap import Detections
from balgap.datasets.task import ImageFile, ReviewedBox
from balgap.imaging.geometry import box_iou
from balgap.pipeline.feedback_labels import combine_feedback
from balgap.structures import as_boxes

FILE = ImageFile(Path("a.jpg"), "digest", 200, 200)
LEFT, RIGHT, LEFT_PART = (10, 10, 50, 90), (100, 10, 140, 90), (10, 10, 50, 35)
BOXES = st.builds(
    lambda x, y, size: (x, y, x + size, y + size), st.integers(0, 40), st.integers(0, 40), st.integers(20, 50)
)


def create_answer(box, predicted_label, label, *, is_held_out=False):
    return ReviewedBox(FILE, box, predicted_label, label, is_held_out)


def combine(answers, *rows):
    """Return the feedback of one image, whose detections are `rows` of (box, class, score)."""
    detections = Detections(
        as_boxes([row[0] for row in rows]), np.int64([row[1] for row in rows]), np.float32([row[2] for row in rows])
    )
    return combine_feedback([answers], [detections], 2, 0.5)[0]


def test_corrected_class_replaces_the_detected_one():
    labels = combine([create_answer(LEFT, 0, 1)], (LEFT, 0, 0.9)).labels
    assert (labels.boxes.tolist(), labels.classes.tolist()) == ([list(LEFT)], [1])


def test_rejected_object_is_background_and_a_negative():
    feedback = combine([create_answer(LEFT, 0, -1)], (LEFT, 0, 0.9))
    assert [answer.xyxy for answer in feedback.negatives] == [LEFT]
    assert len(feedback.labels.boxes) == len(feedback.labels.ignored) == 0


def test_rejected_part_of_a_probable_object_is_no_negative():
    assert not combine([create_answer(LEFT_PART, 0, -1)], (LEFT, 0, 0.9), (LEFT_PART, 0, 0.4)).negatives


def test_rejected_object_that_scores_high_as_another_class_is_ignored():
    feedback = combine([create_answer(LEFT, 0, -1)], (LEFT, 0, 0.7), (LEFT, 1, 0.6))
    assert not feedback.negatives
    assert feedback.labels.ignored.tolist() == [list(LEFT)]


def test_class_that_was_only_rejected_gets_no_pseudo_labels():
    rows = (LEFT, 0, 0.9), (RIGHT, 0, 0.9)
    assert len(combine([create_answer(LEFT, 0, -1)], *rows).pseudo_labels) == 0
    assert combine([create_answer(LEFT, 0, 0)], *rows).pseudo_labels.boxes.tolist() == [list(RIGHT)]


def test_later_answer_about_the_same_object_supersedes_the_earlier():
    feedback = combine([create_answer(LEFT, 0, 0), create_answer((11, 10, 50, 91), 0, -1)])
    assert (len(feedback.confirmed), len(feedback.negatives)) == (0, 1)


@given(
    held_out_box=BOXES,
    answers=st.lists(st.builds(create_answer, BOXES, st.integers(0, 1), st.integers(-1, 1)), max_size=5),
    rows=st.lists(st.tuples(BOXES, st.integers(0, 1), st.floats(0, 1)), max_size=5),
)
def test_held_out_answer_changes_no_label_and_its_object_is_not_learned(held_out_box, answers, rows):
    confirmed, rejected = (
        combine([*answers, create_answer(held_out_box, 0, label, is_held_out=True)], *rows) for label in (0, -1)
    )
    assert np.array_equal(confirmed.labels.boxes, rejected.labels.boxes)
    assert confirmed.negatives == rejected.negatives
    learned_boxes = as_boxes([*confirmed.labels.boxes, *(answer.xyxy for answer in confirmed.negatives)])
    assert (box_iou(learned_boxes, as_boxes(held_out_box)) < 0.5).all()
    assert list(held_out_box) in confirmed.labels.ignored.tolist()
