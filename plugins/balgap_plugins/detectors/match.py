"""A training-free detector: SAM proposes masks, and each takes the class of its nearest cut-out under DINOv2."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn
from torchvision.ops import batched_nms, masks_to_boxes, nms

from balgap import Cutout, Detections, Image, mask_box, shrink
from balgap_plugins.backbones.object_embedder import ObjectEmbedder
from balgap_plugins.backbones.sam2 import Sam2Segmenter, build_point_grid

if TYPE_CHECKING:
    from balgap import Context
    from balgap_plugins.detectors import MatchOptions

MIN_PREDICTED_IOU = 0.7
MIN_STABILITY = 0.85
PROPOSAL_NMS_IOU_THRESHOLD = 0.8
NMS_IOU_THRESHOLD = 0.5
MAX_DETECTIONS = 100
EMBEDDING_CROP_SIZE = 168
ROTATION_COUNT = 4


class Match(nn.Module):
    """The `match` detector. Its attribute names are keys of stored weights."""

    gallery: torch.Tensor
    """One embedding per cut-out and quarter turn."""
    labels: torch.Tensor
    """The class of each row of `gallery`."""

    def __init__(self, options: MatchOptions, classes: int) -> None:
        super().__init__()
        self.options = options
        self.sam = Sam2Segmenter(options.side)
        self.looks = ObjectEmbedder(EMBEDDING_CROP_SIZE)
        self.gallery = nn.Buffer(torch.zeros(0))
        self.labels = nn.Buffer(torch.zeros(0))

    def initialise(self, ctx: Context) -> None:
        """Load the pretrained weights of SAM and DINOv2."""
        self.sam.initialise()
        self.looks.initialise()

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Load stored weights, resizing the gallery to the number of embeddings in `state_dict`."""
        self.gallery = state_dict["gallery"]
        self.labels = state_dict["labels"]
        return super().load_state_dict(state_dict, *args, **kwargs)

    @torch.no_grad()
    def fit(self, seeds: Sequence[Cutout], ctx: Context) -> None:
        """Fill the gallery with the embeddings of each cut-out at four rotations."""
        embeddings = []
        for index in ctx.steps(len(seeds)):
            cutout = seeds[index]
            views = [(np.rot90(cutout.image, turns), np.rot90(cutout.mask, turns)) for turns in range(ROTATION_COUNT)]
            embeddings.append(self.looks(views))
        self.gallery = torch.cat(embeddings)
        self.labels = torch.tensor([cutout.label for cutout in seeds]).repeat_interleave(ROTATION_COUNT)

    def predict(self, image: Image) -> Detections:
        """Detect objects in an RGB image. A score is the cosine similarity to the nearest gallery embedding."""
        small_image = shrink(image, self.options.side)
        points = build_point_grid(self.options.grid, margin=0.5 / self.options.grid)
        proposals = self.sam.segment_points(self.sam.embed_image(small_image), points)
        proposals = proposals[(proposals.predicted_iou > MIN_PREDICTED_IOU) & (proposals.stability > MIN_STABILITY)]
        proposal_boxes = masks_to_boxes(proposals.logits > 0).float()
        proposal_indices = nms(proposal_boxes, proposals.predicted_iou, PROPOSAL_NMS_IOU_THRESHOLD)
        upsampled_masks = (proposals.upsample_mask(index, small_image) for index in proposal_indices.tolist())
        masks = [mask for mask in upsampled_masks if mask.any()]

        embeddings = self.looks([(small_image, mask) for mask in masks])
        scores, gallery_indices = (embeddings @ self.gallery.cpu().mT).max(dim=1)
        classes = self.labels.cpu()[gallery_indices]
        scale = image.shape[1] / small_image.shape[1]
        boxes = torch.tensor([mask_box(mask) for mask in masks]).reshape(-1, 4) * scale
        keep_indices = batched_nms(boxes, scores, classes, NMS_IOU_THRESHOLD)[:MAX_DETECTIONS]
        scores = scores.clamp(0, 1)
        return Detections(boxes[keep_indices].numpy(), classes[keep_indices].numpy(), scores[keep_indices].numpy())
