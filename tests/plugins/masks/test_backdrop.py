import numpy as np
import pytest

from balgap_plugins.masks import Sam2Options
from balgap_plugins.masks.backdrop import extend_backdrop
from balgap_plugins.masks.sam2 import Sam2
from helpers import create_noise_image, create_rectangle_mask, create_stage_context


def create_product_image(margin):
    """Return a 200x160 image of a red box with a yellow label, `margin` pixels from the edges of a white backdrop."""
    image = np.full((160, 200, 3), 230, np.uint8)
    image[margin:-margin, margin:-margin] = (170, 40, 50)
    image[60:100, 70:130] = (240, 220, 60)
    return image


def test_tightly_framed_object_gets_a_wider_backdrop():
    image = create_product_image(6)
    extended_image, region = extend_backdrop(image)
    assert extended_image.shape == (240, 300, 3)
    assert np.array_equal(extended_image[region], image)
    assert (extended_image[:40] == 230).all()


@pytest.mark.parametrize("image", [create_product_image(40), create_noise_image()], ids=["wide margin", "clutter"])
def test_other_images_are_unchanged(image):
    extended_image, region = extend_backdrop(image)
    assert extended_image is image
    assert image[region].shape == image.shape


@pytest.mark.slow
def test_mask_of_a_tightly_framed_object_covers_it_at_the_original_size(tmp_path):
    (mask,) = Sam2(Sam2Options(sides=(512,))).predict([create_product_image(6)], create_stage_context(tmp_path))
    expected = create_rectangle_mask(6, 6, 194, 154, 200, 160)
    assert (mask & expected).sum() / (mask | expected).sum() > 0.95
