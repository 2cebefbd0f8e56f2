"""Felzenszwalb's HOG: 18 signed orientations, 9 unsigned orientations and 4 gradient energies per cell."""

import math

import torch
from torch import Tensor
from torch.nn import functional

CELL_SIZE = 8
CHANNELS = 31
CLIP_THRESHOLD = 0.2


def compute_hog(images: Tensor) -> Tensor:
    """Return N x 31 x rows x columns features of N x height x width x 3 images, sized in multiples of CELL_SIZE."""
    pixels = functional.pad(images.permute(0, 3, 1, 2).contiguous().float(), (1, 1, 1, 1), mode="replicate")
    dx = pixels[..., 1:-1, 2:] - pixels[..., 1:-1, :-2]
    dy = pixels[..., 2:, 1:-1] - pixels[..., :-2, 1:-1]
    squared_magnitudes, strongest_channel = (dx * dx + dy * dy).max(dim=1, keepdim=True)
    angles = torch.atan2(dy.gather(1, strongest_channel), dx.gather(1, strongest_channel))
    orientation_bins = (angles * (9 / math.pi)).round().long() % 18
    signed = _accumulate_histograms(orientation_bins, squared_magnitudes.sqrt())
    unsigned = signed[:, :9] + signed[:, 9:]

    # Each cell is normalized by each of the four 2x2 blocks that contain it.
    energy = functional.pad(unsigned.square().sum(dim=1, keepdim=True), (1, 1, 1, 1), mode="replicate")
    blocks = (4 * functional.avg_pool2d(energy, 2, 1) + 1e-4).rsqrt()
    norms = torch.stack([blocks[..., 1:, 1:], blocks[..., :-1, 1:], blocks[..., 1:, :-1], blocks[..., :-1, :-1]], 1)
    clipped = (torch.cat([signed, unsigned], dim=1)[:, None] * norms).clamp(max=CLIP_THRESHOLD)
    return torch.cat([clipped.sum(dim=1) / 2, clipped[:, :, :18].sum(dim=2) / math.sqrt(18)], dim=1)


def _accumulate_histograms(orientation_bins: Tensor, magnitudes: Tensor) -> Tensor:
    """Distribute N x 1 x height x width gradients bilinearly over the four nearest cells' orientation histograms."""
    batch_size, _, height, width = orientation_bins.shape
    padded_rows, padded_columns = height // CELL_SIZE + 2, width // CELL_SIZE + 2
    top_cells, bottom_weights = _locate_cells(height, magnitudes.device)
    left_cells, right_weights = _locate_cells(width, magnitudes.device)
    indices = (orientation_bins * padded_rows + top_cells[:, None]) * padded_columns + left_cells
    histograms = magnitudes.new_zeros(batch_size, 18 * padded_rows * padded_columns)
    for row_offset, row_weights in enumerate((1 - bottom_weights, bottom_weights)):
        for column_offset, column_weights in enumerate((1 - right_weights, right_weights)):
            votes = magnitudes * (row_weights[:, None] * column_weights)
            offset = row_offset * padded_columns + column_offset
            histograms[:, offset:].scatter_add_(1, indices.flatten(1), votes.flatten(1))
    return histograms.view(batch_size, 18, padded_rows, padded_columns)[..., 1:-1, 1:-1]


def _locate_cells(pixel_count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each pixel on an axis, return the preceding cell's index in the padded grid, and the next cell's weight."""
    positions = (torch.arange(pixel_count, device=device) + 0.5) / CELL_SIZE + 0.5
    return positions.long(), positions.frac()
