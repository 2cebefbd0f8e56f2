import base64

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from balgap import read_image
from helpers import create_noise_image, read_boxes, write_file
from label_fixtures import CUP_BOXES, read_dataset, read_first_box, write_images

RECTANGLE = {"shape_type": "rectangle", "points": [[50, 60], [10, 20]]}


def write_labelme(directory, shapes, **fields):
    shapes = [{"label": "cup"} | shape for shape in shapes]
    write_file(directory / "a.json", {"imagePath": "..\\old\\a.png", "shapes": shapes} | fields)


def encode_png(path, pixels):
    return base64.b64encode(write_file(path, pixels).read_bytes()).decode()


@pytest.mark.parametrize(
    "shapes",
    [
        [RECTANGLE],
        [{"shape_type": "circle", "points": [[30, 40], [42, 56]]}, {"shape_type": "point", "points": [[1, 1]]}],
        [{"points": [[10, 20], [20, 20], [20, 30]], "group_id": 0}, {"points": [[40, 50], [50, 60]], "group_id": 0}],
    ],
)
def test_shapes_give_their_bounding_box(tmp_path, shapes):
    write_images(tmp_path, "images/a.jpg")
    write_labelme(tmp_path, shapes)
    assert read_boxes(tmp_path) == {"a": CUP_BOXES}


def test_embedded_image_is_read(tmp_path):
    write_labelme(tmp_path / "test", [RECTANGLE], imageData=encode_png(tmp_path / "source.png", create_noise_image()))
    (image,) = read_dataset(tmp_path / "test").photos
    assert (image.name, image.boxes[0].xyxy) == ("a.png", (10, 20, 50, 60))
    assert np.array_equal(read_image(image.path), create_noise_image())


def test_grouped_polygons_form_one_segmentation(tmp_path):
    write_images(tmp_path, "a.jpg")
    polygons = [[[10, 20], [20, 20], [20, 30]], [[40, 50], [50, 50], [50, 60]]]
    write_labelme(tmp_path, [{"shape_type": "polygon", "points": points, "group_id": 1} for points in polygons])
    assert read_first_box(tmp_path).segmentation == [[10, 20, 20, 20, 20, 30], [40, 50, 50, 50, 50, 60]]


def test_mask_shape_is_placed_at_its_box(tmp_path):
    write_images(tmp_path / "test", "a.jpg")
    mask = encode_png(tmp_path / "mask.png", np.full((40, 30), 255, np.uint8))
    write_labelme(tmp_path / "test", [{"shape_type": "mask", "points": [[10, 20], [39, 59]], "mask": mask}])
    assert coco_mask.toBbox(read_first_box(tmp_path / "test").segmentation).tolist() == [10, 20, 30, 40]
