import pytest

from balgap import BalgapError
from helpers import read_boxes, write_file
from label_fixtures import CUP_BOXES, create_voc, write_images


def test_image_is_found_by_the_label_file_name_and_negatives_are_kept(tmp_path):
    write_images(tmp_path, "images/a.jpg", "images/empty.jpg")
    write_file(tmp_path / "Annotations" / "a.xml", create_voc())
    assert read_boxes(tmp_path) == {"a": CUP_BOXES, "empty": []}


def test_missing_coordinate_is_named_with_the_file(tmp_path):
    write_images(tmp_path, "a.jpg")
    write_file(tmp_path / "a.xml", create_voc("<xmin>1</xmin>"))
    with pytest.raises(BalgapError, match=r"a\.xml lacks.*ymin"):
        read_boxes(tmp_path)


@pytest.mark.parametrize("length", [0, 60])
def test_truncated_file_is_an_error_and_not_a_negative(tmp_path, length):
    write_images(tmp_path, "a.jpg", "b.jpg")
    write_file(tmp_path / "a.xml", create_voc())
    write_file(tmp_path / "b.xml", create_voc()[:length])
    with pytest.raises(BalgapError, match=r"b\.xml"):
        read_boxes(tmp_path)
