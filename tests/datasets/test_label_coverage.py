import os
import sys

import pytest

from balgap import BalgapError
from balgap.datasets.annotations import read_labels
from balgap_registry.plugin_registry import PluginRegistry
from helpers import write_file
from label_fixtures import create_coco, create_voc, read_dataset, write_images

THIRD_PARTY_FORMAT = """
from balgap import Box, LabelledPhoto, LabelledSet, PluginSpec, hookimpl

class BoxFormat:
    def __init__(self, options): ...

    def recognises(self, directory, files):
        return any(path.suffix == ".box" for path in files)

    def read(self, directory, files):
        images = [path for path in files if path.suffix == ".jpg" and path.with_suffix(".box") in files]
        return LabelledSet([LabelledPhoto(path, (Box("cup", (10, 20, 50, 60)),)) for path in images])

@hookimpl
def balgap_formats():
    return [PluginSpec("format", "box", "Box files", f"{__name__}:BoxFormat")]
"""


def test_unlisted_image_and_unread_label_file_are_named(tmp_path):
    write_images(tmp_path, "a.jpg", "unlisted.jpg")
    write_file(tmp_path / "labels.json", create_coco())
    write_file(tmp_path / "more.csv", "unlisted.jpg,cup,1,2,3,4")
    write_file(tmp_path / "README.roboflow.txt", "An export")
    image_note, label_note = read_dataset(tmp_path).notes
    assert image_note.endswith(": unlisted.jpg.")
    assert label_note.endswith(": more.csv.")


def test_files_that_a_third_party_format_skips_are_named(tmp_path):
    plugin_registry = PluginRegistry.discover([write_file(tmp_path / "box_format.py", THIRD_PARTY_FORMAT)])
    write_images(tmp_path / "test", "a.jpg", "unlabelled.jpg")
    write_file(tmp_path / "test" / "a.box", "")
    write_file(tmp_path / "test" / "orphan.box", "")
    image_note, label_note = read_labels(tmp_path / "test", plugin_registry).notes
    assert "unlabelled.jpg" in image_note
    assert "orphan.box" in label_note


def test_two_label_files_of_one_image_are_both_named(tmp_path):
    write_images(tmp_path, "a.jpg")
    write_file(tmp_path / "a.xml", create_voc())
    write_file(tmp_path / "Annotations" / "a.xml", create_voc())
    with pytest.raises(BalgapError, match=r"more than once.*a\.xml, .*a\.xml"):
        read_dataset(tmp_path)


def test_dataset_of_negative_images_is_accepted_where_boxes_are_optional(tmp_path):
    write_images(tmp_path, "a.jpg")
    write_file(tmp_path / "labels.json", create_coco() | {"annotations": []})
    assert [image.boxes for image in read_dataset(tmp_path, require_boxes=False).photos] == [()]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that stores names as bytes")
def test_file_name_that_is_not_utf8_is_named_in_an_error(tmp_path):
    stem = os.fsdecode(b"caf\xe9")
    write_images(tmp_path, f"{stem}.jpg")
    write_file(tmp_path / f"{stem}.xml", create_voc())
    with pytest.raises(BalgapError, match=r"caf\\xe9\.jpg"):
        read_dataset(tmp_path)
