"""Matching a feedback file with a task."""

import shutil

import pytest

from balgap import BalgapError
from balgap.datasets.task_id import compute_task_id
from helpers import create_noise_image, create_rectangle_mask, create_smoke_plan, write_file

ENTRY = {"file_name": "shelf/a.png", "bbox": [10, 20, 30, 40], "category_name": "Cup", "answer": "yes"}


@pytest.fixture
def directory(tmp_path):
    for index, name in enumerate(["seeds/cup/0.png", "seeds/jar/0.png", "target/shelf/a.png", "test/t.png"]):
        write_file(tmp_path / "task" / name, create_noise_image(index))
    shapes = [{"label": "cup", "shape_type": "rectangle", "points": [[10, 10], [50, 50]]}]
    write_file(tmp_path / "task/test/t.json", {"imagePath": "t.png", "shapes": shapes})
    write_file(tmp_path / "task/seeds/cup/masks/0.png", create_rectangle_mask())
    return tmp_path / "task"


def load_task(directory, *changes, **flags):
    """Load the task with one entry in its feedback file for each of `changes` to `ENTRY`."""
    write_file(directory / "feedback.json", [ENTRY | change for change in changes])
    return create_smoke_plan(task=directory, **flags).task


def test_task_feedback_is_loaded_and_leaves_task_id_unchanged(directory):
    task_id = compute_task_id(create_smoke_plan(task=directory).task)
    task = load_task(directory, {}, {"bbox": [60, 0, 90, 30], "answer": "jar"})
    boxes = [(box.xyxy, box.predicted_label, box.label) for box in task.feedback]
    assert boxes == [((10, 20, 40, 60), 0, 0), ((60, 0, 100, 30), 0, 1)]
    assert compute_task_id(task) == task_id


def test_feedback_flag_replaces_the_task_file(directory, tmp_path):
    path = write_file(tmp_path / "other.json", [ENTRY | {"answer": "no"}])
    assert [box.label for box in load_task(directory, {}, feedback=path).feedback] == [-1]


@pytest.mark.parametrize("file_name", ["t.png", "../test/t.png"])
def test_answer_about_a_test_image_is_refused(directory, file_name):
    with pytest.raises(BalgapError, match="answers about test images"):
        load_task(directory, {}, {"file_name": file_name})


def test_answer_about_a_test_image_is_refused_in_a_transductive_run(directory):
    shutil.copy(directory / "test/t.png", directory / "target/copy.png")
    with pytest.raises(BalgapError, match=r"answers about test images: copy\.png"):
        load_task(directory, {"file_name": "copy.png"}, transductive=True)


def test_answers_about_missing_images_and_classes_are_named(directory):
    task = load_task(directory, {}, {"file_name": "deleted.png"}, {"bbox": [1, 1, 9, 9], "category_name": "tin"})
    assert len(task.feedback) == 1
    assert task.notes[-2].endswith("deleted.png.")
    assert task.notes[-1].endswith("tin.")


@pytest.mark.parametrize("bbox", [[500, 20, 30, 40], [0.1, 0.2, 0.3, 0.4]], ids=["outside", "normalized"])
def test_box_that_is_not_in_pixels_of_its_image_is_refused(directory, bbox):
    with pytest.raises(BalgapError, match="which is 100x80"):
        load_task(directory, {"bbox": bbox})


def test_task_feedback_is_not_applied_to_another_target_directory(directory, tmp_path):
    write_file(tmp_path / "other/shelf/a.png", create_noise_image(9))
    task = load_task(directory, {}, target=tmp_path / "other")
    assert not task.feedback
    assert "--target replaces" in task.notes[-1]


def test_random_sample_is_held_out_up_to_a_quarter_of_the_answers(directory):
    changes = [{"bbox": [index / 2, 0, 20, 20], "source": "random"} for index in range(100)]
    assert [box.is_held_out for box in load_task(directory, *changes).feedback] == [True] * 25 + [False] * 75
