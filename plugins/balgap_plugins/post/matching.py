"""Compares masked objects with the seed images, by the cosine similarity of their DINOv2 embeddings."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from balgap import Cutout, Image, resize, spread
from balgap_plugins.backbones import Dinov2Options
from balgap_plugins.backbones.dinov2 import EMBEDDING_DIM, Dinov2Encoder

if TYPE_CHECKING:
    from balgap import Context

BACKGROUND_VALUE = 128
NEAREST_NEIGHBOUR_COUNT = 3
ROTATION_COUNT = 4
EMBEDDING_BATCH_SIZE = 16


class ReferenceMatcher(nn.Module):
    """Holds embeddings of each class's cutouts, and of negatives that belong to no class."""

    references: Tensor
    """Classes x references x embedding. A class with fewer references repeats them."""
    negatives: Tensor
    """Negatives x embedding. The first row is zero, so that there always is one."""

    def __init__(self, class_count: int, reference_count: int, crop_size: int) -> None:
        super().__init__()
        self.crop_size = crop_size
        self.encoder = Dinov2Encoder(Dinov2Options(sides=(crop_size,)))
        self.references = nn.Buffer(torch.zeros(class_count, reference_count, EMBEDDING_DIM))
        self.negatives = nn.Buffer(torch.zeros(1, EMBEDDING_DIM))
        self.register_load_state_dict_pre_hook(_resize_negatives)

    @torch.no_grad()
    def fit(self, cutouts: Sequence[Cutout], negatives: Sequence[Cutout], ctx: Context) -> None:
        """Load the pretrained encoder, and embed the cutouts. A class with few of them gets rotated copies too."""
        self.encoder.initialise()
        class_count, reference_count = self.references.shape[:2]
        indices_by_class = defaultdict(list)
        for index, cutout in enumerate(cutouts):
            indices_by_class[cutout.label].append(index)
        for label in ctx.steps(class_count):
            class_cutouts = [cutouts[index] for index in spread(indices_by_class[label], reference_count)]
            views = [(cutout, turns) for turns in range(ROTATION_COUNT) for cutout in class_cutouts][:reference_count]
            if views:
                embeddings = self._embed_cutouts(views)
                self.references[label] = embeddings.repeat(math.ceil(reference_count / len(views)), 1)[:reference_count]
        if negatives:
            self.negatives = torch.cat([self.negatives[:1], self._embed_cutouts([(cutout, 0) for cutout in negatives])])

    def forward(self, crops: Tensor, masks: Tensor) -> Tensor:
        """Return the N x classes similarities of N x 3 x S x S `crops` with N x 1 x S x S `masks` from 0 to 1.

        A similarity is reduced by the amount by which the nearest negative exceeds it.
        """
        embeddings = self.embed_crops(crops, masks)
        cosines = (embeddings @ self.references.flatten(0, 1).mT).unflatten(1, self.references.shape[:2])
        similarities = cosines.topk(NEAREST_NEIGHBOUR_COUNT, dim=2).values.mean(dim=2)
        negative_similarities = (embeddings @ self.negatives.mT).amax(dim=1, keepdim=True)
        return similarities - (negative_similarities - similarities).clamp(min=0)

    def embed_crops(self, crops: Tensor, masks: Tensor) -> Tensor:
        """Return the normalized class token of each crop, with everything outside its mask turned gray."""
        masked_crops = torch.lerp(torch.full_like(crops, BACKGROUND_VALUE), crops, masks)
        return functional.normalize(self.encoder.compute_tokens(masked_crops)[-1][:, 0].float())

    def _embed_cutouts(self, views: Sequence[tuple[Cutout, int]]) -> Tensor:
        """Embed each cutout after its number of quarter turns."""
        squares = np.stack([np.rot90(_pad_to_square(cutout, self.crop_size), turns) for cutout, turns in views])
        pixels = torch.from_numpy(squares).to(self.references.device).permute(0, 3, 1, 2).float()
        return torch.cat(
            [self.embed_crops(batch[:, :3], batch[:, 3:] / 255) for batch in pixels.split(EMBEDDING_BATCH_SIZE)]
        )


def _pad_to_square(cutout: Cutout, size: int) -> Image:
    """Return the cutout centred in a `size` x `size` RGBA image, whose alpha is its mask."""
    pixels = np.dstack([cutout.image, cutout.mask * np.uint8(255)])
    padding = max(cutout.mask.shape) - np.array(cutout.mask.shape)
    return resize(np.pad(pixels, [*zip(padding // 2, padding - padding // 2, strict=True), (0, 0)]), size, size)


def _resize_negatives(matcher: ReferenceMatcher, state: Mapping[str, Tensor], prefix: str, *_: object) -> None:
    """Give the buffer the saved number of rows before it is loaded."""
    matcher.negatives = torch.empty_like(state.get(f"{prefix}negatives", matcher.negatives))
