import pytest

from helpers import write_file
from label_fixtures import CUP_YOLO_ROW, create_coco, create_detection, create_voc, write_images

TIN_BBOX = [60, 20, 20, 40]


def create_arguments(directory, detections):
    return (
        "evaluate",
        "--test",
        directory / "test",
        "--detections",
        write_file(directory / "detections.json", detections),
    )


def write_yolo(directory, names="[tin, cup]"):
    """Write labels whose class order is not alphabetical, and whose first image is not number 1."""
    write_images(directory / "test", "0007.jpg", "0009.jpg")
    write_file(directory / "test" / "0007.txt", f"0 0.7 0.5 0.2 0.5\n1{CUP_YOLO_ROW[1:]}")
    write_file(directory / "test" / "data.yaml", f"names: {names}")


@pytest.mark.parametrize(("base", "image_id"), [(0, 7), (1, "0007")])
def test_numeric_ids_are_class_list_positions_and_file_stems(balgap, tmp_path, base, image_id):
    write_yolo(tmp_path)
    tin = create_detection(image_id=image_id, category_id=base, bbox=TIN_BBOX)
    cup = create_detection(image_id=image_id, category_id=base + 1)
    assert balgap.json(*create_arguments(tmp_path, [tin, cup]))["map50"] == 100


def test_category_ids_of_unknown_base_are_refused(balgap, tmp_path):
    write_yolo(tmp_path, "[tin, cup, jar]")
    detections = [create_detection(image_id=7, category_id=category_id) for category_id in (1, 2)]
    assert "from 0 or from 1" in balgap.error(*create_arguments(tmp_path, detections))


def test_image_id_is_not_a_position_in_the_test_set(balgap, tmp_path):
    write_yolo(tmp_path)
    detections = [create_detection(image_id=1, category_name="cup")]
    assert "image_id 1 does not identify" in balgap.error(*create_arguments(tmp_path, detections))


def test_category_ids_are_refused_for_labels_without_a_class_order(balgap, tmp_path):
    write_images(tmp_path / "test", "a.jpg", "b.jpg")
    write_file(tmp_path / "test" / "a.xml", create_voc())
    write_file(tmp_path / "test" / "b.xml", create_voc(name="tin"))
    detections = [create_detection(file_name="a.jpg", category_id=1)]
    assert "category_name" in balgap.error(*create_arguments(tmp_path, detections))


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"score_threshold": 0.6}, "threshold 0.6"), ({"bbox": [1, None, 3, 4]}, "expected 4 numbers")],
)
def test_unusable_results_are_refused_with_the_cause(balgap, tmp_path, fields, message):
    write_yolo(tmp_path)
    detections = [create_detection(image_id=7, category_name="cup", **fields)]
    assert message in balgap.error(*create_arguments(tmp_path, detections))


def test_no_detections_score_zero(balgap, tmp_path):
    write_images(tmp_path / "test", "a.jpg")
    write_file(tmp_path / "test" / "labels.json", create_coco())
    assert balgap.json(*create_arguments(tmp_path, []))["map50"] == 0
