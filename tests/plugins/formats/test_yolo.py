import pytest

from balgap import BalgapError
from helpers import read_boxes, write_file
from label_fixtures import CUP_BOXES, CUP_YOLO_ROW, read_dataset, read_first_box, write_images


def write_export(directory, rows, config="names: [cup]"):
    write_images(directory, "images/a.jpg")
    write_file(directory / "labels" / "a.txt", rows)
    write_file(directory / "data.yaml", config)
    return directory


@pytest.mark.parametrize(
    "row", ["1 0.3 0.5 0.4 0.5\r\n", "1.0\t0.3 0.5 0.4 0.5 0.93", "1 0.1 0.25 0.5 0.25 0.3 0.75\n\n"]
)
@pytest.mark.parametrize(
    ("class_list", "content"),
    [
        ("data.yaml", "train: ../gone/images\nnames: [no, cup]"),
        ("data.yaml", "names:\n  0: mug\n  1: cup"),
        ("labels/classes.txt", "\ufeffmug\r\ncup\r\n"),
    ],
)
def test_boxes_polygons_and_negative_images_are_read(tmp_path, row, class_list, content):
    write_images(tmp_path, "images/a.jpg", "images/empty.jpg", "images/unlabelled.jpg")
    write_file(tmp_path / class_list, content)
    write_file(tmp_path / "labels" / "a.txt", row)
    write_file(tmp_path / "labels" / "empty.txt", "")
    assert read_boxes(tmp_path) == {"a": CUP_BOXES, "empty": [], "unlabelled": []}


def test_polygon_is_kept_in_pixels(tmp_path):
    write_export(tmp_path, "0 0.1 0.25 0.5 0.25 0.3 0.75")
    assert read_first_box(tmp_path).segmentation == [[10, 20, 50, 20, 30, 60]]


def test_oriented_box_is_a_polygon(tmp_path):
    write_export(tmp_path, "0 0.4 0.4 0.6 0.4 0.6 0.6 0.4 0.6")
    assert read_boxes(tmp_path) == {"a": [("cup", 40, 32, 60, 48)]}


@pytest.mark.parametrize(
    ("keypoints", "config"),
    [
        ("0.25 0.4 2 0.35 0.6 2", "names: [cup]"),
        ("0.25 0.4 0.35 0.6", "names: [cup]\nkpt_shape: [2, 2]"),
        ("0.9 17", "names: [cup]\ntask: pose"),
    ],
)
def test_pose_row_gives_its_box(tmp_path, keypoints, config):
    assert read_boxes(write_export(tmp_path, f"{CUP_YOLO_ROW} {keypoints}", config)) == {"a": CUP_BOXES}


@pytest.mark.parametrize("extra_columns", ["0.25 0.4 0.35 0.7", "0.93 1"])
def test_undeclared_extra_columns_are_an_error(tmp_path, extra_columns):
    with pytest.raises(BalgapError, match=r"a\.txt, line 1.*task: segment"):
        read_boxes(write_export(tmp_path, f"{CUP_YOLO_ROW} {extra_columns}"))


@pytest.mark.parametrize("row", ["5 0.5 0.5 0.1 0.1", "0 30 40 40 40", "0 0,5 0,5 0,1 0,1", "0 0.5"])
def test_invalid_row_is_named_by_file_and_line(tmp_path, row):
    with pytest.raises(BalgapError, match=r"a\.txt, line 2"):
        read_boxes(write_export(tmp_path, f"{CUP_YOLO_ROW}\n{row}"))


def test_empty_class_name_is_an_error(tmp_path):
    with pytest.raises(BalgapError, match=r"data\.yaml.*empty name"):
        read_boxes(write_export(tmp_path, CUP_YOLO_ROW, "names:\n  0:\n  1: cup"))


def test_label_file_without_an_image_is_an_error(tmp_path):
    write_file(write_export(tmp_path, CUP_YOLO_ROW) / "labels" / "b.txt", CUP_YOLO_ROW)
    with pytest.raises(BalgapError, match=r"b\.txt.*no such image"):
        read_boxes(tmp_path)


def test_image_outside_the_image_directories_is_named_and_not_a_negative(tmp_path):
    write_images(write_export(tmp_path, CUP_YOLO_ROW), "runs/results.png")
    dataset = read_dataset(tmp_path)
    assert [image.name for image in dataset.photos] == ["images/a.jpg"]
    assert "results.png" in dataset.notes[0]
