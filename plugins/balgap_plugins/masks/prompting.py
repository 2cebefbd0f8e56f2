"""Masks for a user's boxes and clicks, from one SAM embedding of the image."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from balgap import Image, Mask, box_iou, mask_box
from balgap_plugins.backbones.sam2 import MaskProposals, Sam2Segmenter
from balgap_plugins.masks.regions import remove_small_regions

WHOLE_OBJECT_IOU_TOLERANCE = 0.15
"""A click is ambiguous between an object and its parts, and SAM rates parts such as a label highly. So the largest
mask is taken among those whose predicted IoU is within this of the best."""
MAX_BORDER_COVERAGE = 0.4
"""A mask that covers more of the image's border is the background."""


class PromptableSam2(Sam2Segmenter):
    """Also takes several prompts that describe one object."""

    def segment_object(
        self, feature_maps: list[Tensor], box: Tensor | None, points: Tensor, is_object: Tensor
    ) -> MaskProposals:
        """Predict three masks for an xyxy `box` and N x 2 `points`, as fractions. `is_object` labels the points."""
        prompts = {}
        if len(points):
            prompts["input_points"] = self.input_size * points[None, None]
            prompts["input_labels"] = is_object.int()[None, None]
        if box is not None:
            prompts["input_boxes"] = self.input_size * box[None, None]
        return self._decode_masks(feature_maps, **prompts)


class Sam2ImageSegmenter:
    """The `ImageSegmenter` of the `sam2` mask predictor."""

    @torch.no_grad()
    def __init__(self, network: PromptableSam2, image: Image) -> None:
        self._network = network
        self._image = image
        self._feature_maps = network.embed_image(image)

    @torch.no_grad()
    def segment(
        self,
        *,
        box: Sequence[float] | None = None,
        points: Sequence[tuple[float, float]] = (),
        background_points: Sequence[tuple[float, float]] = (),
    ) -> Mask:
        """Return the one of SAM's three masks that best agrees with the prompts."""
        image_size = torch.tensor(self._image.shape[1::-1], dtype=torch.float32)
        coordinates = torch.tensor([*points, *background_points], dtype=torch.float32).reshape(-1, 2) / image_size
        is_object = torch.arange(len(coordinates)) < len(points)
        prompt_box = None if box is None else torch.tensor(list(box), dtype=torch.float32) / image_size.repeat(2)
        proposals = self._network.segment_object(self._feature_maps, prompt_box, coordinates, is_object)

        scores = _score_as_whole_objects(proposals) if prompt_box is None else _score_by_box(proposals, prompt_box)
        scores = scores - 10 * _count_violated_points(proposals, coordinates, is_object)
        return remove_small_regions(proposals.upsample_mask(int(scores.argmax()), self._image))


def _score_by_box(proposals: MaskProposals, box: Tensor) -> Tensor:
    """Return each mask's predicted IoU plus the IoU of its bounding box with `box`, which is in fractions."""
    prompt_box = (box * proposals.logits.shape[1]).numpy()[None]
    scores = proposals.predicted_iou.clone()
    for index, mask in enumerate((proposals.logits > 0).numpy()):
        if mask.any():
            scores[index] += float(box_iou(np.array([mask_box(mask)], np.float32), prompt_box)[0, 0])
    return scores


def _score_as_whole_objects(proposals: MaskProposals) -> Tensor:
    """Return scores that are highest for the largest confident mask that is not the background."""
    masks = (proposals.logits > 0).float()
    border_coverage = torch.cat([masks[:, 1], masks[:, -2], masks[:, :, 1], masks[:, :, -2]], dim=1).mean(dim=1)
    quality = proposals.predicted_iou - (border_coverage > MAX_BORDER_COVERAGE).float()
    is_confident = quality >= quality.max() - WHOLE_OBJECT_IOU_TOLERANCE
    return is_confident.float() + masks.mean(dim=(1, 2))


def _count_violated_points(proposals: MaskProposals, coordinates: Tensor, is_object: Tensor) -> Tensor:
    """Return how many points each mask has on the wrong side of its boundary."""
    size = proposals.logits.shape[1]
    columns, rows = (coordinates * size).long().clamp(0, size - 1).unbind(dim=1)
    return ((proposals.logits[:, rows, columns] > 0) != is_object).sum(dim=1)
