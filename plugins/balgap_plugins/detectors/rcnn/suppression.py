"""Per-class NMS, box voting and score decay, on tensors only, so that they export to ONNX."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_area, box_iou, nms

if TYPE_CHECKING:
    from balgap_plugins.detectors import FasterRcnnOptions

MIN_SCORE = 0.01
MAX_DETECTIONS = 100
MAX_CANDIDATES = 500
MAX_SCORE_DECAY = 0.8


def suppress_duplicates(
    boxes: Tensor, probabilities: Tensor, box_limits: Tensor, options: FasterRcnnOptions
) -> tuple[Tensor, Tensor, Tensor]:
    """Reduce N boxes with N x classes probabilities to boxes, scores and class indices, highest score first.

    `box_limits` is the image's width, height, width, height.
    """
    class_count = probabilities.shape[1]
    candidate_scores, order = probabilities.flatten().sort(descending=True)
    candidate_scores, order = candidate_scores[:MAX_CANDIDATES], order[:MAX_CANDIDATES]
    candidate_boxes, candidate_classes = boxes[order // class_count], order % class_count
    # An offset per class separates the classes, so that one NMS call acts within each.
    offset_boxes = candidate_boxes / box_limits + 2 * candidate_classes[:, None]
    keep_indices = nms(offset_boxes, candidate_scores, options.nms_iou)[:MAX_DETECTIONS]
    boxes = candidate_boxes[keep_indices]
    scores = candidate_scores[keep_indices]
    classes = candidate_classes[keep_indices]

    if options.box_voting:
        vote_scores = candidate_scores * (classes[:, None] == candidate_classes)
        boxes = apply_box_voting(boxes, candidate_boxes, vote_scores, options.nms_iou)
    if options.score_decay:
        scores = decay_nested_scores(boxes, scores, classes)
    scores, order = scores.sort(descending=True)
    is_above_minimum = scores >= MIN_SCORE
    order = order[is_above_minimum]
    return boxes[order], scores[is_above_minimum], classes[order]


def apply_box_voting(boxes: Tensor, candidate_boxes: Tensor, vote_scores: Tensor, iou_threshold: float) -> Tensor:
    """Replace each of N boxes by a weighted mean of M candidates.

    A candidate's weight is its entry in the N x M `vote_scores`, times its IoU in excess of `iou_threshold`.
    """
    overlaps = box_iou(boxes, candidate_boxes).nan_to_num()
    weights = (overlaps - iou_threshold).clamp(min=0) * vote_scores
    total_weights = weights.sum(dim=1, keepdim=True)
    return torch.where(total_weights > 0, weights @ candidate_boxes / total_weights, boxes)


def decay_nested_scores(boxes: Tensor, scores: Tensor, classes: Tensor) -> Tensor:
    """Return `scores`, lowered for each box that lies inside or around a higher-scoring box of its class.

    NMS keeps such a pair, since its IoU is low. The decay grows with the fourth power of the intersection over the
    smaller area, so adjacent objects that only overlap are nearly unaffected.
    """
    top_left = torch.maximum(boxes[:, None, :2], boxes[:, :2])
    bottom_right = torch.minimum(boxes[:, None, 2:], boxes[:, 2:])
    areas = box_area(boxes).clamp(min=1)
    containment = (bottom_right - top_left).clamp(min=0).prod(dim=2) / torch.minimum(areas[:, None], areas)
    is_suppressor = (scores[:, None] > scores) & (classes[:, None] == classes)
    penalties = containment**4 * scores[:, None] * is_suppressor
    # The extra row keeps the maximum defined when there are no boxes.
    return scores * (1 - MAX_SCORE_DECAY * functional.pad(penalties, (0, 0, 0, 1)).amax(dim=0))
