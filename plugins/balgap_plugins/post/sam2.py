"""Refines any detector's boxes with SAM 2.1, and its scores by matching the masked objects with the seed images."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import nms

from balgap import CropClassifier, Cutout, Detections, Detector, Image, InstanceMasks
from balgap_plugins.box_limits import clip_boxes
from balgap_plugins.post.matching import ReferenceMatcher
from balgap_plugins.post.resampling import (
    compute_paired_iou,
    crop_image,
    expand_boxes,
    from_window_coordinates,
    get_image_box,
    get_image_limits,
    to_window_coordinates,
)
from balgap_plugins.post.scoring import Evidence, fuse_evidence, suppress_duplicates
from balgap_plugins.post.segmentation import BoxSegmenter

if TYPE_CHECKING:
    from balgap import Context
    from balgap_plugins.post import Sam2Options

CANDIDATE_NMS_IOU_THRESHOLD = 0.8
CONFIDENT_SCORE = 0.3
"""A candidate of this score is refined even beyond `options.candidates`, so that a full shelf is not cut off."""
MAX_CANDIDATES = 300
MAX_DETECTIONS_BOUND = 1_000_000
"""Bounds a size for the exporter, which overflows on an unbounded one."""
SECOND_LOOK_SIZE = 168
SECOND_LOOK_CONTEXT = 1.5
OUTPUT_MASK_SIZE = 64


class Sam2Postprocessor(nn.Module):
    """The `sam2` postprocessor. `forward` works on tensors only, so that it exports to ONNX."""

    is_thread_safe = True

    def __init__(self, options: Sam2Options, class_count: int) -> None:
        super().__init__()
        self.options = options
        self.class_count = class_count
        self.segmenter = BoxSegmenter(options.side)
        self.matcher = ReferenceMatcher(class_count, options.references, options.crop_size)

    def fit(self, cutouts: Sequence[Cutout], negatives: Sequence[Cutout], ctx: Context) -> None:
        """Load the pretrained networks, and embed the cutouts and the negatives."""
        self.segmenter.sam.initialise()
        self.matcher.fit(cutouts, negatives, ctx)

    def refine_detections(self, image: Image, detections: Detections, detector: Detector) -> Detections:
        """Return the refined detections with their masks.

        A detection that is too weak to be a candidate keeps its box and score, and its mask is its whole box.
        """
        if (detections.scores >= self.options.min_score).any():
            device = self.matcher.references.device
            arrays = image, detections.boxes, detections.scores, detections.classes
            outputs = self(*(torch.tensor(array, device=device) for array in arrays), detector)
            boxes, scores, classes, grids = (output.cpu().numpy() for output in outputs)
            detections = Detections(boxes, classes, scores)
        else:
            grids = np.full((len(detections), 1, 1), 255, np.uint8)
        masks = InstanceMasks(tuple(grids), detections.boxes, (image.shape[1], image.shape[0]))
        return replace(detections, masks=masks)

    def forward(
        self, image: Tensor, boxes: Tensor, scores: Tensor, classes: Tensor, detector: Detector
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Refine a detector's output for a height x width x 3 RGB uint8 image.

        Returns boxes, scores, classes, and N x 64 x 64 uint8 mask probabilities that span each box.
        """
        pixels = image.permute(2, 0, 1)[None].float()
        # A placeholder of score zero means that no tensor is ever empty, which ONNX's reshapes cannot handle.
        boxes = torch.cat([boxes, get_image_box(pixels)])
        scores, classes = functional.pad(scores, (0, 1)), functional.pad(classes, (0, 1))
        class_scores = scores[:, None] * (classes[:, None] == torch.arange(self.class_count, device=boxes.device))

        candidate_boxes, is_member = self._select_candidates(boxes, scores)
        candidate_scores = (is_member[..., None] * class_scores).amax(dim=1)
        evidence = self._collect_evidence(pixels, candidate_boxes, candidate_scores, detector)
        refined_boxes, refined_scores = fuse_evidence(evidence)
        refined_boxes = clip_boxes(refined_boxes, get_image_limits(pixels))
        mask_probabilities = evidence.masks.resample(refined_boxes, OUTPUT_MASK_SIZE)[:, 0].sigmoid()

        remaining_scores = class_scores * (is_member.sum(dim=0) == 0)[:, None]
        torch._check(boxes.shape[0] <= MAX_DETECTIONS_BOUND)
        all_boxes = torch.cat([refined_boxes, boxes])
        rows, classes, scores = suppress_duplicates(all_boxes, torch.cat([refined_scores, remaining_scores]))
        all_masks = torch.cat([mask_probabilities, torch.ones_like(mask_probabilities[:1])])
        masks = (255 * all_masks).round().byte()[rows.clamp(max=refined_boxes.shape[0])]
        return all_boxes[rows], scores, classes, masks

    def _select_candidates(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Group the detections of one object across classes, and keep the best N >= 1 groups.

        Returns their boxes, and an N x detections matrix of their members. A group under the minimum score has none.
        """
        keep_indices = nms(boxes, scores, CANDIDATE_NMS_IOU_THRESHOLD)
        ranks = torch.arange(keep_indices.shape[0], device=boxes.device)
        min_scores = torch.where(ranks < self.options.candidates, self.options.min_score, CONFIDENT_SCORE)
        keep_indices = keep_indices[(scores[keep_indices] >= min_scores) | (ranks == 0)][:MAX_CANDIDATES]
        # The exporter needs bounds on sizes that depend on the data.
        torch._check(keep_indices.shape[0] > 0)
        torch._check(keep_indices.shape[0] <= MAX_CANDIDATES)
        is_same_object = compute_paired_iou(boxes[keep_indices, None], boxes) >= CANDIDATE_NMS_IOU_THRESHOLD
        return boxes[keep_indices], is_same_object & (scores[keep_indices, None] >= self.options.min_score)

    def _collect_evidence(self, pixels: Tensor, boxes: Tensor, scores: Tensor, detector: Detector) -> Evidence:
        """Segment and match N candidates with N x classes `scores` in a 1 x 3 x height x width image."""
        long_sides = (boxes[:, 2:] - boxes[:, :2]).amax(dim=1)
        is_small = long_sides < self.options.small_size * get_image_box(pixels).max()
        second_scores = scores
        if isinstance(detector, CropClassifier):
            boxes, second_scores = _take_second_look(pixels, boxes, scores, is_small, detector)
        masks = self.segmenter(pixels, boxes, is_small)
        crop_windows = expand_boxes(masks.boxes, 1, square=True)
        crop_size = self.options.crop_size
        crop_masks = (masks.resample(crop_windows, crop_size) > 0).float()
        similarities = self.matcher(crop_image(pixels, crop_windows, crop_size), crop_masks)
        return Evidence(boxes, scores, second_scores, masks, similarities)


def _take_second_look(
    pixels: Tensor, boxes: Tensor, scores: Tensor, is_small: Tensor, detector: CropClassifier
) -> tuple[Tensor, Tensor]:
    """Run the detector on a magnified crop of each small box. Return the averaged boxes and the new class scores."""
    is_selected = is_small
    if torch.compiler.is_exporting():
        is_selected = is_small | (torch.arange(boxes.shape[0], device=boxes.device) == 0)
    elif not is_small.any():
        return boxes, scores
    indices = is_selected.nonzero()[:, 0]
    torch._check(indices.shape[0] > 0)
    windows = expand_boxes(boxes[indices], SECOND_LOOK_CONTEXT, square=True)
    crops = crop_image(pixels, windows, SECOND_LOOK_SIZE)
    crop_scores, crop_boxes = detector.classify_crops(
        crops, SECOND_LOOK_SIZE * to_window_coordinates(boxes[indices], windows)
    )
    second_boxes = boxes.index_put((indices,), from_window_coordinates(crop_boxes / SECOND_LOOK_SIZE, windows))
    second_scores = scores.index_put((indices,), crop_scores)
    return (
        torch.where(is_small[:, None], (boxes + second_boxes) / 2, boxes),
        torch.where(is_small[:, None], second_scores, scores),
    )
