"""RoIAlign as two matrix products: several times faster on a CPU than the usual kernel, and deterministic on a GPU."""

import torch
from torch import Tensor

SAMPLING_RATIO = 2


def roi_align(features: Tensor, boxes: Tensor, stride: float, output_size: int) -> Tensor:
    """Pool a channels x rows x columns feature map in N pixel boxes, to N x channels x output_size x output_size.

    With N feature maps, each box is pooled in its own.
    """
    sample_count = SAMPLING_RATIO * output_size
    sample_offsets = (torch.arange(sample_count, device=boxes.device) + 0.5) / sample_count

    def compute_axis_weights(start: Tensor, end: Tensor, cell_count: int) -> Tensor:
        """Return the N x output_size x cell_count linear interpolation weights along one axis."""
        positions = start[:, None] + sample_offsets * (end - start)[:, None]
        cells = torch.arange(cell_count, device=boxes.device)
        positions = torch.minimum((positions / stride - 0.5).clamp(min=0), cells[-1])
        weights = (1 - (positions[..., None] - cells).abs()).clamp(min=0)
        return weights.unflatten(1, (output_size, SAMPLING_RATIO)).mean(dim=2).to(features.dtype)

    channels, height, width = features.shape[-3:]
    row_weights = compute_axis_weights(boxes[:, 1], boxes[:, 3], height)
    column_weights = compute_axis_weights(boxes[:, 0], boxes[:, 2], width)
    pooled_rows = (row_weights @ features.movedim(-3, -1).flatten(-2)).unflatten(2, (width, channels))
    return (column_weights[:, None] @ pooled_rows).permute(0, 3, 1, 2)
