"""Untagged black-and-white masks that are white on all four sides."""

import numpy as np
import pytest

from balgap import BalgapError
from balgap.datasets.seed_masks import load_seed_mask
from helpers import create_noise_image, create_rectangle_mask, create_smoke_plan, write_file

L_SHAPE = ~create_rectangle_mask(60, 0, 100, 35)
U_SHAPE = ~create_rectangle_mask(30, 0, 70, 55)
FRAME = ~create_rectangle_mask()
TIGHT_SHAPES_WITH_HOLES = {
    "thin frame": ~create_rectangle_mask(10, 10, 90, 70),
    "two holes": ~(create_rectangle_mask(15, 20, 40, 60) | create_rectangle_mask(60, 20, 85, 60)),
    "hole and notch": FRAME & ~create_rectangle_mask(85, 0, 100, 15),
    "two white corners": FRAME & ~(create_rectangle_mask(0, 0, 8, 8) | create_rectangle_mask(92, 0, 100, 8)),
}
parametrize_holes = pytest.mark.parametrize("shape", TIGHT_SHAPES_WITH_HOLES.values(), ids=TIGHT_SHAPES_WITH_HOLES)


def write_seed_image(directory, name, object_mask, white_pixels, backdrop):
    """Write a textured object on a `backdrop` gray level, or on clutter if that is None."""
    background = create_noise_image(1) if backdrop is None else np.uint8(backdrop)
    write_file(directory / "part" / f"{name}.png", np.where(object_mask[..., None], create_noise_image(), background))
    write_file(directory / "part" / "masks" / f"{name}.png", white_pixels * np.uint8(255))


def load_first_mask(directory):
    return load_seed_mask(create_smoke_plan(seeds=directory).task.seeds[0], None)[0]


@pytest.mark.parametrize("shape", [L_SHAPE, U_SHAPE])
def test_tight_crop_on_plain_backdrop_is_not_inverted(tmp_path, shape):
    write_seed_image(tmp_path, "a", shape, shape, 240)
    assert np.array_equal(load_first_mask(tmp_path), shape)


@pytest.mark.parametrize("shape", [~L_SHAPE, ~FRAME])
def test_black_object_on_white_is_inverted(tmp_path, shape):
    write_seed_image(tmp_path, "a", shape, ~shape, 240)
    assert np.array_equal(load_first_mask(tmp_path), shape)


@pytest.mark.parametrize("is_white_object", [True, False])
def test_other_masks_of_class_decide_polarity_on_clutter(tmp_path, is_white_object):
    write_seed_image(tmp_path, "a", L_SHAPE, L_SHAPE, None)
    write_seed_image(tmp_path, "b", ~FRAME, ~FRAME if is_white_object else FRAME, None)
    assert np.array_equal(load_first_mask(tmp_path), L_SHAPE if is_white_object else ~L_SHAPE)


@pytest.mark.parametrize(("shape", "backdrop"), [(L_SHAPE, None), (FRAME, 240)])
def test_undecidable_polarity_is_an_error_that_names_the_mask(tmp_path, shape, backdrop):
    write_seed_image(tmp_path, "a", shape, shape, backdrop)
    with pytest.raises(BalgapError, match=r"a\.png is white on all four sides.*1 on the object"):
        load_first_mask(tmp_path)


@parametrize_holes
def test_tight_crop_with_hole_on_clutter_is_an_error_with_a_working_remedy(tmp_path, shape):
    write_seed_image(tmp_path, "a", shape, shape, None)
    with pytest.raises(BalgapError, match=r"masks.a\.png is white on all four sides.*1 on the object"):
        load_first_mask(tmp_path)
    write_file(tmp_path / "part" / "masks" / "a.png", shape.astype(np.uint8))
    assert np.array_equal(load_first_mask(tmp_path), shape)


@parametrize_holes
def test_other_masks_of_class_decide_a_tight_crop_with_hole(tmp_path, shape):
    write_seed_image(tmp_path, "a", shape, shape, None)
    write_seed_image(tmp_path, "b", shape, shape, None)
    write_seed_image(tmp_path, "c", ~FRAME, ~FRAME, None)
    assert np.array_equal(load_first_mask(tmp_path), shape)


def test_enclosed_black_region_on_clutter_is_an_error_among_white_objects(tmp_path):
    write_seed_image(tmp_path, "a", FRAME, FRAME, None)
    write_seed_image(tmp_path, "b", ~FRAME, ~FRAME, None)
    with pytest.raises(BalgapError, match=r"masks.a\.png is white on all four sides"):
        load_first_mask(tmp_path)


@pytest.mark.parametrize("name", ["thin frame", "two holes"])
def test_black_object_on_shaded_backdrop_is_inverted_whatever_its_shape(tmp_path, name):
    is_white = TIGHT_SHAPES_WITH_HOLES[name]
    write_seed_image(tmp_path, "a", ~is_white, is_white, np.linspace(190, 215, 100)[:, None])
    assert np.array_equal(load_first_mask(tmp_path), ~is_white)
