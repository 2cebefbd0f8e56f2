"""Combines the evidence about candidates into final boxes and calibrated scores."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import nms

from balgap_plugins.post.resampling import expand_boxes
from balgap_plugins.post.segmentation import MIN_PROMPT_IOU, BoxMasks

MASK_BOX_EXPANSION = 1.012
"""SAM's low-resolution masks round off corners, so their boxes are slightly too small."""
MASK_BOX_WEIGHT = 0.85
"""The weight of a mask's box in the final box. The detector's box has the rest."""

# A logistic regression for the probability that a detection is correct; docs/results.md gives its data.
DETECTOR_WEIGHT = 0.68
SIMILARITY_WEIGHT = 3.93
MARGIN_WEIGHT = 13.28
BIAS = -2.38

NMS_IOU_THRESHOLD = 0.6
MIN_SCORE = 0.0001


@dataclass(frozen=True)
class Evidence:
    """What is measured about N candidates."""

    boxes: Tensor
    """The detector's boxes."""
    detector_scores: Tensor
    """N x classes."""
    magnified_scores: Tensor
    """N x classes: the detector's scores on a magnified crop of a small candidate, and else `detector_scores`."""
    masks: BoxMasks
    similarities: Tensor
    """N x classes: of the masked object to the seed images."""


def fuse_evidence(evidence: Evidence) -> tuple[Tensor, Tensor]:
    """Return each candidate's final box, and its N x classes probabilities of being correct."""
    masks = evidence.masks
    mask_boxes = torch.lerp(evidence.boxes, expand_boxes(masks.boxes, MASK_BOX_EXPANSION), MASK_BOX_WEIGHT)
    boxes = torch.where(masks.prompt_iou[:, None] >= MIN_PROMPT_IOU, mask_boxes, evidence.boxes)

    detector_logits = (evidence.detector_scores * evidence.magnified_scores).sqrt().logit(1e-3)
    similarities = evidence.similarities
    margins = similarities - similarities.amax(dim=1, keepdim=True)
    logits = DETECTOR_WEIGHT * detector_logits + SIMILARITY_WEIGHT * similarities + MARGIN_WEIGHT * margins + BIAS
    return boxes, logits.sigmoid() * (evidence.detector_scores > 0)


def suppress_duplicates(boxes: Tensor, class_scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Apply NMS within classes. Return the candidate index, class index and score of each detection, best first."""
    rows, classes = (class_scores >= MIN_SCORE).nonzero().unbind(1)
    scores = class_scores[rows, classes]
    # An offset per class separates the classes, so that one NMS call acts within each.
    keep_indices = nms(boxes[rows] / boxes.max() + 2 * classes[:, None], scores, NMS_IOU_THRESHOLD)
    return rows[keep_indices], classes[keep_indices], scores[keep_indices]
