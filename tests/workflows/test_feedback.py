"""Runs with feedback and without test images, on a detector whose scores are known."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from balgap import InstanceMasks
from helpers import (
    PLUGIN_FILES,
    create_noise_image,
    create_rectangle_mask,
    format_set_arguments,
    get_computed_stages,
    write_file,
)

IMAGE_COUNT = 6
LEVELS = (135, 150, 165, 215, 230, 245)
"""The red level of each rectangle of a target image. Those over 200 show the class `can`."""
STEP_COUNT = 4


def create_entry(image_index, level_index, **values):
    answer = "yes" if LEVELS[level_index] > 200 else "no"
    bbox = [6 + 32 * level_index, 20, 24, 50]
    return {"file_name": f"{image_index}.png", "bbox": bbox, "category_name": "can", "answer": answer} | values


TRAINING_ENTRIES = [create_entry(0, 5), create_entry(0, 0), create_entry(0, 1), create_entry(1, 4, answer="jar")]
RANDOM_ENTRIES = [create_entry(index, level, source="random") for index in range(2, 6) for level in range(1, 6)]


@pytest.fixture(scope="module")
def red_task(tmp_path_factory):
    directory = tmp_path_factory.mktemp("red")
    for name, color in (("can", (250, 40, 40)), ("jar", (40, 40, 250))):
        write_file(directory / "seeds" / name / "0.png", np.full((80, 100, 3), color, np.uint8))
    for index in range(IMAGE_COUNT):
        image = create_noise_image(index, 200, 100)[..., :1].repeat(3, axis=2)
        for level_index, level in enumerate(LEVELS):
            left = 6 + 32 * level_index
            image[create_rectangle_mask(left, 20, left + 24, 70, 200, 100)] = (level, 20, 20)
        write_file(directory / "target" / f"{index}.png", image)
    return directory


@pytest.fixture
def run(balgap, red_task, tmp_path):
    """A function that runs the task with some feedback entries, and returns the result. `--out` is `tmp_path/out`."""

    def run_with_feedback(entries, *flags, detector="red", command=balgap.json):
        arguments = ["--task", red_task, "--preset", "smoke", "--mask", "box", "--post", "counting", *flags]
        arguments += ["--plugin", PLUGIN_FILES / "red_detector.py", "--plugin", PLUGIN_FILES / "box_masks.py"]
        arguments += ["--feedback", write_file(tmp_path / "feedback.json", entries), "--out", tmp_path / "out"]
        options = format_set_arguments(f"train.steps={STEP_COUNT}")
        return command("run", *arguments, *options, "--detector", detector)

    return run_with_feedback


def read_tensor(tmp_path, file_name, name):
    return load_file(tmp_path / "out" / "model" / file_name)[name].tolist()


@pytest.mark.slow
def test_run_without_test_images_summarizes_the_target(run, tmp_path):
    result = run([])
    assert "feedback" not in result
    assert result["target"]["images"] == IMAGE_COUNT
    can, jar = result["target"]["per_class"].values()
    assert (can["detections"], can["images"], jar["detections"]) == (IMAGE_COUNT * len(LEVELS), IMAGE_COUNT, 0)
    assert can["missing_views"] == {"darker": IMAGE_COUNT * 3}
    assert {"target-detections.jpg", "missing-views.jpg"} <= {path.name for path in tmp_path.glob("out/pictures/*")}


def test_feedback_continues_from_the_cached_model_and_reaches_the_postprocessor(run, tmp_path):
    run([])
    result = run(TRAINING_ENTRIES)
    assert "train on feedback" in get_computed_stages(result)
    assert not {"train", "paste", "masks"} & get_computed_stages(result)
    assert read_tensor(tmp_path, "weights.safetensors", "step_count") == 1.5 * STEP_COUNT
    assert read_tensor(tmp_path, "post.safetensors", "counts") == [2 + 2, 2]
    can = result["target"]["per_class"]["can"]
    assert (can["confused_with"], can["rejected"]) == ({"jar": 1}, 2)


def test_answer_with_a_mask_of_something_else_gives_no_cutout(run, tmp_path):
    masks = [create_rectangle_mask(left, 20, left + 24, 70, 200, 100) for left in (166, 6)]
    encodings = [InstanceMasks.from_arrays([mask], (200, 100)).encode_rle(0) for mask in masks]
    run([create_entry(index, 5, segmentation=encoding) for index, encoding in enumerate(encodings)])
    assert read_tensor(tmp_path, "post.safetensors", "counts") == [2 + 1, 0]


def test_feedback_trains_on_target_crops_where_nothing_is_pasted(run, tmp_path):
    run(TRAINING_ENTRIES, "--paste", "none")
    assert read_tensor(tmp_path, "weights.safetensors", "step_count") == 1.5 * STEP_COUNT


def test_random_sample_sets_the_threshold_and_trains_nothing(run, tmp_path):
    result = run(RANDOM_ENTRIES)
    assert "train on feedback" not in {stage["name"] for stage in result["stages"]}
    assert 165 / 255 < result["threshold"] < 215 / 255
    assert json.loads((tmp_path / "out/model/model.json").read_bytes())["threshold"] == result["threshold"]
    assert result["feedback"]["per_class"] == {"can": {"precision": 100, "low": 73.5, "high": 100, "count": 12}}
    assert result["target"]["per_class"]["can"]["detections"] == IMAGE_COUNT * 3


def test_test_precision_is_measured_at_the_threshold_that_the_answers_set(run, tmp_path):
    image = np.full((100, 200, 3), 90, np.uint8)
    image[20:70, 10:40], image[20:70, 100:130] = (240, 20, 20), (140, 20, 20)
    write_file(tmp_path / "test/t.png", image)
    shapes = [{"label": "can", "shape_type": "rectangle", "points": [[10, 20], [40, 70]]}]
    write_file(tmp_path / "test/t.json", {"imagePath": "t.png", "shapes": shapes})
    result = run(RANDOM_ENTRIES, "--test", tmp_path / "test")
    assert (result["precision"], result["recall"]) == (100, 100)
    assert "target" not in result


def test_closed_form_detector_is_fitted_again_with_confirmed_objects(run, balgap, tmp_path):
    output = run([*TRAINING_ENTRIES, *RANDOM_ENTRIES], detector="red-match", command=balgap)
    assert read_tensor(tmp_path, "weights.safetensors", "step_count") == 2 + 2
    assert "--detector red-match cannot be trained further" in output
    assert "views that the seed images lack" in output
    assert "74 to 100" in output
