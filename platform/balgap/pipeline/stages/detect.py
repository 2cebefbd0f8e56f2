"""The stage that runs a trained detector on image files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from balgap.engine.concurrency import map_in_threads
from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.io import read_image
from balgap.models.model_spec import ModelSpec
from balgap.models.predictor import MAX_INPUT_SIZE, DetectorPredictor
from balgap.models.tiling.predictor import TiledPredictor
from balgap.pipeline.stages.encode import EncodeImages
from balgap.pipeline.stages.postprocess import FitPostprocessor
from balgap.pipeline.stages.size_options import SizeOptions
from balgap.storage.artifacts import FeatureDirectory, WeightsDirectory, read_detections, write_detections
from balgap.structures import Detections, Image, get_image_size

if TYPE_CHECKING:
    from balgap.contracts import Context
    from balgap.datasets.task import ImageFile
    from balgap.engine.cache import StageRecord
    from balgap.engine.context import StageContext

GPU_BATCH_SIZE = 8


@dataclass(frozen=True, kw_only=True)
class TilingSpec:
    """The settings of a `TiledPredictor`. `min_object_size` may be the output of a stage."""

    threshold: float
    min_object_size: Stage[int | None] | int | None
    max_detections: int

    def build(self, predictor: DetectorPredictor, inputs: StageInputs) -> TiledPredictor:
        """Wrap `predictor`, for a running stage that has this spec as a field."""
        min_object_size = self.min_object_size
        if isinstance(min_object_size, Stage):
            min_object_size = inputs.read(min_object_size)
        return TiledPredictor(predictor, self.threshold, min_object_size, self.max_detections)


@dataclass(frozen=True, kw_only=True)
class DetectObjects(Stage[list[Detections]]):
    """Outputs the detections on each of `files`, in its full-size pixels and without a score threshold."""

    model_spec: ModelSpec
    weights: Stage[WeightsDirectory]
    files: Sequence[ImageFile]
    features: Sequence[EncodeImages] = ()
    """The features of `files` for each encoder that `size_options` may choose. Only the chosen one is computed."""
    postprocessor: FitPostprocessor | None = None
    tiling: TilingSpec | None = None
    size_options: Stage[SizeOptions] | None = None

    @property
    def optional_inputs(self) -> Sequence[Stage]:
        return self.features

    def select_optional_inputs(self, inputs: StageInputs) -> Sequence[EncodeImages]:
        encoder = self._resolve_model_spec(inputs).detector.options.encoder()
        return [stage for stage in self.features if stage.encoder == encoder]

    def run(self, output_directory: Path, inputs: StageInputs, ctx: StageContext) -> None:
        features = next(map(inputs.read, self.select_optional_inputs(inputs)), None)
        detector = self._resolve_model_spec(inputs).load(inputs.read(self.weights), ctx.device)
        postprocessor = self.postprocessor.load(inputs, ctx.device) if self.postprocessor else None
        predictor = DetectorPredictor(detector, postprocessor)
        tiled_predictor = self.tiling.build(predictor, inputs) if self.tiling else None
        detections = detect_files(predictor, self.files, features, ctx, tiled_predictor)
        write_detections(output_directory, detections)

    def read_output(self, directory: Path, record: StageRecord) -> list[Detections]:
        return read_detections(directory)

    def _resolve_model_spec(self, inputs: StageInputs) -> ModelSpec:
        options = inputs.read(self.size_options)["default"] if self.size_options else {}
        return self.model_spec.replace_options(options)


def detect_files(
    predictor: DetectorPredictor,
    files: Sequence[ImageFile],
    features: FeatureDirectory | None,
    ctx: Context,
    tiled_predictor: TiledPredictor | None = None,
) -> list[Detections]:
    """Return the detections on each file in its full-size pixels, using its cached features where there are any.

    `tiled_predictor` wraps `predictor`, and adds the tiles that each image needs.
    """
    from balgap.models.features import read_features

    batch_size = GPU_BATCH_SIZE if features is None and ctx.device != "cpu" else 1
    batch_count = math.ceil(len(files) / batch_size)

    def detect_batch(batch_index: int) -> list[Detections]:
        batch_files = files[batch_index * batch_size : (batch_index + 1) * batch_size]
        images = [read_image(file.path, MAX_INPUT_SIZE) for file in batch_files]
        if batch_size > 1:
            batch_detections = predictor.predict_batch(images)
        else:
            batch_detections = [predictor.predict_image(images[0], read_features(features, batch_index, ctx.device))]
        return list(map(complete_detections, batch_detections, images, batch_files, strict=True))

    def complete_detections(detections: Detections, image: Image, file: ImageFile) -> Detections:
        full_size = (file.width, file.height)
        detections = detections.rescale(get_image_size(image), full_size)
        if tiled_predictor is None:
            return detections
        return tiled_predictor.add_tiles(detections, full_size, partial(read_image, file.path))

    batches = map_in_threads(detect_batch, ctx.steps(batch_count), min(predictor.worker_count, batch_count))
    return list(chain.from_iterable(batches))
