import numpy as np
import pytest

from balgap.datasets.synthetic.clutter import generate_clutter_image, generate_package_texture
from balgap_plugins.masks import Sam2Options
from balgap_plugins.masks.sam2 import Sam2
from helpers import create_rectangle_mask, create_stage_context, write_file


@pytest.mark.slow
def test_uncluttered_image_identifies_the_object_in_a_cluttered_one(tmp_path):
    rng = np.random.default_rng(0)
    object_image = generate_package_texture(130, 190, rng)
    plain_image, cluttered_image = np.full((280, 280, 3), 215, np.uint8), generate_clutter_image(520, rng)
    plain_image[45:235, 75:205] = cluttered_image[310:500, 20:150] = object_image
    expected_masks = (
        create_rectangle_mask(75, 45, 205, 235, 280, 280),
        create_rectangle_mask(20, 310, 150, 500, 520, 520),
    )
    masks = Sam2(Sam2Options(sides=(512,))).predict([plain_image, cluttered_image], create_stage_context(tmp_path))
    for mask, expected in zip(masks, expected_masks, strict=True):
        assert (mask & expected).sum() / (mask | expected).sum() > 0.9


@pytest.mark.slow
def test_image_of_another_object_is_left_out_and_named(balgap, tmp_path):
    object_image = generate_package_texture(130, 190, np.random.default_rng(0))
    for index in range(3):
        image = np.full((280, 280, 3), 215, np.uint8)
        image[45:235, 65 + 10 * index : 195 + 10 * index] = object_image
        write_file(tmp_path / "seeds" / "carton" / f"{index}.png", image)
    rows, columns = np.mgrid[-140:140, -140:140]
    is_ring = np.abs(np.hypot(rows, columns) - 70) < 22
    write_file(
        tmp_path / "seeds" / "carton" / "ring.png", np.where(is_ring[..., None], (40, 30, 20), 215).astype(np.uint8)
    )

    output_directory = tmp_path / "masks"
    arguments = ["--seeds", tmp_path / "seeds", "--mask", "sam2", "--preset", "smoke", "--out", output_directory]
    result = balgap.json("masks", *arguments)
    assert sorted(path.stem for path in (output_directory / "carton").glob("*.png")) == ["0", "1", "2"]
    assert any("ring.png" in note for note in result["notes"])
