import numpy as np
import pytest

from balgap import BalgapError
from helpers import create_noise_image, create_rectangle_mask, create_smoke_plan, write_file

MASK = create_rectangle_mask() * np.uint8(255)


@pytest.fixture
def task_directory(tmp_path):
    write_file(tmp_path / "seeds" / "tin" / "a.jpg", create_noise_image(0))
    write_file(tmp_path / "backgrounds" / "room.jpg", create_noise_image(1))
    write_file(tmp_path / "test" / "shelf.jpg", create_noise_image(2))
    labels = {
        "images": [{"id": 1, "file_name": "shelf.jpg"}],
        "categories": [{"id": 1, "name": "tin"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 2, 30, 40]}],
    }
    write_file(tmp_path / "test" / "annotations.json", labels)
    return tmp_path


@pytest.mark.parametrize(
    ("path", "content", "expected_name"),
    [
        ("seeds/loose.jpg", create_noise_image(3), "loose.jpg"),
        ("seeds/tin/b.cr2", b"raw", "tin/b.cr2"),
        ("seeds/tin/a.txt", "0 0.5 0.5 0.2 0.2", "tin/a.txt"),
        ("seeds/tin/masks/b.png", MASK, "tin/masks/b.png"),
        ("seeds/tin/b_mask.png", MASK, "tin/b_mask.png"),
        ("backgrounds/tour.mp4", b"video", "tour.mp4"),
        ("backgrounds/room_mask.png", MASK, "room_mask.png"),
        ("test/shelf2.dng", b"raw", "shelf2.dng"),
        ("holiday/a.jpg", create_noise_image(3), "holiday"),
        ("loose.jpg", create_noise_image(3), "loose.jpg"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unused_file_is_named_by_its_relative_path(task_directory, path, content, expected_name):
    write_file(task_directory / path, content)
    (note,) = create_smoke_plan(task=task_directory).task.notes
    assert expected_name in note
    assert str(task_directory) not in note


def test_system_files_notes_and_depth_maps_need_no_note(task_directory):
    for name in ("seeds/.DS_Store", "seeds/tin/Thumbs.db", "seeds/README.md", "backgrounds/notes.txt", "tests/a.py"):
        write_file(task_directory / name, b"x")
    write_file(task_directory / "backgrounds" / "room_depth.png", MASK)
    write_file(task_directory / "seeds" / "tin" / "depth" / "a.png", MASK.astype(np.uint16))
    task = create_smoke_plan(task=task_directory).task
    assert (len(task.seeds), len(task.backgrounds), task.notes) == (1, 1, ())


def test_files_that_the_task_file_deselects_need_no_note(task_directory):
    write_file(task_directory / "seeds" / "tin" / "b.jpg", create_noise_image(3))
    write_file(task_directory / "seeds" / "carton" / "a.jpg", create_noise_image(4))
    write_file(task_directory / "masks" / "carton" / "a.png", MASK)
    write_file(task_directory / "backgrounds" / "kitchen" / "a.jpg", create_noise_image(5))
    write_file(task_directory / "task.toml", 'classes = ["tin"]\nviews = 1\n[scenes]\nbackgrounds = ["kitchen"]')
    task = create_smoke_plan(task=task_directory).task
    assert (len(task.seeds), len(task.backgrounds), task.notes) == (1, 1, ())


@pytest.mark.parametrize(("role", "name"), [("backgrounds", "background"), ("test", "Tests"), ("seeds", "seed")])
def test_misspelt_role_directory_is_an_error(task_directory, role, name):
    (task_directory / role).rename(task_directory / name)
    with pytest.raises(BalgapError, match=f"{name} has no role.*Rename it to {role}"):
        create_smoke_plan(task=task_directory)


def test_task_file_with_a_hidden_suffix_is_an_error(task_directory):
    write_file(task_directory / "task.toml.txt", "views = 1")
    with pytest.raises(BalgapError, match=r"task\.toml\.txt"):
        create_smoke_plan(task=task_directory)


def test_alias_of_no_class_is_named(task_directory):
    write_file(task_directory / "task.toml", '[aliases]\ncan = "tinn"')
    assert "'tinn'" in create_smoke_plan(task=task_directory).task.notes[0]


@pytest.mark.parametrize("line", ['backgrounds = ""', "classes = []"])
def test_empty_value_in_the_task_file_is_an_error(task_directory, line):
    write_file(task_directory / "task.toml", line)
    with pytest.raises(BalgapError, match=rf"task\.toml: {line.split()[0]}"):
        create_smoke_plan(task=task_directory)
