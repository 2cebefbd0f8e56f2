"""Segments the object in each box with SAM 2.1, magnifying small objects."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from balgap.nn import mixed_precision, normalise
from balgap_plugins.backbones.sam2 import Sam2Segmenter
from balgap_plugins.box_limits import clip_boxes
from balgap_plugins.post.resampling import (
    compute_paired_iou,
    crop_image,
    crop_maps,
    expand_boxes,
    from_window_coordinates,
    get_image_box,
    get_image_limits,
    to_window_coordinates,
)

MOSAIC_COLUMNS = 4
"""Small objects are cropped into a square mosaic with this many columns, which SAM encodes as one image."""
MOSAIC_CONTEXT = 1.5
"""The side of a mosaic cell, as a multiple of its box's long side."""
WINDOW_CONTEXT = 1.3
"""A mask is kept inside its prompt box enlarged by this factor."""
WINDOW_SIZE = 96
MIN_PROMPT_IOU = 0.5
"""A mask whose box has a lower IoU with its prompt is a part of the object, or something else."""
STABILITY_WEIGHT = 0.5
PROMPT_IOU_WEIGHT = 0.3
"""With `STABILITY_WEIGHT`, added to SAM's predicted IoU to choose one of its three masks."""


@dataclass(frozen=True)
class BoxMasks:
    """One mask for each of N prompt boxes."""

    logits: Tensor
    """N x 1 x WINDOW_SIZE x WINDOW_SIZE over `windows`, positive on the object."""
    windows: Tensor
    boxes: Tensor
    """The masks' bounding boxes, in the image's pixels."""
    prompt_iou: Tensor
    """The IoU of each of `boxes` with its prompt."""

    def resample(self, regions: Tensor, size: int) -> Tensor:
        """Return N x 1 x `size` x `size` mask logits over `regions`, which are in the image's pixels."""
        padded_logits = functional.pad(self.logits, (1, 1, 1, 1), value=-4)
        padded_windows = expand_boxes(self.windows, (WINDOW_SIZE + 2) / WINDOW_SIZE)
        return crop_maps(padded_logits, to_window_coordinates(regions, padded_windows), size)


class BoxSegmenter(nn.Module):
    """Costs at most two passes of SAM's image encoder, however many boxes there are."""

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.sam = Sam2Segmenter(input_size)

    def forward(self, pixels: Tensor, boxes: Tensor, is_small: Tensor) -> BoxMasks:
        """Segment N x 4 `boxes` in a 1 x 3 x height x width image. Those that are `is_small` are magnified."""
        windows = expand_boxes(boxes, WINDOW_CONTEXT)
        logits, predicted_iou = self.predict_masks(pixels, boxes, windows, is_small)
        mask_boxes = torch.stack(
            [from_window_coordinates(_find_mask_boxes(mask_logits), windows) for mask_logits in logits.unbind(1)], dim=1
        )
        mask_boxes = clip_boxes(mask_boxes, get_image_limits(pixels))
        prompt_iou = compute_paired_iou(mask_boxes, boxes[:, None])
        stability = (logits > 1).sum(dim=(2, 3)) / (logits > -1).sum(dim=(2, 3)).clamp(min=1)
        quality = predicted_iou + STABILITY_WEIGHT * stability + PROMPT_IOU_WEIGHT * prompt_iou
        best = (quality + (prompt_iou >= MIN_PROMPT_IOU)).argmax(dim=1)
        rows = torch.arange(boxes.shape[0], device=boxes.device)
        return BoxMasks(logits[rows, best][:, None], windows, mask_boxes[rows, best], prompt_iou[rows, best])

    def predict_masks(self, pixels: Tensor, boxes: Tensor, windows: Tensor, is_small: Tensor) -> tuple[Tensor, Tensor]:
        """Return SAM's three masks for each box as N x 3 logit maps over `windows`, and their N x 3 predicted IoUs."""
        input_size = self.sam.input_size
        mosaic, mosaic_frames, is_magnified = _build_mosaic(pixels, boxes, is_small, input_size)
        whole_image = functional.interpolate(pixels, (input_size, input_size), mode="bilinear", antialias=True)
        canvases, canvas_indices = torch.cat([whole_image, mosaic]), is_magnified.long()
        if not torch.compiler.is_exporting():
            used_indices, canvas_indices = canvas_indices.unique(return_inverse=True)
            canvases = canvases[used_indices]

        frames = torch.where(is_magnified[:, None], mosaic_frames, get_image_box(pixels))
        prompts = input_size * to_window_coordinates(boxes, frames)
        with mixed_precision(pixels.device):
            feature_maps = self.sam.network.get_image_embeddings(normalise(canvases))
            output = self.sam.network(
                image_embeddings=[feature_map[canvas_indices] for feature_map in feature_maps],
                input_boxes=prompts[:, None],
            )
        logits = crop_maps(output.pred_masks[:, 0].float(), to_window_coordinates(windows, frames), WINDOW_SIZE)
        return logits, output.iou_scores[:, 0].float()


def _build_mosaic(pixels: Tensor, boxes: Tensor, is_small: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Crop the first small boxes into the cells of a 1 x 3 x `size` x `size` mosaic.

    Also returns each box's frame, which is the rectangle that the whole mosaic would cover in the image at the scale
    and position of that box's cell, and whether the box has a cell.
    """
    cell_count = MOSAIC_COLUMNS**2
    cell_indices = is_small.long().cumsum(dim=0) - 1
    is_magnified = is_small & (cell_indices < cell_count)
    windows = expand_boxes(boxes, MOSAIC_CONTEXT, square=True)
    assignment = (torch.arange(cell_count, device=boxes.device)[:, None] == cell_indices) & is_magnified
    cells = crop_image(pixels, assignment.float() @ windows, size // MOSAIC_COLUMNS)
    mosaic = cells.unflatten(0, (MOSAIC_COLUMNS, MOSAIC_COLUMNS)).permute(2, 0, 3, 1, 4).reshape(1, 3, size, size)

    cell_positions = torch.stack([cell_indices % MOSAIC_COLUMNS, cell_indices // MOSAIC_COLUMNS], dim=1).float()
    frames = from_window_coordinates(torch.cat([-cell_positions, MOSAIC_COLUMNS - cell_positions], dim=1), windows)
    return mosaic, frames, is_magnified


def _find_mask_boxes(logits: Tensor) -> Tensor:
    """Return the bounding box of each of N x S x S masks as fractions. An empty mask gives a box with no area."""
    size = logits.shape[1]
    positions = torch.arange(size, device=logits.device) / size
    is_occupied = torch.stack([logits.amax(dim=1), logits.amax(dim=2)], dim=1) > 0
    starts = torch.where(is_occupied, positions, 1).amin(dim=2)
    ends = torch.where(is_occupied, positions + 1 / size, 0).amax(dim=2)
    return torch.cat([torch.minimum(starts, ends), ends], dim=1)
