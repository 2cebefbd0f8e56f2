"""Matches a whole batch's anchors or RoIs with the ground truth, and samples them. mmdet does it image by image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from balgap import Labels

NEGATIVE = -1
IGNORED = -2
"""With `NEGATIVE`, the match of a box that has no ground-truth index."""
IGNORE_COVERAGE = 0.6
"""A box of which an ignore region covers more than this fraction is neither a positive nor a negative."""


@dataclass(frozen=True)
class GroundTruth:
    """The labels of B images, padded with boxes of no area to a common count of at least one."""

    boxes: Tensor
    """B x G x 4."""
    classes: Tensor
    """B x G, with -1 for padding."""
    ignore_regions: Tensor
    """B x I x 4."""

    @classmethod
    def from_labels(cls, batch_labels: Sequence[Labels], scale_factor: float, device: torch.device) -> Self:
        """Stack each image's labels on `device`, with coordinates multiplied by `scale_factor`."""

        def stack_padded(arrays: Sequence[np.ndarray], fill_value: int) -> Tensor:
            row_count = max(1, *map(len, arrays))
            padded = np.full((len(arrays), row_count, *arrays[0].shape[1:]), fill_value, arrays[0].dtype)
            for rows, array in zip(padded, arrays, strict=True):
                rows[: len(array)] = array
            return torch.from_numpy(padded).to(device)

        return cls(
            scale_factor * stack_padded([labels.boxes for labels in batch_labels], 0),
            stack_padded([labels.classes for labels in batch_labels], -1),
            scale_factor * stack_padded([labels.ignored for labels in batch_labels], 0),
        )


def match_boxes(
    boxes: Tensor, ground_truth: GroundTruth, positive_iou: float, negative_iou: float, *, keep_best: bool = False
) -> Tensor:
    """Return the B x N matches of B x N x 4 `boxes`: a ground-truth index, `NEGATIVE` or `IGNORED`.

    A box is a positive from an IoU of `positive_iou`, and a negative under `negative_iou`. With `keep_best`, each
    object's best boxes are positives from `negative_iou`. Boxes of no area are padding, and are ignored.
    """
    areas = _compute_areas(boxes)[:, None]
    intersections = _compute_intersections(ground_truth.boxes, boxes)
    overlaps = intersections / (_compute_areas(ground_truth.boxes)[..., None] + areas - intersections).clamp(min=1e-6)
    covered_areas = _compute_intersections(ground_truth.ignore_regions, boxes).amax(dim=1, keepdim=True)
    is_ignored = (covered_areas > IGNORE_COVERAGE * areas) | (areas <= 0)
    overlaps = overlaps.masked_fill(is_ignored, -1)

    best_overlaps, best_indices = overlaps.max(dim=1)
    matches = torch.where((best_overlaps >= 0) & (best_overlaps < negative_iou), NEGATIVE, IGNORED)
    matches = torch.where(best_overlaps >= positive_iou, best_indices, matches)
    if not keep_best:
        return matches
    is_best = overlaps >= overlaps.amax(dim=2, keepdim=True).clamp(min=negative_iou)
    object_indices = torch.arange(overlaps.shape[1], dtype=overlaps.dtype, device=boxes.device)[:, None]
    best_matches = torch.where(is_best, object_indices, NEGATIVE).amax(dim=1).long()
    return torch.where(best_matches >= 0, best_matches, matches)


def sample_matches(matches: Tensor, sample_count: int, positive_fraction: float) -> tuple[Tensor, Tensor]:
    """Draw `sample_count` of each image's N `matches`, of which at most `positive_fraction` are positives.

    Returns the indices and their matches. Where an image has too few candidates, the rest are `IGNORED`.
    """
    positive_count = min(int(sample_count * positive_fraction), matches.shape[1])
    priorities = torch.rand(matches.shape, device=matches.device)
    positive_priorities, positive_indices = torch.where(matches >= 0, priorities + 1, -1).topk(positive_count)
    priorities = torch.where(matches == NEGATIVE, priorities, -1)
    priorities.scatter_(1, positive_indices, torch.maximum(positive_priorities, priorities.gather(1, positive_indices)))
    priorities, indices = priorities.topk(min(sample_count, matches.shape[1]))
    return indices, matches.gather(1, indices).masked_fill(priorities < 0, IGNORED)


def _compute_areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _compute_intersections(regions: Tensor, boxes: Tensor) -> Tensor:
    """Return the B x M x N intersection areas of B x M x 4 `regions` and B x N x 4 `boxes`."""
    left, top, right, bottom = boxes.movedim(2, 0)[:, :, None].contiguous()
    region_left, region_top, region_right, region_bottom = regions.movedim(2, 0)[..., None]
    widths = torch.minimum(right, region_right) - torch.maximum(left, region_left)
    heights = torch.minimum(bottom, region_bottom) - torch.maximum(top, region_top)
    return widths.clamp_(min=0) * heights.clamp_(min=0)
