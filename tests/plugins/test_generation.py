import cv2
import numpy as np
import pytest
import torch
from benchmarks.machine_parts_task import render_machine_parts
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from balgap import Cutout, mask_box
from balgap.datasets.synthetic.demo import write_demo
from balgap.storage.artifacts import SceneStore
from balgap.testing.fixtures import Fixtures
from balgap.testing.generation_checks import _FixturePools
from balgap_plugins.bg import GrayOptions, QuantizeOptions, simplifiers
from balgap_plugins.fg import MunitOptions
from balgap_plugins.fg.munit import Munit, compute_laplacian_loss
from balgap_plugins.paste import CutPasteOptions
from balgap_plugins.paste.blends import blend_images, solve_screened_poisson
from balgap_plugins.paste.cutpaste import CutPaste, compute_visible_labels
from balgap_plugins.paste.hard_negatives import HardNegativeSampler
from balgap_plugins.paste.sprites import MARGIN, Placement, Sprite, warp_cutout
from helpers import (
    create_noise_image,
    create_rectangle_mask,
    create_smoke_plan,
    create_stage_context,
    execute_stage,
    write_file,
)


def create_pools(directory):
    fixtures = Fixtures(directory, None)
    return _FixturePools(fixtures, fixtures.cutouts)


def test_gray_matches_pillow():
    gray = simplifiers.Gray(GrayOptions()).apply(create_noise_image(), None).astype(int)
    assert np.abs(gray - np.array(Image.fromarray(create_noise_image()).convert("L"))[..., None]).max() <= 1


def test_quantize_gives_3_3_2_palette():
    ramp = np.dstack([np.arange(256, dtype=np.uint8)[None]] * 3)
    result = simplifiers.Quantize(QuantizeOptions()).apply(ramp, None)[0]
    assert [len(set(channel)) for channel in result.T] == [8, 8, 4]


def test_laplacian_loss_penalizes_edges_but_not_illumination():
    image, spot = torch.rand(1, 3, 12, 12), torch.zeros(1, 3, 12, 12)
    spot[..., 4:8, 4:8] = 0.1
    assert compute_laplacian_loss(image, image + torch.linspace(0, 1, 12)).item() == pytest.approx(0, abs=1e-9)
    assert compute_laplacian_loss(image, image + spot).item() == pytest.approx((4 * 3 * 0.1) ** 2, rel=1e-4)


@pytest.mark.slow
def test_munit_shifts_brightness_toward_style_and_keeps_detail(tmp_path):
    seeds = [Cutout(create_noise_image(index) // 2 + 120, create_rectangle_mask(), 0) for index in range(8)]
    style = [(create_noise_image(index) * (0.3 + index / 20)).astype(np.uint8) for index in range(8)]
    munit = Munit(MunitOptions(size=32, width=4, blocks=1, steps=50, rate=5e-3))
    munit.fit(seeds, style, create_stage_context(tmp_path))
    variants = [munit.apply(seeds[0], np.random.default_rng(index)) for index in range(8)]
    assert np.mean(variants) < (np.mean(style) + seeds[0].image.mean()) / 2
    assert np.std([variant.mean() for variant in variants]) > 3
    gradients = [np.diff(image.astype(int), axis=1).ravel() for image in (variants[0], seeds[0].image)]
    assert np.corrcoef(gradients)[0, 1] > 0.9


@given(st.sampled_from(["none", "gaussian", "box", "poisson"]), st.integers(0, 40), st.integers(1, 60))
def test_blend_changes_only_masked_pixels_and_not_its_inputs(mode, left, width):
    background, image, mask = (
        create_noise_image(1),
        create_noise_image(2),
        create_rectangle_mask(left, 0, left + width, 50),
    )
    result = blend_images(background, image, mask, mode, 0)
    outside = cv2.dilate(mask.astype(np.uint8), np.ones((5, 5))) == 0
    assert np.abs(result.astype(int) - background)[outside].max() <= 1
    assert np.array_equal(background, create_noise_image(1)) and np.array_equal(image, create_noise_image(2))


def test_poisson_solver_recovers_harmonic_function():
    y, x = np.mgrid[:80, :100]
    harmonic = np.dstack([x + 0.5 * y, (x * y) / 100, (x**2 - y**2) / 100]).astype(np.float32)
    corrupted = np.where(create_rectangle_mask(21, 11, 69, 59)[..., None], np.float32(500), harmonic)
    assert np.abs(solve_screened_poisson(corrupted, create_rectangle_mask(), 0) - harmonic).max() < 2


def test_boxes_cover_visible_pixels_and_occluded_objects_are_unlabelled():
    sprite = Sprite(None, np.pad(np.ones((20, 20), bool), MARGIN), 0)
    layout = [Placement(sprite, left, 0) for left in (0, 4, 14)]
    assert compute_visible_labels(layout, (40, 30), 0.25)[0].boxes.tolist() == [[4, 0, 14, 20], [14, 0, 34, 20]]


@given(st.integers(0, 1000), st.floats(-180, 180))
def test_warp_never_mirrors(seed, degrees):
    image = np.zeros((60, 60, 3), np.uint8)
    image[:20, :20, 0] = image[:20, 40:, 1] = image[40:, :20, 2] = 255
    sprite = warp_cutout(Cutout(image, np.ones((60, 60), bool), 0), 50, degrees, 0.13, np.random.default_rng(seed))
    red, green, blue = (np.argwhere((sprite.image[..., c] > 127) & sprite.mask).mean(axis=0)[::-1] for c in range(3))
    assert np.linalg.det([green - red, blue - red]) > 0


def test_hard_negatives_differ_in_colour_from_every_class():
    gray, red, blue = (
        Cutout(np.full((20, 20, 3), c, np.uint8), np.ones((20, 20), bool), 0) for c in (99, (220, 0, 0), (0, 0, 220))
    )
    sampler, rng = HardNegativeSampler([gray, red, blue]), np.random.default_rng(0)
    assert not any(sampler.sample_negative(0, gray, rng) for _ in range(30))
    negatives = [sampler.sample_negative(1, red, rng) for _ in range(200)]
    colours = np.array([negative.image[0, 0] for negative in negatives if negative])
    assert len(colours) > 50
    assert np.abs(colours.astype(int) - (0, 0, 220)).max(axis=1).min() > 25


def test_crowded_layout_terminates_with_boxes_matching_instances(tmp_path):
    options = CutPasteOptions(objects=(60, 60), size=(0.6, 1.5), overlap=0.1, stacks=0)
    scene = CutPaste(options).scene(0, create_pools(tmp_path), create_stage_context(tmp_path))
    assert len(scene.labels.boxes) < 60
    assert scene.labels.boxes.tolist() == [
        list(mask_box(scene.instances == i + 1)) for i in range(len(scene.labels.boxes))
    ]


def test_every_blend_renders_each_layout_once_per_mode(tmp_path):
    paster, pools = CutPaste(CutPasteOptions(every_blend=True)), create_pools(tmp_path)
    scenes = [paster.scene(index, pools, create_stage_context(tmp_path)) for index in range(6)]
    assert [np.array_equal(scene.instances, scenes[0].instances) for scene in scenes] == [True] * 5 + [False]
    assert len({scene.image.tobytes() for scene in scenes}) == 6


def test_hole_in_pasted_ring_shows_background(tmp_path):
    write_demo(tmp_path / "task", {}, 1, {"ring": render_machine_parts()["gray ring"]})
    write_file(tmp_path / "task" / "backgrounds" / "green.png", np.full((200, 200, 3), (0, 200, 0), np.uint8))
    single_object = {
        "objects": [1, 1],
        "distractors": [0, 0],
        "stacks": 0,
        "truncation": 0,
        "size": [0.6, 0.7],
        "blends": ["box"],
    }
    plan = create_smoke_plan(task=tmp_path / "task", fg="none", set={"paste": {"cutpaste": single_object}})
    for scene in SceneStore(execute_stage(plan.scenes).directory):
        ((left, top, right, bottom),) = scene.labels.boxes.astype(int)
        assert np.allclose(scene.image[(top + bottom) // 2, (left + right) // 2], (0, 200, 0), atol=6)


@given(st.sampled_from(["none", "gaussian", "box", "motion", "poisson"]), st.integers(-30, 70), st.integers(-30, 50))
def test_every_blend_puts_a_truncated_object_on_the_same_pixels(mode, left, top):
    mask = np.pad(np.ones((30, 30), bool), MARGIN)
    sprite = Sprite(create_noise_image(2, *mask.shape) // 4 + np.uint8(200) * mask[..., None], mask, 0)
    background = np.zeros((50, 70, 3), np.uint8)
    scene_region, sprite_region = Placement(sprite, left, top).compute_slices((70, 50))
    if mask[sprite_region].any():
        foreground = sprite.image[sprite_region]
        background[scene_region] = blend_images(background[scene_region], foreground, mask[sprite_region], mode, 1)
    y, x = np.mgrid[:50, :70]
    visible = ((x >= left) & (x < left + 30) & (y >= top) & (y < top + 30)).astype(np.uint8)
    kernel = np.ones((7, 7))
    assert (background[cv2.erode(visible, kernel, borderValue=0) == 1] > 150).all()
    assert not background[cv2.dilate(visible, kernel) == 0].any()


@pytest.mark.parametrize("every_blend", [False, True])
def test_scene_bytes_do_not_depend_on_the_split_between_workers(tmp_path, every_blend):
    options, pools, ctx = (
        CutPasteOptions(every_blend=every_blend),
        create_pools(tmp_path),
        create_stage_context(tmp_path),
    )
    single_worker = CutPaste(options)
    four_workers = [CutPaste(options) for _ in range(4)]
    expected = {index: single_worker.scene(index, pools, ctx).image.tobytes() for index in range(12)}
    actual = {index: four_workers[index % 4].scene(index, pools, ctx).image.tobytes() for index in reversed(expected)}
    assert actual == expected
