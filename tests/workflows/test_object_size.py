import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import balgap as api
from balgap.config.request import Request
from balgap.workflows.session import Session
from balgap_plugins.detectors import FasterRcnnOptions
from helpers import write_file

PLUGIN_FILE = Path(__file__).parents[1] / "plugin_files" / "blob_detector.py"
OBJECT_COUNT = 4
OFFER_SIZE_OPTIONS = ("--set", "detector.blob.offers_size_options=true")


def create_scene(image_size, object_size, random_seed):
    """Return a blocky gray image with a row of red squares, and their x, y, width and height."""
    rng = np.random.default_rng(random_seed)
    width, height = image_size
    blocks = rng.integers(60, 190, (height // 40, width // 40, 1), np.uint8)
    image = blocks.repeat(40, axis=0).repeat(40, axis=1).repeat(3, axis=2)
    boxes = []
    for index in range(OBJECT_COUNT):
        left, top = index * width // OBJECT_COUNT + 9, int(rng.integers(height - object_size))
        image[top : top + object_size, left : left + object_size] = (255, 0, 0)
        boxes.append([left, top, object_size, object_size])
    return image, boxes


def run_task(balgap, directory, image_size, object_size, *arguments):
    """Run the blob detector on a new task, and return the result and the content of `model.json`."""
    seed_image = np.zeros((64, 64, 4), np.uint8)
    seed_image[16:48, 16:48] = (255, 0, 0, 255)
    write_file(directory / "task/seeds/square/0.png", seed_image)
    write_file(directory / "task/target/0.png", create_scene(image_size, object_size, 0)[0])
    image, boxes = create_scene(image_size, object_size, 1)
    write_file(directory / "task/test/a.png", image)
    annotations = [
        {"id": index, "image_id": 1, "category_id": 1, "bbox": [x, y, w, h]}
        | {"segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]]}
        for index, (x, y, w, h) in enumerate(boxes, 1)
    ]
    labels = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "square"}]}
    write_file(directory / "task/test/labels.json", labels | {"annotations": annotations})
    stack = ("--preset", "smoke", "--plugin", PLUGIN_FILE, "--detector", "blob")
    result = balgap.json("run", "--task", directory / "task", *stack, "--out", directory / "run", *arguments)
    return result, json.loads((directory / "run/model/model.json").read_text())


@pytest.mark.slow
def test_size_is_chosen_from_target_images_and_used_on_test_images(balgap, tmp_path):
    result, metadata = run_task(balgap, tmp_path, (1600, 800), 44)
    assert 22 <= metadata["min_object_size"] <= 44
    assert any(f"about {metadata['min_object_size']} px" in note for note in result["notes"])
    assert [result[key] for key in ("map", "mask_map", "precision", "recall")] == [100] * 4
    evaluation = balgap.json(
        "evaluate", "--test", tmp_path / "task/test", "--detections", tmp_path / "run/detections.json"
    )
    assert evaluation["mask_map"] == 100


def test_flag_is_stored_and_replaces_the_search(balgap, tmp_path):
    result, metadata = run_task(balgap, tmp_path, (1200, 400), 20, "--min-object-size", 20)
    assert (metadata["min_object_size"], result["recall"]) == (20, 100)
    assert "object size" not in [stage["name"] for stage in result["stages"]]


@pytest.mark.slow
@pytest.mark.parametrize(("image_size", "expected_size"), [((640, 480), None), ((1520, 1000), 76)])
def test_objects_that_suit_the_whole_image_add_no_tiles(balgap, tmp_path, image_size, expected_size):
    result, metadata = run_task(balgap, tmp_path, image_size, 104)
    assert metadata["min_object_size"] == expected_size
    assert ("object size" in [stage["name"] for stage in result["stages"]]) == (expected_size is not None)


def test_size_options_reach_the_test_detections_and_the_model(balgap, tmp_path):
    _, metadata = run_task(balgap, tmp_path, (640, 480), 80, *OFFER_SIZE_OPTIONS)
    assert "target sizes" in [row["saw"] for row in balgap.json("leaderboard")]
    assert metadata["fast_options"] == {"object_fraction": 80 / 640}
    assert metadata["detector"]["options"]["score"] == 0.625
    assert {entry["score"] for entry in json.loads((tmp_path / "run/detections.json").read_text())} == {0.625}

    def load_object_fraction(**arguments):
        return api.load(tmp_path / "run", plugin=[PLUGIN_FILE], **arguments).detector.options.object_fraction

    assert load_object_fraction(fast=True) == 80 / 640
    assert load_object_fraction() is None
    assert load_object_fraction(fast=True, min_object_size=20) is None


@pytest.mark.slow
def test_objects_that_need_tiles_get_no_fast_options(balgap, tmp_path):
    _, metadata = run_task(balgap, tmp_path, (1600, 800), 44, *OFFER_SIZE_OPTIONS)
    assert metadata["fast_options"] == {}


@pytest.mark.parametrize(("options", "expected_sides"), [({}, (308, 588)), ({"sides": [308, 812]}, (308, 812))])
def test_stacks_share_the_test_features_of_the_chosen_image_sizes(task, options, expected_sides):
    inputs = SimpleNamespace(read=lambda stage: {"default": options})
    plans = [Session().plan(Request(task=task, da=adapter)) for adapter in ("none", "continue")]
    (first,), (second,) = (plan.plan_detection("test").select_optional_inputs(inputs) for plan in plans)
    assert (first.key, first.encoder.options.sides) == (second.key, expected_sides)


@pytest.mark.parametrize(("object_fraction", "expected_side"), [(0.9, 308), (0.15, 420), (0.02, 588)])
def test_fast_image_size_shows_objects_at_63_pixels_within_the_pyramid(object_fraction, expected_side):
    assert FasterRcnnOptions().select_size_options(object_fraction, fast=True) == {"sides": [expected_side]}


@pytest.mark.parametrize(
    ("options", "object_fraction", "expected"),
    [
        ({}, 0.1, {"sides": [308, 812]}),
        ({}, 0.2, {}),
        ({"small_object_side": 0}, 0.1, {}),
        ({"sides": (224, 448)}, 0.1, {}),
    ],
)
def test_only_the_default_pyramid_is_enlarged_for_small_objects(options, object_fraction, expected):
    assert FasterRcnnOptions(**options).select_size_options(object_fraction, fast=False) == expected
