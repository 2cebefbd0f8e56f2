import numpy as np
import pytest

from balgap.datasets.synthetic.clutter import generate_package_texture
from balgap_plugins.masks import Sam2Options
from balgap_plugins.masks.sam2 import Sam2
from helpers import create_rectangle_mask, create_stage_context


@pytest.mark.slow
def test_box_and_point_prompts_select_one_of_two_objects(tmp_path):
    rng = np.random.default_rng(0)
    image = np.full((240, 400, 3), 215, np.uint8)
    image[30:200, 30:150] = generate_package_texture(120, 170, rng)
    image[60:210, 240:350] = generate_package_texture(110, 150, rng)
    segmenter = Sam2(Sam2Options(sides=(384,))).create_segmenter(image, create_stage_context(tmp_path))
    for prompts, expected_box in [
        ({"box": (25, 25, 155, 205)}, (30, 30, 150, 200)),
        ({"points": [(290, 130), (255, 75), (335, 195)]}, (240, 60, 350, 210)),
        ({"box": (235, 55, 355, 215), "points": [(290, 130)], "background_points": [(90, 90)]}, (240, 60, 350, 210)),
    ]:
        mask, expected = segmenter.segment(**prompts), create_rectangle_mask(*expected_box, 400, 240)
        assert (mask & expected).sum() / (mask | expected).sum() > 0.85, prompts
