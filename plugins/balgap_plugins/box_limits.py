"""Clips tensors of boxes to an image, in operations that export to ONNX with any image size."""

import torch
from torch import Tensor


def create_box_limits(width: int, height: int, device: torch.device) -> Tensor:
    """Return the tensor (width, height, width, height). Either size may be symbolic."""
    return torch.stack([torch.full((), size, dtype=torch.float32, device=device) for size in (width, height) * 2])


def clip_boxes(boxes: Tensor, box_limits: Tensor) -> Tensor:
    """Clip ... x 4 `boxes` to the image that `box_limits` describes."""
    return torch.minimum(boxes.clamp(min=0), box_limits)
