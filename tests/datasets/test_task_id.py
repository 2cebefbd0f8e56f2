import numpy as np

from balgap.datasets.task_id import compute_task_id
from helpers import create_rectangle_mask, create_smoke_plan, write_file

RELEASE_TASK_ID = "58ee2ad7f95ff42156afbda0"
"""The tag `balgap.task` that commit c04afc4 computes for the task of `write_task`."""
TETRAHEDRON_OBJ = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def write_bitmap(path, index):
    """Write an uncompressed image, whose bytes depend on no encoder and no random generator."""
    values = np.arange(80 * 100 * 3) ** 2 * (2 * index + 1) % 251
    write_file(path, values.reshape(80, 100, 3).astype(np.uint8))


def write_task(directory):
    names = ["seeds/tin/a", "seeds/tin/b", "distractors/a", "backgrounds/a", "style/a", "target/a", "test/a", "real/a"]
    for index, name in enumerate(names):
        write_bitmap(directory / f"{name}.bmp", index)
    write_file(directory / "seeds" / "tin" / "masks" / "a.bmp", create_rectangle_mask() * np.uint8(255))
    write_file(directory / "seeds" / "café" / "a.obj", TETRAHEDRON_OBJ)
    labels = {
        "images": [{"id": 1, "file_name": "a.bmp"}],
        "categories": [{"id": 1, "name": "tin"}, {"id": 2, "name": "other"}],
        "annotations": [
            {"id": 1, "image_id": 1, "category_id": 1, "bbox": [1.5, 2, 30, 40], "segmentation": [[2, 2, 9, 2, 9, 9]]},
            {"id": 2, "image_id": 1, "category_id": 2, "bbox": [50, 20, 30, 40], "iscrowd": 1},
        ],
    }
    for role in ("real", "test"):
        write_file(directory / role / "annotations.json", labels)


def test_task_id_equals_that_of_the_release(tmp_path):
    write_task(tmp_path)
    assert compute_task_id(create_smoke_plan(task=tmp_path).task) == RELEASE_TASK_ID
