import pytest
from pycocotools import mask as coco_mask

from helpers import read_boxes, write_file
from label_fixtures import CUP_BOXES, read_dataset, read_first_box, write_images

BOX = '<box label="cup" xtl="10.00" ytl="20.00" xbr="50.00" ybr="60.00" occluded="0"/>'


def write_cvat(directory, shapes):
    write_images(directory, "images/a.jpg", "images/empty.jpg")
    images = f'<image id="0" name="a.jpg" width="100" height="80">{shapes}</image><image id="1" name="empty.jpg"/>'
    write_file(directory / "annotations.xml", f"<annotations><version>1.1</version>{images}</annotations>")
    return directory


@pytest.mark.parametrize(
    "shapes",
    [
        BOX,
        '<polygon label="cup" points="10,20;50,20;30,60"/>',
        '<ellipse label="cup" cx="30" cy="40" rx="20" ry="20" rotation="30"/>',
        '<mask label="cup" rle="0, 1, 1598, 1" left="10" top="20" width="40" height="40"/>',
        BOX.replace("occluded", 'group_id="1" occluded')
        + '<polygon label="cup" group_id="1" points="11,21;40,21;30,50"/>',
    ],
)
def test_shapes_give_their_bounding_box(tmp_path, shapes):
    assert read_boxes(write_cvat(tmp_path, shapes)) == {"a": CUP_BOXES, "empty": []}


def test_box_is_rotated_about_its_centre(tmp_path):
    write_cvat(tmp_path, '<box label="cup" xtl="40" ytl="20" xbr="60" ybr="60" rotation="90"/>')
    assert read_boxes(tmp_path)["a"] == [("cup", 30, 30, 70, 50)]


def test_mask_runs_are_row_major(tmp_path):
    write_cvat(tmp_path, '<mask label="cup" rle="4, 4" left="10" top="20" width="4" height="2"/>')
    assert coco_mask.toBbox(read_first_box(tmp_path).segmentation).tolist() == [10, 21, 4, 1]


def test_shapes_without_area_are_counted(tmp_path):
    write_cvat(tmp_path, BOX + '<points label="cup" points="1,2"/>')
    assert "points (1)" in read_dataset(tmp_path).notes[0]


def test_track_labels_the_frames_that_it_is_inside(tmp_path):
    write_images(tmp_path, "images/frame_000000.PNG", "images/frame_000001.PNG")
    boxes = "".join(BOX.replace('label="cup"', f'frame="{index}" outside="{index}"') for index in (0, 1))
    write_file(tmp_path / "annotations.xml", f'<annotations><track id="0" label="cup">{boxes}</track></annotations>')
    assert read_boxes(tmp_path) == {"frame_000000": CUP_BOXES, "frame_000001": []}
