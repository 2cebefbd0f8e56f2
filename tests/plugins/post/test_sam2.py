import cv2
import numpy as np
import pytest
import torch

import balgap
import balgap.nn
from balgap import Cutout, Detections, box_iou, mask_box
from balgap_plugins.post import Sam2Options
from balgap_plugins.post.sam2 import Sam2Postprocessor
from helpers import create_stage_context, get_computed_stages

pytestmark = pytest.mark.slow

WIDTH, HEIGHT = 400, 300
DISCS = {"large": ((120, 150), 70), "small": ((310, 80), 18)}
"""Centre and radius. The small one is under a sixth of the image, and so is magnified."""


def draw_disc(centre, radius):
    return cv2.circle(np.zeros((HEIGHT, WIDTH), np.uint8), centre, radius, 1, -1) > 0


@pytest.fixture(scope="module")
def image():
    pixels = np.random.default_rng(0).integers(150, 170, (HEIGHT, WIDTH, 3), np.uint8)
    for centre, radius in DISCS.values():
        pixels[draw_disc(centre, radius)] = (210, 30, 30)
    return pixels


@pytest.fixture(scope="module")
def postprocessor(tmp_path_factory):
    """Class 0 is a red disc, and class 1 a blue and yellow chequered bar."""
    disc = Cutout(np.full((81, 81, 3), (210, 30, 30), np.uint8), draw_disc((40, 40), 40)[:81, :81], 0)
    y, x = np.mgrid[:90, :30] // 10
    bar = Cutout(np.uint8([(20, 40, 220), (240, 220, 30)])[(x + y) % 2], np.ones((90, 30), bool), 1)
    module = Sam2Postprocessor(Sam2Options(references=4), 2).eval()
    module.fit([disc, bar], [], create_stage_context(tmp_path_factory.mktemp("post")))
    return module


@pytest.fixture(scope="module")
def refined(image, postprocessor):
    """Each disc gets a loose box for both classes, at the same score."""
    loose_boxes = [
        np.add(centre * 2, np.multiply(radius, (-1.25, -0.9, 1.0, 1.25))) for centre, radius in DISCS.values()
    ]
    detections = Detections(
        np.float32(loose_boxes).repeat(2, axis=0), np.array([0, 1] * 2), np.full(4, 0.45, np.float32)
    )
    with torch.inference_mode():
        return postprocessor.refine_detections(image, detections, None)


@pytest.mark.parametrize("name", DISCS)
def test_loose_box_becomes_tight_with_mask_of_object(refined, name):
    expected_mask = draw_disc(*DISCS[name])
    overlaps = box_iou(np.float32([mask_box(expected_mask)]), refined.boxes)[0]
    mask = refined.masks[overlaps.argmax()]
    assert overlaps.max() > 0.9
    assert (mask & expected_mask).sum() / (mask | expected_mask).sum() > 0.9


def test_similarity_to_seed_images_decides_between_equal_scores(refined):
    assert refined.classes[:2].tolist() == [0, 0]
    assert refined.scores[:2].min() > 3 * refined.scores[2:].max(initial=0)


def test_changing_post_trains_nothing_and_export_matches_the_model(task, tmp_path):
    flags = {"task": task, "preset": "smoke", "progress": False}
    plain = balgap.run(**flags, out=tmp_path / "plain")
    result = balgap.run(**flags, post="sam2", out=tmp_path / "refined")
    assert (plain["stack"]["post"], result["stack"]["post"]) == ("none", "sam2")
    assert get_computed_stages(result) <= {"fit post sam2", "predict test", "score", "encode test"}

    path = task / "test" / "0.jpg"
    fast = balgap.load(tmp_path / "refined", fast=True).predict(path, 0)
    assert fast.masks is None and np.array_equal(fast.scores, balgap.load(tmp_path / "plain").predict(path, 0).scores)

    pytest.importorskip("onnxruntime")
    balgap.export(tmp_path / "refined", out=tmp_path / "model.onnx", progress=False)
    expected = balgap.load(tmp_path / "refined", device="cpu").predict(path, 0)
    actual = balgap.load(tmp_path / "model.onnx").predict(path, 0)
    assert len(expected) > 0
    # Where the CPU has bfloat16, torch uses it and onnxruntime does not.
    tolerance = 1e-3 if balgap.nn.fast_dtype("cpu") is torch.float32 else 0.1
    assert actual.scores[0] == pytest.approx(expected.scores[0], abs=tolerance)
    if balgap.nn.fast_dtype("cpu") is torch.float32:
        np.testing.assert_allclose(actual.boxes[0], expected.boxes[0], atol=1)
        assert (actual.masks[0] != expected.masks[0]).mean() < 0.005
