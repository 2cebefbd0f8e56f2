"""The cached output of a frozen encoder: one safetensors file for each image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from balgap.engine.concurrency import get_module_worker_count, map_in_threads

if TYPE_CHECKING:
    from balgap.contracts import Encoder


@dataclass
class FeatureCache:
    """The training features of one sample source. Without a `directory`, nothing is cached."""

    directory: Path | None = None
    reserve_bytes: Callable[[int], int] | None = None
    """Requests disk space, and returns how much is granted. Without it, the cache is read-only."""
    _byte_budget: int | None = None

    def read(self, index: int, device: str) -> Tensor | None:
        """Return the features of scene `index` with a batch dimension of 1, or None if they are not cached."""
        feature_maps = read_features(self.directory, index, device)
        return feature_maps[0] if feature_maps else None

    def write(self, index: int, features: Tensor, scene_count: int) -> None:
        """Store the features of scene `index` of `scene_count`, if the cache is writable and has space."""
        if self.directory is None or self.reserve_bytes is None:
            return
        if self._byte_budget is None:
            self._byte_budget = self.reserve_bytes(features.nbytes * scene_count)
            self.directory.mkdir(parents=True, exist_ok=True)
        if self._byte_budget >= features.nbytes:
            self._byte_budget -= features.nbytes
            write_features(self.directory, index, [features])


def encode_scenes(encoder: Encoder, images: Tensor) -> Sequence[Tensor]:
    """Return the features of each of N x 3 x height x width images, with a batch dimension of 1.

    A CPU encodes each image separately, with a fixed number of threads, so the result is independent of the batch.
    """
    encode_images = torch.no_grad()(encoder.scenes)
    if images.device.type == "cpu":
        return list(map_in_threads(encode_images, images.split(1), get_module_worker_count(encoder)))
    return encode_images(images).split(1)


def get_features_path(directory: Path, index: int) -> Path:
    """Return the file that holds the feature maps of the image at `index`."""
    return directory / f"{index}.safetensors"


def write_features(directory: Path, index: int, feature_maps: Sequence[Tensor]) -> None:
    """Write the feature maps of the image at `index` atomically."""
    temporary_path = directory / "temporary"
    tensors = {str(level): feature_map.contiguous().cpu() for level, feature_map in enumerate(feature_maps)}
    save_file(tensors, temporary_path)
    temporary_path.replace(get_features_path(directory, index))


def read_features(directory: Path | None, index: int, device: str) -> list[Tensor] | None:
    """Return the cached feature maps of the image at `index`, or None if the cache had no space for them."""
    if directory is None or not get_features_path(directory, index).exists():
        return None
    feature_maps = load_file(get_features_path(directory, index), device)
    return [feature_maps[str(level)] for level in range(len(feature_maps))]
