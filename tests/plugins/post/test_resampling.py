import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou, roi_align

from balgap_plugins.post.resampling import (
    compute_paired_iou,
    crop_image,
    from_window_coordinates,
    to_window_coordinates,
)

random_seeds = st.integers(0, 2**32 - 1)


def sample_boxes(count, generator):
    corners = 1 + 30 * torch.rand(count, 2, generator=generator)
    return torch.cat([corners, corners + 3 + 25 * torch.rand(count, 2, generator=generator)], dim=1)


@given(random_seeds)
def test_crop_image_equals_torchvision_roi_align(random_seed):
    generator = torch.Generator().manual_seed(random_seed)
    pixels = 255 * torch.rand(1, 3, 64, 80, generator=generator)
    windows = sample_boxes(3, generator)
    expected = roi_align(pixels, [windows], 12, sampling_ratio=2, aligned=True)
    torch.testing.assert_close(crop_image(pixels, windows, 12), expected, atol=0.02, rtol=0)


@given(random_seeds)
def test_paired_iou_equals_torchvision(random_seed):
    first, second = sample_boxes(10, torch.Generator().manual_seed(random_seed)).split(5)
    torch.testing.assert_close(compute_paired_iou(first[:, None], second), box_iou(first, second))


@given(random_seeds)
def test_window_coordinates_round_trip(random_seed):
    boxes, windows = sample_boxes(10, torch.Generator().manual_seed(random_seed)).split(5)
    torch.testing.assert_close(from_window_coordinates(to_window_coordinates(boxes, windows), windows), boxes)
