import numpy as np
import pytest

from balgap import Labels, Scene
from balgap.metrics.gap_advice import recommend_next_step
from balgap.metrics.h_divergence import compute_h_divergence
from balgap.metrics.patch_sampling import Patches, sample_patches
from balgap.structures import as_boxes
from helpers import create_stage_context


def create_patches(random_seed, bright_fraction=0.0, count=1500):
    """Return noise patches, of which `bright_fraction` are brighter."""
    rng = np.random.default_rng(random_seed)
    pixels = rng.integers(0, 150, (count, 32, 32, 3)) + 90 * (rng.random((count, 1, 1, 1)) < bright_fraction)
    return Patches(pixels.astype(np.uint8), np.arange(count) % 50)


@pytest.mark.parametrize(("bright_fraction", "expected"), [(0, 0), (0.5, 1), (1, 2)])
def test_divergence_is_twice_the_separable_fraction(tmp_path, bright_fraction, expected):
    assert compute_h_divergence(
        create_patches(0), create_patches(1, bright_fraction), 3, create_stage_context(tmp_path)
    ).value == pytest.approx(expected, abs=0.2)


def test_dark_domains_are_separated(tmp_path):
    rng, groups = np.random.default_rng(0), np.arange(1500) % 50
    gray = np.broadcast_to(rng.integers(4, 24, (1500, 1, 1, 1)), (1500, 32, 32, 3))
    domains = (Patches(pixels.astype(np.uint8), groups) for pixels in (gray, gray + np.array([2, 0, -2])))
    assert compute_h_divergence(*domains, 3, create_stage_context(tmp_path)).value > 1.8


def test_divergence_is_none_with_too_few_groups(tmp_path):
    assert (
        compute_h_divergence(create_patches(0, count=4), create_patches(1), 1, create_stage_context(tmp_path)) is None
    )


def test_patches_lie_in_their_regions():
    image, instances = np.zeros((200, 200, 3), np.uint8), np.zeros((200, 200), np.uint8)
    image[20:170, 20:140, 0], image[20:170, 20:80, 1], instances[20:170, 20:80] = 1, 1, 1
    scene = Scene(image, Labels(as_boxes([20, 20, 140, 170]), np.zeros(1, np.int64)), 0, instances)
    patches = sample_patches([scene], ("fg", "bg", "object"), 100, np.random.default_rng(0))
    assert patches["fg"].pixels[..., 0].all()
    assert patches["bg"].pixels[..., 0].mean(axis=(1, 2)).max() <= 0.1
    assert patches["object"].pixels[..., 1].mean() > 0.97 > patches["fg"].pixels[..., 1].mean()


@pytest.mark.parametrize(
    ("h_fg", "h_bg", "expected_text"),
    [(1.6, 1, "foreground gap is"), (0.5, 1.4, "background gap is"), (1, 1.1, "balanced"), (1.9, 1.95, "saturated")],
)
def test_advice_names_the_larger_gap(h_fg, h_bg, expected_text):
    assert expected_text in recommend_next_step(h_fg, h_bg)
