import pytest

from helpers import SHARED_DATA_DIRECTORY, read_boxes, requires_shared_data


@requires_shared_data
@pytest.mark.parametrize(
    ("name", "image_count"), [("voc-labelimg", 3), ("coco-roboflow", 2), ("yolo-seg-exif", 2), ("bop", 1)]
)
def test_every_image_of_a_real_export_has_boxes(name, image_count):
    boxes_by_image = read_boxes(SHARED_DATA_DIRECTORY / "formats" / name)
    assert len(boxes_by_image) == image_count
    assert all(boxes_by_image.values())
