import os
import sys

import numpy as np
import pytest

from balgap import BalgapError, is_photo, list_photos
from helpers import create_noise_image, create_rectangle_mask, write_file


def test_system_files_and_notes_are_not_listed(tmp_path):
    for name in (".DS_Store", "Thumbs.db", "._a.jpg", "__MACOSX/a.jpg", "@eaDir/a.jpg/thumb.jpg", "notes.txt"):
        write_file(tmp_path / name, b"x")
    image_path = write_file(tmp_path / "a.jpg", create_noise_image())
    assert list_photos(tmp_path) == [image_path]


@pytest.mark.parametrize("name", ["a_depth.png", "depth_a.png", "depth/1.png", "a_mask.png", "masks/a.png"])
def test_depth_maps_and_masks_are_not_listed(tmp_path, name):
    write_file(tmp_path / name, create_rectangle_mask() * np.uint8(255))
    image_path = write_file(tmp_path / "a.jpg", create_noise_image())
    assert list_photos(tmp_path) == [image_path]


@pytest.mark.parametrize("name", ["depth_gauge.jpg", "pool_depth.jpg", "blue_mask.png", "masks/carnival.jpg"])
def test_image_that_belongs_to_no_other_is_listed_whatever_its_name(tmp_path, name):
    paths = [write_file(tmp_path / "a.jpg", create_noise_image()), write_file(tmp_path / name, create_noise_image(1))]
    assert list_photos(tmp_path) == paths
    assert is_photo(paths[1])


@pytest.mark.parametrize("target", [".", "..", "../.."])
def test_symbolic_link_to_a_parent_is_an_error(tmp_path, target):
    write_file(tmp_path / "images" / "room" / "a.jpg", create_noise_image())
    (tmp_path / "images" / "room" / "loop").symlink_to(target)
    with pytest.raises(BalgapError, match=r"room.loop is a symbolic link"):
        list_photos(tmp_path / "images")


def test_symbolic_link_to_another_directory_is_followed(tmp_path):
    write_file(tmp_path / "archive" / "a.jpg", create_noise_image())
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / "link").symlink_to(tmp_path / "archive")
    assert list_photos(tmp_path / "images") == [tmp_path / "images" / "link" / "a.jpg"]


def test_unreadable_subdirectory_is_an_error(tmp_path, monkeypatch):
    write_file(tmp_path / "a.jpg", create_noise_image())
    locked_directory = write_file(tmp_path / "locked" / "b.jpg", create_noise_image()).parent
    scandir = os.scandir

    def scandir_without_permission(path):  # file modes do not restrict the superuser
        if os.fspath(path) == str(locked_directory):
            raise PermissionError(13, "Permission denied", os.fspath(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_without_permission)
    with pytest.raises(BalgapError, match="locked: Permission denied"):
        list_photos(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems store only Unicode names")
def test_name_that_is_not_utf8_is_an_error(tmp_path):
    write_file(tmp_path / os.fsdecode(b"caf\xe9.jpg"), create_noise_image())
    with pytest.raises(BalgapError, match=r"caf\\xe9\.jpg"):
        list_photos(tmp_path)
