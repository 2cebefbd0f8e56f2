import json

import numpy as np
import pytest

from balgap import Detections
from balgap.models.object_tracker import ObjectTracker
from helpers import write_file
from rectangle_model import PLUGIN_FILE, create_image, encode_video

pytest.importorskip("trackers")


def create_detection(class_index, score):
    return Detections(np.float32([[0, 0, 20, 20]]), np.int64([class_index]), np.float32([score]), None, ("a", "b"))


def test_each_object_keeps_its_id_and_is_counted_once(balgap, model_directory, tmp_path):
    images = [create_image((2 * index, 4, 2 * index + 24, 28)) for index in range(8)]
    images += [create_image((4, 64, 28, 88))] * 6  # another red object
    video_path = write_file(tmp_path / "belt.mkv", encode_video(images, "matroska"))
    arguments = [model_directory, video_path, "--plugin", PLUGIN_FILE, "--track", "--out", tmp_path / "out"]
    assert balgap.json("predict", *arguments)["counts"] == {"red": 2, "grün": 1}
    entries = json.loads((tmp_path / "out" / "detections.json").read_text(encoding="utf-8"))
    red_ids = [entry["track_id"] for entry in entries if entry["category_name"] == "red"]
    assert red_ids == [None, *[0] * 7, None, *[2] * 5]


def test_track_counts_under_its_dominant_class():
    tracker = ObjectTracker(0.5)
    for class_index in (1, 1, 0, 0, 0, 1):
        tracker.assign_ids(create_detection(class_index, 0.9))
    assert dict(tracker.counts) == {"a": 1}


def test_low_scores_continue_a_track_without_being_reported():
    tracker = ObjectTracker(0.5)
    results = [tracker.assign_ids(create_detection(0, score)) for score in [0.9, 0.9, *[0.2] * 40, 0.9]]
    assert [track_id for result in results for track_id in result.track_ids] == [-1, 0, 0]


def test_tracking_still_images_is_refused(balgap, model_directory, tmp_path):
    image_path = write_file(tmp_path / "a.png", create_image())
    assert "needs a video" in balgap.error("predict", model_directory, image_path, "--track", "--out", tmp_path / "out")
