import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from balgap.imaging.masks import read_mask, write_mask
from helpers import create_rectangle_mask, write_file

OBJECT = create_rectangle_mask()
LEFT_PART = create_rectangle_mask(right=45)
VOID_BORDER = create_rectangle_mask(18, 8, 72, 62) & ~OBJECT


def paint(background, left_part, right_part, border=None, dtype=np.uint8):
    pixels = np.full(OBJECT.shape + np.shape(background), background, dtype)
    pixels[OBJECT] = right_part
    pixels[LEFT_PART] = left_part
    pixels[VOID_BORDER] = background if border is None else border
    return pixels


@pytest.mark.parametrize(
    "pixels",
    [
        pytest.param(paint(0, 1, 2), id="part indices"),
        pytest.param(paint(0, 1, 1, 255), id="void border"),
        pytest.param(paint(0, 3, 15, 255), id="part indices and void border"),
        pytest.param(paint(0, 85, 255), id="gray levels"),
        pytest.param(paint(0, 1, 1, dtype=np.uint16), id="16-bit 0 and 1"),
        pytest.param(paint(0, 7, 1000, dtype=np.uint16), id="16-bit indices"),
        pytest.param(paint(65535, 0, 0, dtype=np.uint16), id="16-bit black on white"),
        pytest.param(paint(255, 0, 1), id="indices on white"),
        pytest.param(paint((0, 0, 0), (128, 0, 0), (0, 64, 0), (224, 224, 192)), id="VOC colours"),
        pytest.param(paint((255, 255, 255), (255, 0, 0), (0, 0, 255)), id="colours on white"),
    ],
)
def test_label_mask_gives_every_object_pixel(tmp_path, pixels):
    assert np.array_equal(read_mask(write_file(tmp_path / "a.png", pixels), 2048), OBJECT)


def test_voc_palette_mask_gives_every_object_pixel(tmp_path):
    image = Image.fromarray(paint(0, 1, 2, 255))
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0] + [64, 0, 0] * 252 + [224, 224, 192])
    image.save(tmp_path / "a.png")
    assert np.array_equal(read_mask(tmp_path / "a.png", 2048), OBJECT)


@pytest.mark.parametrize("sigma", [0.6, 1, 3])
def test_soft_edge_is_thresholded_at_half(tmp_path, sigma):
    pixels = cv2.GaussianBlur(OBJECT * np.uint8(255), (0, 0), sigma)
    assert np.array_equal(read_mask(write_file(tmp_path / "a.png", pixels), 2048), pixels > 127)


def test_compression_noise_in_a_lossless_file_is_not_taken_for_labels(tmp_path):
    with Image.open(write_file(tmp_path / "a.jpg", OBJECT * np.uint8(255))) as image:
        image.save(tmp_path / "a.png")
    assert np.array_equal(read_mask(tmp_path / "a.png", 2048), OBJECT)


@pytest.mark.parametrize("foreground", [1, 255])
def test_tightly_cropped_object_that_covers_the_corners_is_not_inverted(tmp_path, foreground):
    mask = ~(create_rectangle_mask(30, 0, 70, 25) | create_rectangle_mask(30, 55, 70, 80))
    assert np.array_equal(read_mask(write_file(tmp_path / "a.png", mask * np.uint8(foreground)), 2048), mask)


@given(mask=arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12))))
def test_written_mask_is_read_back_unchanged(tmp_path_factory, mask):
    path = tmp_path_factory.mktemp("mask") / "a.png"
    write_mask(path, mask)
    assert np.array_equal(read_mask(path, 2048), mask)
