"""Multi-scale inference on tensors only, so that the same code exports to ONNX."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torchvision.ops import nms

from balgap_plugins.box_limits import clip_boxes, create_box_limits
from balgap_plugins.detectors.mmdet_compat import MmdetModule
from balgap_plugins.detectors.rcnn.box_coding import decode_boxes
from balgap_plugins.detectors.rcnn.heads import RPN_NMS_IOU_THRESHOLD, get_pre_nms_count
from balgap_plugins.detectors.rcnn.roi_align import roi_align
from balgap_plugins.detectors.rcnn.suppression import suppress_duplicates

if TYPE_CHECKING:
    from balgap_plugins.detectors import FasterRcnnOptions

CANONICAL_BOX_CELLS = 8
"""The box size, in feature map cells, at which a pyramid level's prediction has the highest weight."""


@dataclass(frozen=True)
class PyramidLevel:
    """The feature maps of N images at one scale, each N x channels x rows x columns."""

    rpn_features: Tensor
    roi_features: Tensor

    def get_box_limits(self, stride: int) -> Tensor:
        """Return this level's width, height, width, height, in pixels."""
        rows, columns = self.rpn_features.shape[2:]
        return stride * create_box_limits(columns, rows, self.rpn_features.device)


def detect_objects(
    levels: Sequence[PyramidLevel],
    image_size: tuple[int, int],
    rpn_head: MmdetModule,
    roi_head: MmdetModule,
    stride: int,
    options: FasterRcnnOptions,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return boxes, scores and class indices for an image whose width and height are `image_size`.

    The proposals of all levels are merged. Each cascade stage refines them, and the stages' logits are averaged.
    """
    box_limits = create_box_limits(*image_size, levels[0].rpn_features.device)
    scale_factors = [level.get_box_limits(stride) / box_limits for level in levels]
    level_boxes, level_logits = [], []
    for level, scale_factor in zip(levels, scale_factors, strict=True):
        boxes, objectness_logits = generate_proposals(level, rpn_head, stride, options.proposals)
        level_boxes.append(boxes / scale_factor)
        level_logits.append(objectness_logits)
    boxes = torch.cat(level_boxes)
    boxes = boxes[nms(boxes, torch.cat(level_logits), RPN_NMS_IOU_THRESHOLD)[: options.proposals]]

    stage_logits = []
    for extractor, box_head in zip(roi_head.bbox_roi_extractor, roi_head.bbox_head, strict=True):
        class_logits, boxes = _run_cascade_stage(boxes, levels, scale_factors, extractor, box_head)
        boxes = clip_boxes(boxes, box_limits)
        stage_logits.append(class_logits)
    foreground_probabilities = torch.stack(stage_logits).mean(dim=0).softmax(dim=1)[:, :-1]
    return suppress_duplicates(boxes, foreground_probabilities, box_limits, options)


def _run_cascade_stage(
    boxes: Tensor,
    levels: Sequence[PyramidLevel],
    scale_factors: Sequence[Tensor],
    extractor: MmdetModule,
    box_head: MmdetModule,
) -> tuple[Tensor, Tensor]:
    """Return the class logits and refined boxes of N x 4 image boxes, as weighted means over the levels.

    A level's weight falls with the log ratio of the box's size on that level to CANONICAL_BOX_CELLS.
    """
    class_logits, refined_boxes, weight_logits = [], [], []
    for level, scale_factor in zip(levels, scale_factors, strict=True):
        scaled_boxes = boxes * scale_factor
        logits, deltas = box_head(extractor.pool_boxes(level.roi_features[0], scaled_boxes))
        class_logits.append(logits)
        refined_boxes.append(decode_boxes(scaled_boxes, deltas, box_head.bbox_coder.stds) / scale_factor)
        areas = (scaled_boxes[:, 2] - scaled_boxes[:, 0]) * (scaled_boxes[:, 3] - scaled_boxes[:, 1])
        size_in_cells = (areas + 1).sqrt() / extractor.stride
        weight_logits.append(-(size_in_cells / CANONICAL_BOX_CELLS).log().square())
    weights = torch.stack(weight_logits).softmax(dim=0)[..., None]
    return (weights * torch.stack(class_logits)).sum(dim=0), (weights * torch.stack(refined_boxes)).sum(dim=0)


def classify_crop_boxes(
    roi_features: Tensor, boxes: Tensor, roi_head: MmdetModule, stride: int, bin_count: int
) -> tuple[Tensor, Tensor]:
    """Run the cascade on one box in each of N feature maps. Return N x classes probabilities and the refined boxes."""
    stage_logits = []
    for box_head in roi_head.bbox_head:
        logits, deltas = box_head(roi_align(roi_features, boxes, stride, bin_count))
        boxes = decode_boxes(boxes, deltas, box_head.bbox_coder.stds)
        stage_logits.append(logits)
    return torch.stack(stage_logits).mean(dim=0).softmax(dim=1)[:, :-1], boxes


def generate_proposals(
    level: PyramidLevel, rpn_head: MmdetModule, stride: int, proposal_count: int
) -> tuple[Tensor, Tensor]:
    """Return the pre-NMS candidates for `proposal_count` proposals and their objectness logits, highest first."""
    anchors, logits, deltas = run_rpn(level.rpn_features, rpn_head, stride)
    candidate_count = get_pre_nms_count(proposal_count)
    sorted_logits, order = logits[0].sort(descending=True)
    top_indices = order[:candidate_count]
    boxes = decode_boxes(anchors[top_indices], deltas[0][top_indices])
    return clip_boxes(boxes, level.get_box_limits(stride)), sorted_logits[:candidate_count]


def run_rpn(features: Tensor, rpn_head: MmdetModule, stride: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the N x 4 anchors of B feature maps, with their B x N objectness logits and B x N x 4 box deltas."""
    (logits,), (deltas,) = rpn_head([features])
    device = features.device
    y, x = torch.meshgrid(*(torch.arange(cells, device=device) * stride for cells in logits.shape[2:]), indexing="ij")
    anchors = torch.stack([x, y, x, y], dim=2)[:, :, None] + rpn_head.prior_generator.base_anchors[0].to(device)
    deltas = deltas.permute(0, 2, 3, 1).reshape(features.shape[0], -1, 4)
    return anchors.reshape(-1, 4), logits.permute(0, 2, 3, 1).flatten(1), deltas
