"""Converted copies of test images are refused in every other role, and similar frames are not."""

import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from balgap import BalgapError
from helpers import create_smoke_plan

CONVERSIONS = {
    "re-encoded": lambda image: image,
    "halved": lambda image: image.resize((image.width // 2, image.height // 2)),
    "subsampled": lambda image: Image.fromarray(np.asarray(image)[::2, ::2]),
    "stretched": lambda image: image.resize((320, 320)),
    "grayscale": lambda image: image.convert("L"),
    "channel-mean": lambda image: Image.fromarray(np.asarray(image).mean(axis=2).astype(np.uint8)),
}


@pytest.fixture
def task_directory(task, tmp_path):
    return shutil.copytree(task, tmp_path / "task")


def read_test_image(task_directory):
    with Image.open(task_directory / "test" / "3.jpg") as image:
        return image.convert("RGB")


def assert_leak_is_refused(**flags):
    with pytest.raises(BalgapError, match=r"(?s)score would be false.*copy\.jpg.*3\.jpg"):
        create_smoke_plan(**flags)


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_converted_copy_is_refused(task_directory, conversion):
    CONVERSIONS[conversion](read_test_image(task_directory)).save(task_directory / "backgrounds" / "copy.jpg")
    assert_leak_is_refused(task=task_directory)


@pytest.mark.parametrize("directory", ["seeds/tin", "distractors", "style", "target"])
def test_reencoded_copy_is_refused_in_every_role(task_directory, directory):
    (task_directory / directory).mkdir(exist_ok=True)
    read_test_image(task_directory).save(task_directory / directory / "copy.jpg", quality=60)
    assert_leak_is_refused(task=task_directory)


def test_reencoded_copy_is_refused_among_labelled_training_images(task_directory):
    real_directory = shutil.copytree(task_directory / "target", task_directory / "labelled")
    read_test_image(task_directory).save(real_directory / "0.jpg", quality=60)
    with pytest.raises(BalgapError, match=r"(?s)`real`.*score would be false.*0\.jpg.*3\.jpg"):
        create_smoke_plan(task=task_directory, real=real_directory)


@pytest.mark.parametrize(
    ("orientation", "transposition"),
    [(3, Image.Transpose.ROTATE_180), (6, Image.Transpose.ROTATE_90), (5, Image.Transpose.TRANSPOSE)],
)
def test_copy_without_its_exif_orientation_is_refused(task_directory, orientation, transposition):
    stored_image = read_test_image(task_directory).transpose(transposition)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored_image.save(task_directory / "test" / "3.jpg", exif=exif)
    stored_image.save(task_directory / "backgrounds" / "copy.jpg")
    assert_leak_is_refused(task=task_directory)


def test_reencoded_copy_is_refused_in_a_directory_option(task, tmp_path):
    read_test_image(task).save(tmp_path / "copy.jpg", quality=60)
    assert_leak_is_refused(task=task, detector="lda", set={"detector.lda.statistics": tmp_path})


def test_reencoded_copy_in_target_makes_a_run_transductive(task_directory):
    read_test_image(task_directory).save(task_directory / "target" / "copy.jpg", quality=60)
    assert create_smoke_plan(task=task_directory, transductive=True).task.transductive


def test_neighbouring_frames_are_accepted(task_directory):
    frame = np.array(read_test_image(task_directory))
    camera_moved = np.pad(frame[:, 2:], [(0, 0), (0, 2), (0, 0)], "edge")
    object_moved = frame.copy()
    object_moved[100:112, 100:112] = 255
    for name, pixels in {"camera_moved": camera_moved, "object_moved": object_moved}.items():
        Image.fromarray(pixels).save(task_directory / "target" / f"{name}.jpg", quality=95)
    assert not create_smoke_plan(task=task_directory, transductive=True).task.transductive
