"""Prediction and encoding in several threads equal those of one image at a time."""

import json
import os

import numpy as np
import pytest
import torch

import balgap as api
from balgap.models.features import encode_scenes
from helpers import write_file
from rectangle_model import encode_video

MIN_SCORE = 0.3


@pytest.fixture(autouse=True)
def three_workers(set_torch_threads, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 3)
    set_torch_threads(3)


@pytest.fixture
def model(trained_run_directory):
    """A newly loaded model, whose encoder converts its weights in the first, concurrent calls."""
    return api.load(trained_run_directory, device="cpu")


@pytest.fixture(scope="module")
def images(task):
    return [api.read_image(path) for path in api.list_photos(task / "test")]


def test_list_gives_the_detections_of_single_calls(model, images):
    assert model.worker_count == 3
    list_detections = model.predict(images, MIN_SCORE)
    assert any(map(len, list_detections))
    for detections, image in zip(list_detections, images, strict=True):
        expected = model.predict(image, MIN_SCORE)
        assert detections.classes.tolist() == expected.classes.tolist()
        assert np.allclose(detections.boxes, expected.boxes, atol=0.5)


def test_scene_features_do_not_depend_on_the_batch(model, images):
    scenes = torch.tensor(np.stack([api.resize(image, 112, 112) for image in images[:5]])).permute(0, 3, 1, 2)
    features = encode_scenes(model.detector.encoder, scenes)
    assert not torch.equal(features[3], features[4])
    assert torch.equal(encode_scenes(model.detector.encoder, scenes[4:])[0], features[4])


def test_command_attributes_frames_and_errors_to_their_files(balgap, trained_run_directory, images, tmp_path):
    write_file(tmp_path / "in" / "a.png", images[0])
    write_file(tmp_path / "in" / "b.jpg", b"broken")
    write_file(tmp_path / "in" / "c.mp4", encode_video([api.resize(image, 128, 96) for image in images[:4]], "mp4"))
    write_file(tmp_path / "in" / "d.png", images[1])
    result = balgap.call("predict", trained_run_directory, tmp_path / "in", "--threshold", 0, "--out", tmp_path / "out")
    assert result.exit_code == 1 and "b.jpg" in result.stderr

    entries = json.loads((tmp_path / "out" / "detections.json").read_text())
    frames = dict.fromkeys((entry["image_id"], entry["file_name"], entry.get("frame")) for entry in entries)
    video_frames = [(index + 2, "c.mp4", index) for index in range(4)]
    assert list(frames) == [(1, "a.png", None), *video_frames, (6, "d.png", None)]
