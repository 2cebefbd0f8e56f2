import pytest

from balgap import BalgapError
from helpers import read_boxes, write_file
from label_fixtures import CUP_BOXES, read_dataset, read_first_box, write_images

SIZE = {"original_width": 100, "original_height": 80}
RECTANGLE = {"x": 10, "y": 25, "width": 40, "height": 50, "rotation": 0, "rectanglelabels": ["cup"]}
POLYGON = {"points": [[10, 25], [50, 25], [30, 75]], "polygonlabels": ["cup"]}


def create_task(*values, url="/data/upload/3/0a1b2c3d-a.jpg"):
    """Return a task that has one annotation for each of `values`."""
    annotations = [{"result": [SIZE | {"id": "r1", "value": value}]} for value in values]
    return {"id": 1, "data": {"image": url}, "annotations": annotations}


def write_export(directory, *tasks):
    write_images(directory, "a.jpg")
    write_file(directory / "project.json", list(tasks))
    return directory


@pytest.mark.parametrize(
    "task",
    [
        create_task(RECTANGLE),
        create_task(POLYGON, url="/data/local-files/?d=my%20images/a.jpg"),
        create_task(
            {"x": 30, "y": 50, "radiusX": 20, "radiusY": 25, "ellipselabels": ["cup"]}, url="s3://bucket/a.jpg"
        ),
        create_task(RECTANGLE | {"x": 50, "rotation": 90}),
        {"id": 1, "annotation_id": 4, "image": "/data/upload/3/0a1b2c3d-a.jpg", "label": [SIZE | RECTANGLE]},
    ],
)
def test_regions_are_converted_from_percentages(tmp_path, task):
    assert read_boxes(write_export(tmp_path, task)) == {"a": CUP_BOXES}


def test_polygon_is_kept_in_pixels(tmp_path):
    assert read_first_box(write_export(tmp_path, create_task(POLYGON))).segmentation == [[10, 20, 50, 20, 30, 60]]


def test_unannotated_task_is_named_and_not_a_negative(tmp_path):
    write_images(tmp_path, "a.jpg", "b.jpg")
    dataset = read_dataset(write_export(tmp_path, create_task(RECTANGLE), create_task(url="b.jpg")))
    assert [image.name for image in dataset.photos] == ["a.jpg"]
    assert "b.jpg" in dataset.notes[0]


def test_annotations_that_differ_are_an_error(tmp_path):
    with pytest.raises(BalgapError, match="task 1 has 2 annotations that differ"):
        read_boxes(write_export(tmp_path, create_task(RECTANGLE, POLYGON)))
