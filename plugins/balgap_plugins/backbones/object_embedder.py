"""DINOv2 embeddings of masked objects, and heat maps that locate an object in an image."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from balgap import Image, Mask, mask_box, resize
from balgap_plugins.backbones import Dinov2Options
from balgap_plugins.backbones.dinov2 import EMBEDDING_DIM, PATCH_SIZE, Dinov2Encoder
from balgap_plugins.backbones.pyramid import build_image_pyramid

BATCH_SIZE = 32
HEAT_MAP_INPUT_SIZE = 518
ATTENTION_HEAD_COUNT = 6
SIMILARITY_SCALE = 15
"""The inverse temperature of the softmax over the patches' cosine similarities."""


class ObjectEmbedder(nn.Module):
    """Embeds objects from square crops of `crop_size` pixels, so that views of one object have a high cosine."""

    def __init__(self, crop_size: int) -> None:
        super().__init__()
        self.crop_size = crop_size
        self.encoder = Dinov2Encoder(Dinov2Options(sides=(crop_size,)))

    def initialise(self) -> None:
        """Load the pretrained weights."""
        self.encoder.initialise()

    def forward(self, objects: Sequence[tuple[Image, Mask]]) -> Tensor:
        """Return one unit vector per (image, mask): the mean of the last block's tokens over the mask's patches."""
        embeddings = [torch.zeros(0, EMBEDDING_DIM)]
        for start in range(0, len(objects), BATCH_SIZE):
            crops = np.stack([self._crop_object(image, mask) for image, mask in objects[start : start + BATCH_SIZE]])
            pixels = torch.from_numpy(crops).to(self.encoder.vit.cls_token.device).permute(0, 3, 1, 2)
            patch_weights = functional.avg_pool2d(pixels[:, 3].float(), PATCH_SIZE)[..., None]
            tokens = self.encoder.scenes(pixels[:, :3])[..., -EMBEDDING_DIM:]
            embeddings.append((tokens * patch_weights).sum(dim=(1, 2)).cpu())
        return functional.normalize(torch.cat(embeddings))

    def compute_attention_map(self, image: Image) -> Tensor:
        """Return the class token's attention in the last block, which peaks on the main object.

        It has one value per patch, as rows x columns, and sums to 1.
        """
        projections: list[Tensor] = []
        qkv_layer = self.encoder.vit.blocks[-1].attn.qkv
        with qkv_layer.register_forward_hook(lambda _module, _inputs, output: projections.append(output)):
            grid_shape = self._extract_patch_tokens(image).shape[:2]
        queries, keys, _ = projections[0][0].float().unflatten(1, (3, ATTENTION_HEAD_COUNT, -1)).permute(1, 2, 0, 3)
        logits = queries[:, :1] @ keys[:, 1:].mT / keys.shape[2] ** 0.5
        return logits.softmax(dim=2).mean(dim=0).view(grid_shape).cpu()

    def compute_similarity_map(self, image: Image, embedding: Tensor) -> Tensor:
        """Return a softmax over the patches' similarities to `embedding`, as rows x columns."""
        similarities = functional.normalize(self._extract_patch_tokens(image), dim=2) @ embedding
        return (SIMILARITY_SCALE * similarities).flatten().softmax(dim=0).view_as(similarities)

    def _extract_patch_tokens(self, image: Image) -> Tensor:
        """Return the last block's tokens for a whole image, as rows x columns x channels."""
        pixels = torch.tensor(image, device=self.encoder.vit.cls_token.device)
        (resized,) = build_image_pyramid(pixels, [HEAT_MAP_INPUT_SIZE], PATCH_SIZE)
        return self.encoder.scenes(resized)[0, ..., -EMBEDDING_DIM:].float().cpu()

    def _crop_object(self, image: Image, mask: Mask) -> Image:
        """Return the masked object as a centred, square RGBA crop that is black outside the mask."""
        left, top, right, bottom = mask_box(mask)
        cropped_mask = mask[top:bottom, left:right, None]
        crop = np.dstack([image[top:bottom, left:right] * cropped_mask, cropped_mask * np.uint8(255)])
        total_padding = max(crop.shape[:2]) - np.array(crop.shape[:2])
        padding = zip(total_padding // 2, total_padding - total_padding // 2, strict=True)
        return resize(np.pad(crop, [*padding, (0, 0)]), self.crop_size, self.crop_size)
