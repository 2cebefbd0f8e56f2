"""The heads' raw outputs on given regions, for distillation."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import nms

from balgap import RegionScores
from balgap_plugins.box_limits import clip_boxes
from balgap_plugins.detectors.mmdet_compat import MmdetModule
from balgap_plugins.detectors.rcnn.box_coding import decode_boxes
from balgap_plugins.detectors.rcnn.heads import RPN_NMS_IOU_THRESHOLD
from balgap_plugins.detectors.rcnn.inference import PyramidLevel, generate_proposals


@contextmanager
def use_running_statistics(module: nn.Module) -> Iterator[None]:
    """Put batch normalization in evaluation mode, so that augmented images do not enter its running statistics."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d) and layer.training]
    for layer in layers:
        layer.eval()
    try:
        yield
    finally:
        for layer in layers:
            layer.train()


def score_regions(
    level: PyramidLevel,
    regions: Tensor | None,
    rpn_head: MmdetModule,
    roi_head: MmdetModule,
    stride: int,
    proposal_count: int,
) -> RegionScores:
    """Run the heads on a batch's feature maps. `regions` holds an equally long block for each stage of the cascade.

    Without `regions`, the first block is the best proposals, and each later one is the previous stage's refined boxes.
    """
    stage_count = len(roi_head.bbox_head)
    if regions is None:
        stage_regions = [_propose_regions(level, rpn_head, stride, proposal_count)]
    else:
        stage_regions = list(regions.tensor_split(stage_count))
    class_logits, box_deltas = [], []
    for stage, (extractor, box_head) in enumerate(zip(roi_head.bbox_roi_extractor, roi_head.bbox_head, strict=True)):
        rois = stage_regions[stage]
        logits, deltas = box_head(extractor([level.roi_features], rois))
        class_logits.append(logits)
        box_deltas.append(deltas)
        if len(stage_regions) < stage_count:
            boxes = decode_boxes(rois[:, 1:], deltas.detach(), box_head.bbox_coder.stds)
            boxes = clip_boxes(boxes, level.get_box_limits(stride))
            stage_regions.append(torch.cat([rois[:, :1], boxes], dim=1))
    (objectness_logits,), _ = rpn_head([level.rpn_features])
    return RegionScores(
        torch.cat(stage_regions), torch.cat(class_logits), torch.cat(box_deltas), objectness_logits.flatten(1)
    )


@torch.no_grad()
def _propose_regions(level: PyramidLevel, rpn_head: MmdetModule, stride: int, proposal_count: int) -> Tensor:
    """Return each image's best proposals after NMS, as rows of an image index and a box."""
    regions = []
    for index, features in enumerate(level.rpn_features.split(1)):
        boxes, logits = generate_proposals(PyramidLevel(features, features), rpn_head, stride, proposal_count)
        boxes = boxes[nms(boxes, logits, RPN_NMS_IOU_THRESHOLD)[:proposal_count]]
        regions.append(functional.pad(boxes, (1, 0), value=index))
    return torch.cat(regions)
