"""Masks without user prompts: SAM segments what DINOv2 attends to, and the images of a class agree on one object."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from balgap import Image, Mask, shrink
from balgap_plugins.backbones.object_embedder import ObjectEmbedder
from balgap_plugins.backbones.sam2 import MaskProposals
from balgap_plugins.masks.backdrop import extend_backdrop
from balgap_plugins.masks.prompting import PromptableSam2, Sam2ImageSegmenter
from balgap_plugins.masks.regions import remove_small_regions
from balgap_plugins.masks.selection import CONFIDENT_PROMINENCE, Candidates, find_images_to_retry, select_candidates

if TYPE_CHECKING:
    from balgap import Context
    from balgap_plugins.masks import Sam2Options

HEAT_MAP_THRESHOLDS = (0.9, 1.8, 3.5)
"""In multiples of the heat map's mean. The regions above each become box prompts."""
CENTRAL_BOX_MARGINS = (0.15, 0.3, 0.02)
"""Attention concentrates on print, so its regions alone often yield only an object's label."""
PEAK_SUPPRESSION_RADIUS = 6
"""In patches."""
MAX_CANDIDATES = 10
MASK_NMS_IOU_THRESHOLD = 0.8
CANDIDATE_MASK_SIZE = 128
EMBEDDING_CROP_SIZE = 112
MAX_EMBEDDING_IMAGE_SIZE = 512


class Sam2:
    """The `sam2` mask predictor."""

    def __init__(self, options: Sam2Options) -> None:
        self.options = options
        self.embedder = ObjectEmbedder(EMBEDDING_CROP_SIZE)
        self.segmenters = {input_size: PromptableSam2(input_size) for input_size in options.sides}
        self.embedder.initialise()
        for segmenter in self.segmenters.values():
            segmenter.initialise()

    def predict(self, one_class: Sequence[Image], ctx: Context) -> list[Mask]:
        """Return a mask for each image of one class. It is empty if no single object agrees with the other images."""
        extended_images = [extend_backdrop(image) for image in one_class]
        masks = self._segment_shared_object([image for image, _ in extended_images], ctx)
        return [mask[region] for mask, (_, region) in zip(masks, extended_images, strict=True)]

    @torch.no_grad()
    def _segment_shared_object(self, one_class: Sequence[Image], ctx: Context) -> list[Mask]:
        """Propose objects in each image, search again where none fits the class, and return the selected masks."""
        embedder = self.embedder.to(ctx.device)
        proposals: list[list[MaskProposals]] = []
        candidates: list[Candidates] = []
        for image in one_class:
            image_proposals, image_candidates = self._propose_objects(image, embedder.compute_attention_map(image), ctx)
            proposals.append(image_proposals)
            candidates.append(image_candidates)

        for image_index, class_embedding in find_images_to_retry(candidates).items():
            image = one_class[image_index]
            heat_map = embedder.compute_similarity_map(image, class_embedding)
            image_proposals, image_candidates = self._propose_objects(image, heat_map, ctx)
            proposals[image_index] += image_proposals
            candidates[image_index] |= image_candidates

        masks = []
        for image, image_proposals, index in zip(one_class, proposals, select_candidates(candidates), strict=True):
            if index is None:
                masks.append(np.zeros(image.shape[:2], bool))
            else:
                masks.append(remove_small_regions(image_proposals[index].upsample_mask(0, image)))
        return masks

    def create_segmenter(self, image: Image, ctx: Context) -> Sam2ImageSegmenter:
        """Embed `image` once, at the first of the input sizes, for any number of prompts."""
        return Sam2ImageSegmenter(self.segmenters[self.options.sides[0]].to(ctx.device), image)

    def _propose_objects(self, image: Image, heat_map: Tensor, ctx: Context) -> tuple[list[MaskProposals], Candidates]:
        """Segment the objects that `heat_map` points to, raising SAM's input size until one is prominent.

        Returns SAM's mask for each candidate, one by one since their sizes differ between calls, and the candidates.
        """
        boxes, points = _build_prompts(heat_map, self.options.regions)
        for input_size, segmenter in self.segmenters.items():
            feature_maps = segmenter.to(ctx.device).embed_image(image)
            proposals = segmenter.segment_boxes(feature_maps, boxes) | segmenter.segment_points(feature_maps, points)
            prominence = _compute_prominence(proposals, heat_map)
            if prominence.max() >= CONFIDENT_PROMINENCE or max(image.shape) < 1.3 * input_size:
                break

        keep_indices = _apply_mask_nms(proposals, prominence)
        kept_proposals = [proposals[index] for index in keep_indices[:, None]]
        small_image = shrink(image, MAX_EMBEDDING_IMAGE_SIZE)
        objects = [(small_image, proposal.upsample_mask(0, small_image)) for proposal in kept_proposals]
        masks = functional.interpolate(proposals.logits[None], CANDIDATE_MASK_SIZE)[0, keep_indices] > 0
        return kept_proposals, Candidates(masks, prominence[keep_indices], self.embedder(objects))


def _build_prompts(heat_map: Tensor, region_count: int) -> tuple[Tensor, Tensor]:
    """Return box and point prompts, as fractions of the image's size.

    The boxes are central ones and those around the `region_count` strongest regions at each threshold of `heat_map`.
    The points are its peaks and the image's centre.
    """
    smoothed = cv2.GaussianBlur(heat_map.numpy() * heat_map.numel(), (0, 0), 0.8)
    grid_size = np.array(smoothed.shape[::-1])
    boxes = [np.array([margin, margin, 1 - margin, 1 - margin]) for margin in CENTRAL_BOX_MARGINS]
    for threshold in HEAT_MAP_THRESHOLDS:
        binary = (smoothed > threshold).astype(np.uint8)
        _, region_labels, statistics, _ = cv2.connectedComponentsWithStats(binary, connectivity=4)
        region_sums = np.bincount(region_labels.ravel(), smoothed.ravel())[1:]
        strongest = np.argsort(-region_sums, kind="stable")[:region_count]
        for left, top, width, height, _ in statistics[1:][strongest]:
            boxes.append(np.array([left, top, left + width, top + height]) / np.tile(grid_size, 2))

    points = []
    for _ in range(region_count + 1):
        y, x = divmod(int(smoothed.argmax()), smoothed.shape[1])
        points.append(np.add((x, y), 0.5) / grid_size)
        cv2.circle(smoothed, (x, y), PEAK_SUPPRESSION_RADIUS, -1, -1)
    return torch.from_numpy(np.array(boxes, np.float32)), torch.from_numpy(np.array([*points, (0.5, 0.5)], np.float32))


def _compute_prominence(proposals: MaskProposals, heat_map: Tensor) -> Tensor:
    """Score each mask: high if it is confident, central and covers `heat_map`; -inf if it is tiny or the background."""
    masks = (proposals.logits > 0).float()
    area = masks.mean(dim=(1, 2))
    border_coverage = torch.cat([masks[:, 2], masks[:, -3], masks[:, :, 2], masks[:, :, -3]], dim=1).mean(dim=1)
    coordinates = torch.linspace(-1, 1, masks.shape[1])
    moments = torch.stack([masks.mean(dim=axis) @ coordinates / len(coordinates) for axis in (1, 2)])
    centroid = moments / area.clamp(min=1e-6)
    patch_coverage = functional.adaptive_avg_pool2d(masks, (heat_map.shape[0], heat_map.shape[1]))
    heat_map_coverage = (patch_coverage * heat_map).sum(dim=(1, 2))
    confidence = proposals.predicted_iou * proposals.stability
    scores = 2.5 * confidence + 3 * (heat_map_coverage - 0.7 * area) - 0.4 * centroid.norm(dim=0) - 5 * border_coverage
    return scores.masked_fill((area < 0.001) | (border_coverage > 0.4) | (confidence < 0.2), -torch.inf)


def _apply_mask_nms(proposals: MaskProposals, scores: Tensor) -> Tensor:
    """Return the indices of the best proposals with finite `scores`, after non-maximum suppression by mask IoU."""
    masks = (proposals.logits[:, ::2, ::2] > 0).flatten(1).float()
    intersections = masks @ masks.mT
    areas = intersections.diag()
    ious = intersections / (areas[:, None] + areas - intersections).clamp(min=1)
    keep_indices: list[int] = []
    for index in scores.argsort(descending=True, stable=True).tolist():
        if scores[index].isfinite() and not (ious[index, keep_indices] > MASK_NMS_IOU_THRESHOLD).any():
            keep_indices.append(index)
    return torch.tensor(keep_indices[:MAX_CANDIDATES], dtype=torch.long)
