import numpy as np
import pytest

from balgap import BalgapError
from helpers import read_boxes, write_file
from label_fixtures import read_dataset, write_images

INFO = [
    {"bbox_visib": [-1] * 4, "bbox_obj": [-1] * 4},
    {"bbox_visib": [10, 20, 40, 40], "bbox_obj": [5, 20, 45, 50], "visib_fract": 0.7},
]


def write_scene(directory, image_name="rgb/000003.png", camera_suffix=""):
    scene = directory / "000002"
    write_images(scene, image_name)
    write_file(scene / f"depth{camera_suffix}" / "000003.png", np.zeros((80, 100), np.uint16))
    write_file(scene / f"scene_gt{camera_suffix}.json", {"3": [{"obj_id": 1}, {"obj_id": 5}]})
    write_file(scene / f"scene_gt_info{camera_suffix}.json", {"3": INFO})
    return scene


def test_objects_out_of_view_are_skipped(tmp_path):
    write_scene(tmp_path)
    assert read_boxes(tmp_path) == {"000003": [("obj_000005", 10, 20, 50, 60)]}


@pytest.mark.parametrize(
    ("image_name", "camera_suffix"), [("rgb/000003.jpg", ""), ("gray/000003.tif", ""), ("rgb_cam1/000003.png", "_cam1")]
)
def test_colour_or_gray_image_is_used(tmp_path, image_name, camera_suffix):
    scene = write_scene(tmp_path, image_name, camera_suffix)
    assert [image.path for image in read_dataset(tmp_path).photos] == [scene / image_name]


def test_depth_map_does_not_replace_a_missing_image(tmp_path):
    write_scene(tmp_path, "rgb/000004.png")
    with pytest.raises(BalgapError, match="no such image"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(("boxes", "expected"), [("visible", (10, 20, 50, 60)), ("amodal", (5, 20, 50, 70))])
def test_option_selects_the_boxes_and_a_note_says_which(tmp_path, boxes, expected):
    write_scene(tmp_path)
    dataset = read_dataset(tmp_path, format_options={"format.bop.boxes": boxes})
    assert dataset.photos[0].boxes[0].xyxy == expected
    assert f"read as {boxes} boxes" in dataset.notes[0]
