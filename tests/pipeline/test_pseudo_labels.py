"""Pseudo-labels pass through three coordinate systems: the file's, the refiner's and the training crop's."""

import json

import numpy as np
import pytest

from helpers import PLUGIN_FILES, format_set_arguments, write_file

TARGET_SIZES = [(3000, 1500), (1300, 2600), (200, 150)]
"""Width and height. The first two are reduced for the refiner, and the last is enlarged for zoomed crops."""
TOLERANCE = 3
"""In pixels of a training crop, which is blurred and JPEG-encoded."""


def create_target_image(width, height):
    image = np.full((height, width, 3), 40, np.uint8)
    image[int(0.35 * height) : int(0.6 * height), int(0.3 * width) : int(0.48 * width)] = (250, 40, 40)
    image[int(0.45 * height) : int(0.7 * height), int(0.55 * width) : int(0.72 * width)] = (40, 250, 40)
    return image


@pytest.fixture(scope="module")
def record(balgap, task, tmp_path_factory):
    """What the refiner and the detector of `colour_detector.py` received."""
    directory = tmp_path_factory.mktemp("pseudo-labels")
    for index, size in enumerate(TARGET_SIZES):
        write_file(directory / "target" / f"{index}.png", create_target_image(*size))
    record_path = directory / "record.json"
    balgap(
        *("run", "--seeds", task / "seeds", "--target", directory / "target", "--preset", "smoke"),
        *("--plugin", PLUGIN_FILES / "colour_detector.py", "--detector", "colour", "--da", "recorder"),
        *format_set_arguments(
            "scenes.width=160", "scenes.height=120", "scenes.count=4", "train.steps=1", "train.views=24"
        ),
        *format_set_arguments(f"da.recorder.output_path={record_path}"),
    )
    return json.loads(record_path.read_text())


def is_clearly_visible(box):
    """Augmentation may erase the ends of a thinner strip."""
    return box is not None and min(box[2] - box[0], box[3] - box[1]) >= 15


def contains_box(boxes, expected_box):
    return any(np.allclose(box, expected_box, rtol=0, atol=TOLERANCE) for box in boxes)


def test_target_detections_are_in_target_image_coordinates(record):
    assert len(record["target_images"]) == len(TARGET_SIZES)
    for image in record["target_images"]:
        np.testing.assert_allclose(image["boxes"], [image["red"], image["green"]], atol=1)


def test_pseudo_labels_enclose_objects_in_training_crops(record):
    labelled_samples = [sample for sample in record["training_samples"] if sample["boxes"]]
    assert len(record["training_samples"]) == 24 and len(labelled_samples) >= 12
    for sample in labelled_samples:
        assert sample["classes"] == [1]
        assert contains_box(sample["boxes"], sample["red"]), sample


def test_visible_objects_are_labelled_or_ignored_in_training_crops(record):
    samples = [sample for sample in record["training_samples"] if is_clearly_visible(sample["red"])]
    assert len(samples) >= 12
    for sample in samples:
        assert contains_box(sample["boxes"] + sample["ignored"], sample["red"]), sample


def test_ignore_regions_enclose_objects_in_training_crops(record):
    samples = [sample for sample in record["training_samples"] if is_clearly_visible(sample["green"])]
    assert len(samples) >= 12
    for sample in samples:
        assert contains_box(sample["ignored"], sample["green"]), sample
