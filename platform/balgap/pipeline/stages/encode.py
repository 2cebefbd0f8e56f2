"""Stages that run a detector's frozen encoder once, and store its features as far as the cache has space."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from balgap.contracts import Encoder, build_encoder
from balgap.engine.concurrency import get_module_worker_count, map_in_threads
from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.io import read_image
from balgap.models.predictor import MAX_INPUT_SIZE
from balgap.storage.artifacts import FeatureDirectory, SceneStore
from balgap_registry.plugin_spec import Part

if TYPE_CHECKING:
    from torch import Tensor

    from balgap.datasets.task import ImageFile
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext
    from balgap.models.data_loader import TrainingSource

GPU_BATCH_SIZE = 32
GPU_IMAGE_BATCH_SIZE = 8

type BatchEncoder = Callable[[int, int], list[list[Tensor]]]
"""Returns the feature maps of each image from a start index up to an end index."""


@runtime_checkable
class SupportsEncodeBatch(Protocol):
    """An encoder with the optional batched form of `Encoder.photo`."""

    def encode_batch(self, images: Sequence[Tensor], /) -> list[list[Tensor]]:
        """Return the result of `photo` for each image."""


@dataclass(frozen=True)
class EncodedScenes[Store: SceneStore = SceneStore]:
    """Training images, with their features if the detector has a frozen encoder."""

    scenes: Stage[Store]
    features: Stage[FeatureDirectory] | None

    def open_source(self, name: str, inputs: StageInputs, ctx: StageContext) -> TrainingSource:
        """Return both outputs as a source for the trainer. `name` labels the random generator that shuffles it."""
        from balgap.models.data_loader import TrainingSource
        from balgap.models.features import FeatureCache

        return TrainingSource(name, inputs.read(self.scenes), FeatureCache(inputs.read(self.features)))


@dataclass(frozen=True, kw_only=True)
class EncoderStage(Stage[FeatureDirectory]):
    """Base class of the stages that output features."""

    evict_first = True

    encoder: Part

    def read_output(self, directory: Path, record: StageRecord) -> FeatureDirectory:
        return FeatureDirectory(directory)

    def _load_encoder(self, device: str) -> Encoder:
        encoder = build_encoder(self.encoder)
        encoder.initialise()
        return encoder.to(device).eval()


@dataclass(frozen=True, kw_only=True)
class EncodeScenes(EncoderStage):
    """Computes the training features of scenes."""

    scenes: Stage[SceneStore]

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        from balgap.models.data_loader import stack_images

        scenes = inputs.read(self.scenes)
        encoder = self._load_encoder(ctx.device)

        def encode_batch(start: int, end: int) -> list[list[Tensor]]:
            features = encoder.scenes(stack_images(scenes[start:end], ctx.device)).split(1)
            return [[feature_map] for feature_map in features]

        batch_size = 1 if ctx.device == "cpu" else GPU_BATCH_SIZE
        _write_features(output_directory, ctx, encode_batch, len(scenes), batch_size, get_module_worker_count(encoder))


@dataclass(frozen=True, kw_only=True)
class EncodeImages(EncoderStage):
    """Computes the prediction features of image files."""

    files: Sequence[ImageFile]

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        import torch

        encoder = self._load_encoder(ctx.device)

        def encode_batch(start: int, end: int) -> list[list[Tensor]]:
            images = (read_image(file.path, MAX_INPUT_SIZE) for file in self.files[start:end])
            tensors = [torch.from_numpy(image).to(ctx.device) for image in images]
            if len(tensors) > 1 and isinstance(encoder, SupportsEncodeBatch):
                return encoder.encode_batch(tensors)
            return [encoder.photo(tensor) for tensor in tensors]

        batch_size = 1 if ctx.device == "cpu" else GPU_IMAGE_BATCH_SIZE
        _write_features(
            output_directory, ctx, encode_batch, len(self.files), batch_size, get_module_worker_count(encoder)
        )


def _write_features(
    directory: Path, ctx: StageContext, encode_batch: BatchEncoder, image_count: int, batch_size: int, worker_count: int
) -> None:
    """Write one file per image until the cache's byte budget is spent. Files of an interrupted attempt are reused."""
    import torch

    from balgap.models.features import get_features_path, write_features

    paths = [get_features_path(directory, index) for index in range(image_count)]

    @torch.inference_mode()
    def encode_missing_batch(step: int) -> list[tuple[int, list[Tensor]]]:
        start = step * batch_size
        end = min(start + batch_size, image_count)
        if all(map(_is_complete_file, paths[start:end])):
            return []
        return list(enumerate(encode_batch(start, end), start))

    byte_budget = None
    batches = map_in_threads(encode_missing_batch, ctx.steps(math.ceil(image_count / batch_size)), worker_count)
    for index, feature_maps in chain.from_iterable(batches):
        byte_count = sum(feature_map.nbytes for feature_map in feature_maps)
        if byte_budget is None:
            byte_budget = ctx.reserve_bytes(2 * byte_count * (image_count - index))
        byte_budget -= byte_count
        if byte_budget < 0:
            ctx.note("The cache is full, so some features are recomputed at each use. Raise BALGAP_CACHE_GB.")
            return
        write_features(directory, index, feature_maps)


def _is_complete_file(path: Path) -> bool:
    """Return whether `path` is a safetensors file of the length that its header declares."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt"):
            return True
    except OSError, SafetensorError:
        return False
