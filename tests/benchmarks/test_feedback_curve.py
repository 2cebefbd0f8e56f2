"""The simulated answers of `benchmarks.feedback_curve`."""

from pathlib import Path

import pytest
from benchmarks.feedback_curve import simulate_answer

from balgap.datasets.feedback import FeedbackEntry
from balgap.datasets.task import Annotation, ImageFile, Sample

SAMPLE = Sample(
    ImageFile(Path("a.jpg"), "digest", 200, 100),
    (Annotation(0, (10, 10, 50, 50)), Annotation(1, (60, 10, 100, 50)), Annotation(-1, (110, 10, 150, 50))),
)


@pytest.mark.parametrize(("left", "expected_class"), [(12, "can"), (60, "jar"), (110, None), (30, None)])
def test_simulated_answer_names_the_class_of_the_matching_annotation(left, expected_class):
    question = {"file_name": "a.jpg", "bbox": [left, 10, 40, 40], "category_name": "can"}
    entry = FeedbackEntry.model_validate(simulate_answer(question, SAMPLE, ["can", "jar"]))
    assert entry.confirmed_class == expected_class
    assert entry.is_rejected == (expected_class is None)
