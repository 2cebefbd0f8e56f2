"""The `val` role."""

import pytest

from balgap import BalgapError
from balgap.datasets.task_id import compute_task_id
from helpers import create_noise_image, create_smoke_plan, write_file


def test_val_is_labelled_and_leaves_task_id_unchanged(task):
    loaded_task = create_smoke_plan(task=task, val=task / "target").task
    assert len(loaded_task.val) == 8
    assert all(sample.annotations for sample in loaded_task.val)
    assert compute_task_id(loaded_task) == compute_task_id(create_smoke_plan(task=task).task)


def test_test_images_in_val_are_refused(task):
    with pytest.raises(BalgapError, match="Test images in `val`: 8"):
        create_smoke_plan(task=task, val=task / "test")


def test_unused_val_directory_is_named_with_its_flag(tmp_path):
    for index, name in enumerate(["seeds/cup/0.png", "val/0.png"]):
        write_file(tmp_path / name, create_noise_image(index))
    (note,) = create_smoke_plan(task=tmp_path).task.notes
    assert "no role: val." in note
    assert "--val" in note
