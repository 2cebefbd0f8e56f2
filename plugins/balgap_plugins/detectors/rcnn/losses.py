"""The losses of mmdet's RPN and cascade heads, computed for a whole batch at once with the heads' own settings."""

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import nms

from balgap import Losses
from balgap_plugins.box_limits import clip_boxes
from balgap_plugins.detectors.mmdet_compat import MmdetModule
from balgap_plugins.detectors.rcnn.assignment import IGNORED, GroundTruth, match_boxes, sample_matches
from balgap_plugins.detectors.rcnn.box_coding import decode_boxes, encode_boxes
from balgap_plugins.detectors.rcnn.heads import RPN_NMS_IOU_THRESHOLD, get_pre_nms_count
from balgap_plugins.detectors.rcnn.inference import PyramidLevel, run_rpn


def compute_detection_losses(
    level: PyramidLevel,
    ground_truth: GroundTruth,
    rpn_head: MmdetModule,
    roi_head: MmdetModule,
    stride: int,
    proposal_count: int,
) -> Losses:
    """Return the classification and regression losses of the RPN and of each cascade stage, under mmdet's names."""
    anchors, logits, deltas = run_rpn(level.rpn_features, rpn_head, stride)
    box_limits = level.get_box_limits(stride)
    losses = _compute_rpn_losses(anchors, logits, deltas, ground_truth, rpn_head)
    proposals = _select_proposals(anchors, logits, deltas, box_limits, proposal_count)
    for stage, weight in enumerate(roi_head.stage_loss_weights):
        stage_losses, refined_boxes = _compute_roi_losses(level.roi_features, proposals, ground_truth, roi_head, stage)
        losses |= {f"s{stage}.{name}": weight * loss for name, loss in stage_losses.items()}
        proposals = clip_boxes(refined_boxes, box_limits)
    return losses


def _compute_rpn_losses(
    anchors: Tensor, logits: Tensor, deltas: Tensor, ground_truth: GroundTruth, rpn_head: MmdetModule
) -> Losses:
    """Return the losses of the B x N `logits` and B x N x 4 `deltas` of N x 4 `anchors`."""
    assigner, sampler = rpn_head.assigner, rpn_head.sampler
    matches = match_boxes(anchors[None], ground_truth, assigner.pos_iou_thr, assigner.neg_iou_thr, keep_best=True)
    indices, matches = sample_matches(matches, sampler.num, sampler.pos_fraction)
    targets = (matches >= 0).float()
    errors = functional.binary_cross_entropy_with_logits(logits.gather(1, indices), targets, reduction="none")
    sampled_deltas = _gather_rows(deltas, indices)
    return {
        "loss_rpn_cls": _average_over_samples(errors, matches),
        "loss_rpn_bbox": _compute_box_loss(sampled_deltas, anchors[indices], matches, ground_truth, rpn_head),
    }


@torch.no_grad()
def _select_proposals(anchors: Tensor, logits: Tensor, deltas: Tensor, box_limits: Tensor, count: int) -> Tensor:
    """Return each image's best `count` proposals after NMS, padded with boxes of no area."""
    top_logits, indices = logits.topk(min(get_pre_nms_count(count), logits.shape[1]))
    candidates = clip_boxes(decode_boxes(anchors[indices], _gather_rows(deltas, indices)), box_limits)
    proposals = [
        boxes[nms(boxes, scores, RPN_NMS_IOU_THRESHOLD)[:count]]
        for boxes, scores in zip(candidates, top_logits, strict=True)
    ]
    return pad_sequence(proposals, batch_first=True)


def _compute_roi_losses(
    features: Tensor, proposals: Tensor, ground_truth: GroundTruth, roi_head: MmdetModule, stage: int
) -> tuple[Losses, Tensor]:
    """Train one cascade stage on a sample of the ground-truth boxes and of B x N x 4 `proposals`.

    Also returns the refined boxes of the sampled proposals, padded with boxes of no area.
    """
    assigner, sampler = roi_head.bbox_assigner[stage], roi_head.bbox_sampler[stage]
    extractor, box_head = roi_head.bbox_roi_extractor[stage], roi_head.bbox_head[stage]
    object_count = ground_truth.classes.shape[1]
    object_matches = torch.where(ground_truth.classes >= 0, torch.arange(object_count, device=features.device), IGNORED)
    proposal_matches = match_boxes(proposals, ground_truth, assigner.pos_iou_thr, assigner.neg_iou_thr)
    indices, matches = sample_matches(
        torch.cat([object_matches, proposal_matches], 1), sampler.num, sampler.pos_fraction
    )
    rois = _gather_rows(torch.cat([ground_truth.boxes, proposals], dim=1), indices)

    pooled = torch.cat([extractor.pool_boxes(*image_inputs) for image_inputs in zip(features, rois, strict=True)])
    logits, deltas = box_head(pooled)
    deltas = deltas.view_as(rois)
    classes = torch.where(matches >= 0, ground_truth.classes.gather(1, matches.clamp(min=0)), box_head.num_classes)
    errors = functional.cross_entropy(logits, classes.flatten(), reduction="none").view_as(matches)
    losses = {
        "loss_cls": _average_over_samples(errors, matches),
        "loss_bbox": _compute_box_loss(deltas, rois, matches, ground_truth, box_head),
    }
    is_proposal = (indices >= object_count) & (matches != IGNORED)
    return losses, decode_boxes(rois, deltas.detach(), box_head.bbox_coder.stds) * is_proposal[..., None]


def _compute_box_loss(
    deltas: Tensor, boxes: Tensor, matches: Tensor, ground_truth: GroundTruth, head: MmdetModule
) -> Tensor:
    """Return the L1 loss of the positives' `deltas`, which `head` predicted for B x S x 4 sampled `boxes`."""
    target_deltas = encode_boxes(boxes, _gather_rows(ground_truth.boxes, matches.clamp(min=0)), head.bbox_coder.stds)
    is_positive = (matches >= 0)[..., None]
    errors = (deltas - torch.where(is_positive, target_deltas, 0)).abs() * is_positive
    return _average_over_samples(errors.sum(dim=2), matches)


def _average_over_samples(errors: Tensor, matches: Tensor) -> Tensor:
    """Return the mean of B x S `errors` over the positives and the negatives, or zero if there are none."""
    is_sampled = matches != IGNORED
    return (errors * is_sampled).sum() / is_sampled.sum().clamp(min=1)


def _gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Return the rows at B x S `indices` of B x N x 4 `values`."""
    return values.gather(1, indices[..., None].expand(-1, -1, 4))
