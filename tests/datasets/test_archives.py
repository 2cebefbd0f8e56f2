import shutil
from zipfile import ZipFile

import pytest

from balgap import BalgapError
from balgap.datasets import archives
from balgap.datasets.archives import resolve_input_path
from helpers import read_boxes, write_file
from label_fixtures import CUP_BOXES, create_coco, write_images


def write_zip(path, *names):
    with ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, "content")
    return path


def test_zip_of_an_export_is_read(tmp_path):
    write_images(tmp_path / "export", "valid/a.jpg")
    write_file(tmp_path / "export" / "valid" / "labels.json", create_coco())
    shutil.make_archive(tmp_path / "download", "zip", tmp_path, "export")
    assert read_boxes(resolve_input_path(tmp_path / "download.zip" / "valid")) == {"a": CUP_BOXES}


@pytest.mark.parametrize("prefix", ["", "seeds/"])
def test_wrapper_directory_is_skipped_and_a_class_directory_is_not(tmp_path, prefix):
    archive = write_zip(tmp_path / "upload.zip", f"{prefix}cup/a.jpg", "__MACOSX/cup/._a.jpg")
    assert (resolve_input_path(archive) / "cup" / "a.jpg").is_file()


def test_edited_archive_is_extracted_again(tmp_path):
    resolve_input_path(write_zip(tmp_path / "export.zip", "a.txt"))
    assert [path.name for path in resolve_input_path(write_zip(tmp_path / "export.zip", "b.txt")).iterdir()] == [
        "b.txt"
    ]


@pytest.mark.parametrize("name", ["../a.txt", "images\\..\\..\\a.txt", "C:\\a.txt"])
def test_member_outside_the_archive_is_refused(tmp_path, isolated_home, name):
    with pytest.raises(BalgapError, match="outside the archive"):
        resolve_input_path(write_zip(tmp_path / "export.zip", name))
    assert not list(tmp_path.rglob("a.txt"))


def test_archive_over_the_size_limit_is_refused_before_extraction(tmp_path, isolated_home, monkeypatch):
    monkeypatch.setattr(archives, "MAX_EXTRACTED_BYTES", 10)
    with pytest.raises(BalgapError, match="over the limit"):
        resolve_input_path(write_zip(tmp_path / "export.zip", "a.txt", "b.txt"))
    assert not isolated_home.exists()


def test_truncated_archive_is_named(tmp_path):
    archive = write_zip(tmp_path / "export.zip", "a.txt")
    archive.write_bytes(archive.read_bytes()[:-30])
    with pytest.raises(BalgapError, match=r"Cannot extract .*export\.zip"):
        resolve_input_path(archive)
