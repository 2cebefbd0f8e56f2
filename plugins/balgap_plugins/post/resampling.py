"""Crops and box arithmetic on tensors, in operations that export to ONNX with any number of boxes."""

import torch
from torch import Tensor
from torch.nn import functional

from balgap_plugins.box_limits import create_box_limits

PADDING_VALUE = 114
"""The gray level of a crop outside its image."""


def expand_boxes(boxes: Tensor, factor: float, *, square: bool = False) -> Tensor:
    """Scale N x 4 xyxy `boxes` about their centres. With `square`, both sides take the length of the longer one."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    half_sizes = (boxes[:, 2:] - boxes[:, :2]).clamp(min=2) * factor / 2
    if square:
        half_sizes = half_sizes.amax(dim=1, keepdim=True)
    return torch.cat([centres - half_sizes, centres + half_sizes], dim=1)


def to_window_coordinates(boxes: Tensor, windows: Tensor) -> Tensor:
    """Express each box as fractions of its window's width and height."""
    origins, sizes = windows[:, :2], windows[:, 2:] - windows[:, :2]
    return (boxes - origins.repeat(1, 2)) / sizes.repeat(1, 2)


def from_window_coordinates(fractions: Tensor, windows: Tensor) -> Tensor:
    """The inverse of `to_window_coordinates`."""
    origins, sizes = windows[:, :2], windows[:, 2:] - windows[:, :2]
    return origins.repeat(1, 2) + fractions * sizes.repeat(1, 2)


def compute_paired_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU of corresponding boxes in two broadcastable ... x 4 tensors."""
    overlap = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    intersection = _multiply_sides(overlap)
    union = (
        _multiply_sides(first[..., 2:] - first[..., :2])
        + _multiply_sides(second[..., 2:] - second[..., :2])
        - intersection
    )
    return intersection / union.clamp(min=1e-9)


def _multiply_sides(sizes: Tensor) -> Tensor:
    return sizes[..., 0].clamp(min=0) * sizes[..., 1].clamp(min=0)


def get_image_limits(pixels: Tensor) -> Tensor:
    """Return the box limits of a 1 x 3 x height x width image."""
    return create_box_limits(pixels.shape[3], pixels.shape[2], pixels.device)


def get_image_box(pixels: Tensor) -> Tensor:
    """Return the 1 x 4 box that covers a 1 x 3 x height x width image."""
    return functional.pad(get_image_limits(pixels)[None, 2:], (2, 0))


def crop_image(pixels: Tensor, windows: Tensor, size: int) -> Tensor:
    """Resample N `windows`, in the pixels of a 1 x 3 x height x width image, to N x 3 x `size` x `size`."""
    # Two samples for each pixel and axis limit aliasing where a window is larger than its crop.
    grid = _build_sampling_grid(to_window_coordinates(windows, get_image_box(pixels)), 2 * size)
    samples = functional.grid_sample(pixels - PADDING_VALUE, grid.flatten(0, 1)[None], align_corners=False)
    crops = functional.avg_pool2d(samples, 2)[0].unflatten(1, (-1, size))
    return crops.transpose(0, 1) + PADDING_VALUE


def crop_maps(maps: Tensor, windows: Tensor, size: int) -> Tensor:
    """Resample each of N x C x H x W `maps` in its own window, given as fractions. Edge values extend outwards."""
    return functional.grid_sample(maps, _build_sampling_grid(windows, size), padding_mode="border", align_corners=False)


def _build_sampling_grid(windows: Tensor, size: int) -> Tensor:
    """Return the N x `size` x `size` x 2 grid of `grid_sample` for windows given as fractions of the input."""
    steps = (torch.arange(size, device=windows.device) + 0.5) / size
    unit_grid = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=2)
    origins, extents = windows[:, None, None, :2], (windows[:, 2:] - windows[:, :2])[:, None, None]
    return 2 * (origins + unit_grid * extents) - 1
