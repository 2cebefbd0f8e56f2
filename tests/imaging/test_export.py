import numpy as np
import pytest
from PIL import ExifTags, Image

from balgap import Export, Labels
from helpers import create_noise_image

NO_LABELS = Labels(np.zeros((0, 4), np.float32), np.zeros(0, np.int64))


def create_private_exif(orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.Base.Artist] = "PRIVATE"
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (48.0, 51.0, 29.0)}
    return exif


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.jpg", {"comment": "PRIVATE", "xmp": b"PRIVATE"}),
        ("a.jpg", {"progressive": True}),
        ("a.jpg", {"restart_marker_blocks": 2}),
        ("a.jpg", {"keep_rgb": True}),
        ("a.png", {}),
    ],
)
def test_save_removes_metadata_and_keeps_the_pixels(tmp_path, name, options):
    source = tmp_path / name
    Image.fromarray(create_noise_image()).save(source, exif=create_private_exif(), **options)
    source.write_bytes(source.read_bytes() + b"PRIVATE trailer")
    path = Export("a", source, (100, 80), NO_LABELS).save(tmp_path / "out")
    assert b"PRIVATE" not in path.read_bytes()
    with Image.open(path) as saved, Image.open(source) as original:
        assert not saved.getexif()
        assert np.array_equal(saved, original)


def test_save_rotates_an_image_with_an_orientation_tag(tmp_path):
    Image.fromarray(create_noise_image()).save(tmp_path / "a.jpg", exif=create_private_exif(orientation=6))
    with Image.open(Export("a", tmp_path / "a.jpg", (80, 100), NO_LABELS).save(tmp_path / "out")) as saved:
        assert saved.size == (80, 100) and not saved.getexif()
