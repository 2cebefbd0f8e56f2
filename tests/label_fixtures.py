"""Builders of small label files. Each describes one cup in an image of 100x80."""

from balgap.datasets.annotations import read_labels
from balgap_registry.plugin_registry import PluginRegistry
from helpers import create_noise_image, write_file

CUP_BOXES = [("cup", 10, 20, 50, 60)]
CUP_YOLO_ROW = "0 0.3 0.5 0.4 0.5"


def create_coco(file_name="a.jpg", **annotation):
    return {
        "images": [{"id": 0, "file_name": file_name, "width": 100, "height": 80}],
        "categories": [{"id": 0, "name": "things"}, {"id": 7, "name": "cup"}],
        "annotations": [{"id": 0, "image_id": 0, "category_id": 7, "bbox": [10, 20, 40, 40]} | annotation],
    }


def create_voc(box="<xmin>11</xmin><ymin>21.0</ymin><xmax>50</xmax><ymax> 60 </ymax>", name="cup"):
    element = f"<object><name>{name}</name><bndbox>{box}</bndbox></object>"
    return f"<annotation><filename>old.jpg</filename><path>C:\\x\\old.jpg</path>{element}</annotation>"


def create_detection(**fields):
    return {"bbox": [10, 20, 40, 40], "score": 0.9} | fields


def write_images(directory, *image_names):
    """Write a distinct image at each relative path."""
    for random_seed, name in enumerate(image_names):
        write_file(directory / name, create_noise_image(random_seed))


def read_dataset(path, **options):
    return read_labels(path, PluginRegistry.discover(), **options)


def read_first_box(path):
    return read_dataset(path).photos[0].boxes[0]
