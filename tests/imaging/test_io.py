import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms

from balgap import BalgapError, image_size, list_photos, read_image
from helpers import create_noise_image, create_rectangle_mask, create_smoke_plan, write_file

# The D50-adapted primaries of Apple's Display P3 profile. Its transfer curve is that of sRGB.
DISPLAY_P3_PRIMARIES = {
    b"rXYZ": (0.51512, 0.24120, -0.00105),
    b"gXYZ": (0.29198, 0.69225, 0.04189),
    b"bXYZ": (0.15710, 0.06657, 0.78407),
}
# CSS Color 4 converts the sRGB colour (255, 0, 0) to display-p3 (0.9175, 0.2003, 0.1386).
SRGB_RED_IN_DISPLAY_P3 = (234, 51, 35)


def create_srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def create_display_p3_profile():
    profile = bytearray(create_srgb_profile())
    for tag, xyz in DISPLAY_P3_PRIMARIES.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in xyz))
    return bytes(profile)


def write_png_header(path, width, height):
    """Write a PNG with an empty EXIF chunk and no pixel data, whose size can be read without decoding."""
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0),
        b"eXIfMM\0*\0\0\0\x08" + bytes(6),
        b"IDAT",
    ]
    body = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return write_file(path, b"\x89PNG\r\n\x1a\n" + body)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, -1), (8, 1)])
def test_exif_orientation_is_applied_once(tmp_path, suffix, orientation, quarter_turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"phone.{suffix}"
    Image.fromarray(create_noise_image()).save(path, exif=exif)
    expected = np.rot90(create_noise_image(), quarter_turns)
    assert np.array_equal(read_image(path), expected)
    assert image_size(path) == expected.shape[1::-1]


@pytest.mark.parametrize(
    ("mode", "name"),
    [("L", "a.png"), ("P", "a.png"), ("RGBA", "a.png"), ("CMYK", "a.JPG"), ("RGB", "a.jpeg")]
    + [("RGB", f"a.{suffix}") for suffix in ("webp", "bmp", "tif", "heic", "hif", "avif", "jfif", "gif", "ppm")],
)
def test_every_mode_and_format_is_read_as_rgb(tmp_path, mode, name):
    pillow_heif.register_heif_opener()
    Image.new("RGB", (64, 48), (102, 102, 102)).convert(mode).save(tmp_path / name)
    (path,) = list_photos(tmp_path)
    image = read_image(path)
    assert (image.shape, image.dtype) == ((48, 64, 3), np.uint8)
    assert np.abs(image.astype(int) - 102).max() <= 2


@pytest.mark.parametrize(
    ("name", "values"), [("a.png", np.uint16([[0, 25700, 65535]])), ("a.tif", np.float32([[0, 100 / 255, 1]]))]
)
def test_high_bit_depths_are_rescaled(tmp_path, name, values):
    assert read_image(write_file(tmp_path / name, values))[0, :, 0].tolist() == [0, 100, 255]


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.heic"])
def test_display_p3_is_converted_to_srgb(tmp_path, name):
    pillow_heif.register_heif_opener()
    image = Image.new("RGB", (32, 32), SRGB_RED_IN_DISPLAY_P3)
    image.save(tmp_path / name, icc_profile=create_display_p3_profile(), quality=100)
    assert read_image(tmp_path / name)[16, 16].tolist() == pytest.approx([255, 0, 0], abs=6)


def test_colour_conversion_keeps_the_alpha_channel(tmp_path):
    alpha = create_rectangle_mask() * np.uint8(255)
    Image.fromarray(np.dstack([create_noise_image(), alpha])).save(
        tmp_path / "a.png", icc_profile=create_display_p3_profile()
    )
    assert np.array_equal(read_image(tmp_path / "a.png", alpha=True)[..., 3], alpha)


@pytest.mark.parametrize("profile", [create_srgb_profile(), b"not a profile"], ids=["srgb", "invalid"])
def test_srgb_or_invalid_profile_leaves_the_pixels_unchanged(tmp_path, profile):
    Image.fromarray(create_noise_image()).save(tmp_path / "a.png", icc_profile=profile)
    assert np.array_equal(read_image(tmp_path / "a.png"), create_noise_image())


def test_one_error_names_every_unreadable_image(task, tmp_path):
    valid_path = write_file(tmp_path / "valid.jpg", create_noise_image(width=600, height=400))
    write_file(tmp_path / "empty.jpg", b"")
    write_file(tmp_path / "truncated.jpg", valid_path.read_bytes()[:9000])
    with pytest.raises(BalgapError, match=r"(?s)empty\.jpg.*truncated\.jpg") as error:
        create_smoke_plan(seeds=task / "seeds", backgrounds=tmp_path)
    assert "valid.jpg" not in str(error.value)


def test_image_over_the_pixel_limit_is_refused_from_its_header(tmp_path):
    with pytest.raises(BalgapError, match="250 megapixels"):
        read_image(write_png_header(tmp_path / "a.png", 20_000, 20_000))


@pytest.mark.filterwarnings("error")
def test_200_megapixels_are_within_the_pixel_limit(tmp_path):
    assert image_size(write_png_header(tmp_path / "a.png", 16_320, 12_240)) == (16_320, 12_240)


def test_pillow_decompression_limit_still_protects_the_host_program(tmp_path):
    read_image(write_file(tmp_path / "small.png", create_noise_image()))
    with pytest.raises(Image.DecompressionBombError):
        Image.open(write_png_header(tmp_path / "large.png", 16_320, 12_240))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_pixel_limit_of_the_host_program_is_neither_applied_nor_changed(tmp_path, monkeypatch, suffix):
    path = write_file(tmp_path / f"a.{suffix}", create_noise_image())
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with ThreadPoolExecutor(2) as pool:
        assert {image.shape for image in pool.map(read_image, [path] * 4)} == {(80, 100, 3)}
    assert Image.MAX_IMAGE_PIXELS == 100
