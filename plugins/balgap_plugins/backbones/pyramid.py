"""Image pyramids whose levels are multiples of a network's stride."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

MIN_CELLS = 2


def build_image_pyramid(image: Tensor, long_sides: Sequence[int], stride: int) -> list[Tensor]:
    """Resize a height x width x 3 image to each of `long_sides`, and return the levels as 1 x 3 x h x w floats.

    Each level's height and width are rounded to multiples of `stride`, so its aspect ratio may change slightly.
    """
    height, width = image.shape[:2]
    image_long_side = torch.sym_max(height, width)
    pixels = image.permute(2, 0, 1)[None].float()

    def scale_length(length: int, long_side: int) -> int:
        # Integer arithmetic only: the sizes are symbolic during ONNX export.
        cell_count = (2 * length * long_side + stride * image_long_side) // (2 * stride * image_long_side)
        return cast(int, stride * torch.sym_max(MIN_CELLS, cell_count))

    sizes = [[scale_length(height, long_side), scale_length(width, long_side)] for long_side in long_sides]
    return [functional.interpolate(pixels, size, mode="bilinear", antialias=True) for size in sizes]
