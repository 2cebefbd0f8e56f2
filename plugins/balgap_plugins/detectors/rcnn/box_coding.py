"""Faster R-CNN's box deltas. mmdet's decoder branches on the box count, which does not export to ONNX."""

from collections.abc import Sequence

import torch
from torch import Tensor

MAX_LOG_SCALE_DELTA = 4.135
"""mmdet's limit, log(1000 / 16)."""
UNIT_STDS = (1, 1, 1, 1)


def encode_boxes(boxes: Tensor, target_boxes: Tensor, delta_stds: Sequence[float] = UNIT_STDS) -> Tensor:
    """Return the normalized (dx, dy, dw, dh) deltas that move `boxes` to `target_boxes`."""
    sizes = boxes[..., 2:] - boxes[..., :2]
    target_sizes = target_boxes[..., 2:] - target_boxes[..., :2]
    offsets = (target_boxes[..., :2] + target_sizes / 2 - boxes[..., :2]) / sizes - 0.5
    return torch.cat([offsets, (target_sizes / sizes).log()], dim=-1) / boxes.new_tensor(delta_stds)


def decode_boxes(boxes: Tensor, deltas: Tensor, delta_stds: Sequence[float] = UNIT_STDS) -> Tensor:
    """Apply normalized (dx, dy, dw, dh) deltas to `boxes`."""
    deltas = deltas * deltas.new_tensor(delta_stds)
    sizes = boxes[..., 2:] - boxes[..., :2]
    centres = boxes[..., :2] + sizes * (0.5 + deltas[..., :2])
    half_sizes = sizes * deltas[..., 2:].clamp(-MAX_LOG_SCALE_DELTA, MAX_LOG_SCALE_DELTA).exp() / 2
    return torch.cat([centres - half_sizes, centres + half_sizes], dim=-1)
