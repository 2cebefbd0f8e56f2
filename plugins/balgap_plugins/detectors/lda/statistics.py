"""Stationary background statistics: one mean cell, and one covariance for each offset between two cells."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

MAX_TEMPLATE_CELLS = 8
"""Cells on the longest side of a template."""
MAX_OFFSET = MAX_TEMPLATE_CELLS - 1
RIDGE = 0.01


@dataclass(frozen=True)
class BackgroundStatistics:
    mean: Tensor
    """The mean of each channel."""
    blocks: Tensor
    """15 x 15 x channels x channels. [7 + dy, 7 + dx] is the covariance of a cell with the one at that offset."""
    _eigendecompositions: dict[tuple[int, int], tuple[Tensor, Tensor]] = field(default_factory=dict)

    @classmethod
    def from_feature_maps(cls, feature_maps: Iterable[Tensor]) -> Self:
        """Estimate the statistics of channels x rows x columns feature maps, in one pass."""
        product_sums = torch.tensor(0.0, dtype=torch.float64)
        for feature_map in feature_maps:
            product_sums = product_sums + _sum_offset_products(feature_map)
        product_sums = product_sums.unflatten(0, (MAX_OFFSET + 1, 2 * MAX_OFFSET + 1))
        moments = product_sums / product_sums[..., -1:, -1:].clamp(min=1)
        downward_blocks = moments[..., :-1, :-1] - moments[..., :-1, -1:] * moments[..., -1:, :-1]
        upward_blocks = downward_blocks[1:].flip(0, 1).mT
        return cls(moments[0, MAX_OFFSET, -1, :-1].float(), torch.cat([upward_blocks, downward_blocks]).float())

    def build_covariance(self, shape: tuple[int, int]) -> Tensor:
        """Return the covariance matrix of a window of `shape` rows and columns, flattened with channels first."""
        y, x = (axis.flatten() for axis in torch.meshgrid(*map(torch.arange, shape), indexing="ij"))
        pair_blocks = self.blocks[y[None] - y[:, None] + MAX_OFFSET, x[None] - x[:, None] + MAX_OFFSET]
        matrix = pair_blocks.permute(2, 0, 3, 1).flatten(2).flatten(0, 1)
        return (matrix + matrix.mT) / 2

    def compute_covariance_power(self, shape: tuple[int, int], exponent: float) -> Tensor:
        """Return a symmetric power of the window's covariance, after adding RIDGE until it is positive definite."""
        if shape not in self._eigendecompositions:
            eigenvalues, eigenvectors = torch.linalg.eigh(self.build_covariance(shape))
            ridge_count = 1 + (-eigenvalues.min() / RIDGE + 0.1).floor().clamp(min=0)
            self._eigendecompositions[shape] = eigenvalues + RIDGE * ridge_count, eigenvectors
        eigenvalues, eigenvectors = self._eigendecompositions[shape]
        return eigenvectors * eigenvalues**exponent @ eigenvectors.mT

    def compute_distance(self, other: BackgroundStatistics) -> float:
        """Return Sun and Saenko's distance, from 0 to 2: the relative differences of covariance and mean, summed."""
        pairs = (self.blocks, other.blocks), (self.mean, other.mean)
        return sum(float((first - second).norm() / (first.norm() + second.norm() + 1e-12)) for first, second in pairs)


def _sum_offset_products(feature_map: Tensor) -> Tensor:
    """For each offset with dy >= 0, return the sum of outer products over all pairs of cells at that offset.

    A channel of ones is appended, so the last row and column hold the pair count and the sums of either cell.
    """
    cells = torch.cat([feature_map, torch.ones_like(feature_map[:1])]).permute(1, 2, 0)
    flat_cells = functional.pad(cells, (0, 0, 0, MAX_OFFSET)).flatten(0, 1)
    row_stride = cells.shape[1] + MAX_OFFSET
    padded = functional.pad(flat_cells, (0, 0, MAX_OFFSET, (MAX_OFFSET + 1) * row_stride))
    shifts = [dy * row_stride + dx for dy in range(MAX_OFFSET + 1) for dx in range(2 * MAX_OFFSET + 1)]
    return torch.stack([flat_cells.mT @ padded[shift : shift + len(flat_cells)] for shift in shifts])
