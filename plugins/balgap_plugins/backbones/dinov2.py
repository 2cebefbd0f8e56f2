"""DINOv2 (Oquab et al.) as an encoder: frozen, or with its final blocks trainable."""

import math
import threading
from collections.abc import Sequence
from itertools import batched
from typing import TYPE_CHECKING

import torch
from safetensors.torch import load_file
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from balgap import weights_file
from balgap.nn import fast_dtype, mixed_precision, normalise
from balgap_plugins.backbones.pyramid import build_image_pyramid

if TYPE_CHECKING:
    from balgap_plugins.backbones import Dinov2Options

PATCH_SIZE = 14
EMBEDDING_DIMS = {"dinov2-s": 384, "dinov2-b": 768}
EMBEDDING_DIM = EMBEDDING_DIMS["dinov2-s"]
HEAD_DIM = 64
PRETRAINED_GRID_SIZE = 37
"""Patches on each side of the pretrained position embedding."""
OUT_INDICES = (2, 5, 8, 11)
"""The transformer blocks whose outputs are concatenated."""
FEATURE_CHANNELS = EMBEDDING_DIM * len(OUT_INDICES)
"""Of DINOv2-S."""
QUERY_CHUNK_SIZE = 256
_CAST_LOCK = threading.Lock()
"""Keeps other threads out of an encoder whose weights are half converted to another dtype."""


class Dinov2Encoder(nn.Module):
    """Maps images to N x rows x columns x `feature_channels`: the layer-normalized outputs of OUT_INDICES."""

    is_thread_safe = True

    def __init__(self, options: Dinov2Options) -> None:
        super().__init__()
        self.long_sides = options.sides
        self.variant = options.variant
        self.is_frozen = options.trainable_blocks == 0
        embedding_dim = EMBEDDING_DIMS[options.variant]
        self.feature_channels = embedding_dim * len(OUT_INDICES)
        self.head_count = embedding_dim // HEAD_DIM
        with torch.device("meta"):
            vit = VisionTransformer(
                PRETRAINED_GRID_SIZE * PATCH_SIZE,
                PATCH_SIZE,
                embed_dim=embedding_dim,
                num_heads=self.head_count,
                init_values=1e-5,
                num_classes=0,
            )
        # Weights are always rounded to bfloat16, so that a model is the same on every device.
        self.vit = vit.to_empty(device="cpu").bfloat16().requires_grad_(False)
        if self.is_frozen:
            self.vit.register_state_dict_post_hook(_cast_state_to_bfloat16)
        else:
            self.vit.float()  # bfloat16 would round small updates away
            self.vit.blocks[-options.trainable_blocks :].requires_grad_(True)

    def initialise(self) -> None:
        """Load the pretrained weights."""
        weights = load_file(weights_file(self.variant))
        self.vit.load_state_dict({name: tensor.bfloat16() for name, tensor in weights.items()})

    def photo(self, image: Tensor) -> list[Tensor]:
        """Return the features of each pyramid level of one height x width x 3 RGB image."""
        return [self.scenes(level) for level in build_image_pyramid(image, self.long_sides, PATCH_SIZE)]

    def encode_batch(self, images: Sequence[Tensor]) -> list[list[Tensor]]:
        """Return the result of `photo` for each image. Pyramid levels of equal size share one forward pass."""
        levels = [level for image in images for level in build_image_pyramid(image, self.long_sides, PATCH_SIZE)]
        features_by_index: dict[int, Tensor] = {}
        for shape in dict.fromkeys(level.shape for level in levels):
            indices = [index for index, level in enumerate(levels) if level.shape == shape]
            features = self.scenes(torch.cat([levels[index] for index in indices]))
            features_by_index.update(zip(indices, features.split(1), strict=True))
        pyramids = batched(range(len(levels)), len(self.long_sides), strict=True)
        return [[features_by_index[index] for index in indices] for indices in pyramids]

    def scenes(self, images: Tensor) -> Tensor:
        """Return the bfloat16 features of N x 3 x height x width RGB images with values from 0 to 255."""
        grid_size = [(size + PATCH_SIZE - 1) // PATCH_SIZE for size in images.shape[2:]]
        features = torch.cat([tokens[:, 1:] for tokens in self.compute_tokens(images)], dim=2).unflatten(1, grid_size)
        return features if torch.compiler.is_exporting() else features.bfloat16()

    def compute_tokens(self, images: Tensor) -> list[Tensor]:
        """Return N x tokens x channels for each of OUT_INDICES: the class token, then the patches by row."""
        if not self.is_frozen:
            with mixed_precision(images.device):
                return self._run_transformer(images, torch.float32)
        dtype = torch.float32 if torch.compiler.is_exporting() else fast_dtype(images.device.type)
        with _CAST_LOCK:
            if self.vit.cls_token.dtype != dtype:
                # The weights keep their kind: inference tensors could not be updated by a later `load_state_dict`.
                with torch.inference_mode(self.vit.cls_token.is_inference()):
                    self.vit.to(dtype)
        return self._run_transformer(images, dtype)

    def _run_transformer(self, images: Tensor, dtype: torch.dtype) -> list[Tensor]:
        vit = self.vit
        pixels = normalise(images)
        if not torch.compiler.is_exporting():  # export sees only pyramid levels, which need no padding
            pixels = functional.pad(pixels, (0, -pixels.shape[3] % PATCH_SIZE, 0, -pixels.shape[2] % PATCH_SIZE))
        patches = vit.patch_embed.proj(pixels.to(dtype))
        tokens = self._build_tokens(patches)

        block_outputs = []
        for index, block in enumerate(vit.blocks):
            projections = block.attn.qkv(block.norm1(tokens)).unflatten(2, (3, self.head_count, -1))
            attention = _compute_attention(*projections.permute(2, 0, 3, 1, 4))
            tokens = torch.addcmul(tokens, block.attn.proj(attention.flatten(2)), block.ls1.gamma)
            tokens = torch.addcmul(tokens, block.mlp(block.norm2(tokens)), block.ls2.gamma)
            if index in OUT_INDICES:
                block_outputs.append(vit.norm(tokens))
        return block_outputs

    def _build_tokens(self, patches: Tensor) -> Tensor:
        """Add position embeddings to N x channels x rows x columns patches, and prepend the class token."""
        batch_size, _, rows, columns = patches.shape
        positions = self.vit.pos_embed[0, 1:].reshape(PRETRAINED_GRID_SIZE, -1).float()
        with torch.autocast(patches.device.type, enabled=False):
            positions = _compute_bicubic_weights(rows, patches.device) @ positions
            positions = positions.unflatten(1, (PRETRAINED_GRID_SIZE, -1))
            positions = _compute_bicubic_weights(columns, patches.device) @ positions
        patches = patches.flatten(2).mT + positions.flatten(0, 1).to(patches.dtype)
        class_token = (self.vit.cls_token + self.vit.pos_embed[:, :1]).expand(batch_size, -1, -1)
        return torch.cat([class_token, patches], dim=1)


def _compute_bicubic_weights(size: int, device: torch.device) -> Tensor:
    """Return the matrix that resizes one axis of the position embedding to `size`.

    Two products with such matrices equal bicubic interpolation, which onnxruntime runs many times slower.
    """
    identity = torch.eye(PRETRAINED_GRID_SIZE, device=device)[None, None]
    return functional.interpolate(identity, (size, PRETRAINED_GRID_SIZE), mode="bicubic")[0, 0]


def _cast_state_to_bfloat16(module: nn.Module, state_dict: dict[str, Tensor], prefix: str, metadata: object) -> None:
    """Undo a forward pass's cast to float32 in `state_dict`, so that the saved file does not depend on the cache.

    With `keep_vars=True`, the entries are the parameters themselves, and stay unchanged.
    """
    for name, tensor in state_dict.items():
        if name.startswith(prefix) and not isinstance(tensor, nn.Parameter):
            state_dict[name] = tensor.bfloat16()


def _compute_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Scaled dot-product attention, from N x heads x tokens x channels to N x tokens x heads x channels."""
    if queries.device.type != "cpu" or queries.dtype != torch.bfloat16:
        return functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2)
    # On a CPU in bfloat16, matrix products on chunks that fit the cache take half the time of torch's fused kernel.
    keys, values = keys.mT.contiguous(), values.contiguous()
    queries = queries * queries.shape[-1] ** -0.5
    chunks = queries.tensor_split(math.ceil(queries.shape[2] / QUERY_CHUNK_SIZE), dim=2)
    return torch.cat([((chunk @ keys).softmax(dim=-1) @ values).transpose(1, 2) for chunk in chunks], dim=1)
