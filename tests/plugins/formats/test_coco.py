import json

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools import mask as coco_mask

from balgap import BalgapError
from helpers import create_noise_image, create_rectangle_mask, read_boxes, write_file
from label_fixtures import CUP_BOXES, create_coco, create_detection, read_dataset, read_first_box

CUP_RUN_LENGTHS = [10 * 80 + 20, *[40, 40] * 39, 40, 20 + 50 * 80]


@pytest.fixture
def directory(tmp_path):
    write_file(tmp_path / "test" / "images" / "a.jpg", create_noise_image())
    return tmp_path / "test"


@pytest.mark.parametrize(
    "content",
    [
        create_coco(),
        b"\xef\xbb\xbf" + json.dumps(create_coco()).encode(),
        create_coco("C:\\Users\\me\\label-studio\\media\\a.jpg"),
        create_coco(image_id="0", category_id=7.0, bbox=["10", "20", "40", "40"], iscrowd=None),
        create_coco(bbox=[], segmentation=[[10, 20, 50, 20, 30, 60]]),
        create_coco(bbox=[None] * 4, segmentation=[10, 20, 50, 20, 30, 60]),
        create_coco(segmentation=[[]], attributes=None, area=None),
        create_coco(bbox=None, segmentation={"size": [80, 100], "counts": CUP_RUN_LENGTHS}),
    ],
)
def test_dialects_give_the_same_box(directory, content):
    write_file(directory / "labels.json", content)
    assert read_boxes(directory) == {"a": CUP_BOXES}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_rle_is_kept_as_the_segmentation(directory):
    write_file(directory / "labels.json", create_coco(segmentation={"size": [80, 100], "counts": CUP_RUN_LENGTHS}))
    assert np.array_equal(
        coco_mask.decode(read_first_box(directory).segmentation), create_rectangle_mask(10, 20, 50, 60)
    )


def test_rotated_box_becomes_its_bounding_box(directory):
    write_file(directory / "labels.json", create_coco(bbox=[40, 20, 20, 40], attributes={"rotation": 90}))
    assert read_boxes(directory) == {"a": [("cup", 30, 30, 70, 50)]}


@pytest.mark.parametrize("unusable_bbox", [[5, 5, 0, 9], [5, None, 9, 9], None])
def test_boxes_are_clipped_and_unusable_ones_are_counted(balgap, directory, unusable_bbox):
    labels = create_coco(bbox=[80, -5, 40, 40])
    labels["annotations"] += create_coco(id=1, bbox=unusable_bbox)["annotations"]
    write_file(directory / "labels.json", labels)
    detection = create_detection(image_id=0, category_id=7, bbox=[80, 0, 20, 35])
    result = balgap.json(
        "evaluate", "--test", directory, "--detections", write_file(directory.parent / "d.json", [detection])
    )
    assert (result["map"], result["voc_map50"]) == (100, 100)
    assert result["notes"][0].startswith("1 boxes")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (create_coco() | {"annotations": []}, "no boxes at all"),
        (create_coco(bbox=[0.1, 0.25, 0.4, 0.5]), "normalized"),
        (create_coco(bbox=[10, 20, 40]), r"labels\.json.*expected \[x, y, width, height\]"),
        (json.dumps(create_coco())[:40], r"incomplete.*labels\.json"),
    ],
)
def test_unusable_labels_raise_an_error_with_the_cause(directory, content, message):
    write_file(directory / "labels.json", content)
    with pytest.raises(BalgapError, match=message):
        read_boxes(directory)


def test_label_file_over_the_size_limit_is_refused(directory):
    with (directory / "labels.json").open("wb") as file:
        file.truncate(600_000_000)
    with pytest.raises(BalgapError, match="limit of 500 MB"):
        read_boxes(directory)


def test_file_that_repeats_another_is_skipped_and_named(directory):
    instances = create_coco()
    instances["categories"].append({"id": 8, "name": "tin"})
    instances["annotations"] += create_coco(id=1, category_id=8)["annotations"]
    write_file(directory / "keypoints.json", create_coco())
    write_file(directory / "objects.json", instances)
    dataset = read_dataset(directory)
    assert [[box.name for box in image.boxes] for image in dataset.photos] == [["cup", "tin"]]
    assert "keypoints.json was skipped" in dataset.notes[0]


def test_files_that_disagree_on_an_image_are_both_named(directory):
    write_file(directory / "new.json", create_coco())
    write_file(directory / "old.json", create_coco(bbox=[1, 2, 30, 40]))
    with pytest.raises(BalgapError, match=r"new\.json and .*old\.json both label"):
        read_boxes(directory)


def write_rotated_image(path):
    """Write an image that is stored as 100x80 and is 80x100 when upright."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(create_noise_image()).save(path, exif=exif)


def test_stored_size_is_accepted_when_a_box_fits_only_the_upright_image(directory):
    write_rotated_image(directory / "images" / "a.jpg")
    write_file(directory / "labels.json", create_coco(bbox=[10, 60, 40, 35]))
    assert read_boxes(directory) == {"a": [("cup", 10, 60, 50, 95)]}


@pytest.mark.parametrize("bbox", [[10, 20, 40, 40], [60, 20, 35, 40]])
def test_stored_size_is_otherwise_an_error_that_names_the_rotation(directory, bbox):
    write_rotated_image(directory / "images" / "a.jpg")
    write_file(directory / "labels.json", create_coco(bbox=bbox))
    with pytest.raises(BalgapError, match="EXIF rotation"):
        read_boxes(directory)
