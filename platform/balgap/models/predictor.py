"""Runs a detector on images and image files of any size. Every path that predicts goes through here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from balgap.contracts import Detector, EncoderDetector, Postprocessor, Predictor
from balgap.engine.concurrency import get_module_worker_count, map_in_threads
from balgap.imaging.io import image_size, read_image
from balgap.imaging.transforms import shrink
from balgap.models.tiling.predictor import TiledPredictor
from balgap.structures import Detections, Image, get_image_size

if TYPE_CHECKING:
    from torch import Tensor

MAX_INPUT_SIZE = 2048
"""The longest side, in pixels, of an image that a detector receives. Larger images are downscaled."""


@dataclass(frozen=True)
class DetectorPredictor:
    """The `Predictor` of a detector plugin, followed by its postprocessor if it has one."""

    detector: Detector
    postprocessor: Postprocessor | None = None

    @property
    def worker_count(self) -> int:
        """The number of threads that may predict at once."""
        return get_module_worker_count(self.detector, self.postprocessor)

    def predict_batch(self, images: Sequence[Image], /) -> list[Detections]:
        """Predict on `images` in several threads, or else in one call if the detector has a `predict_batch` method."""
        import torch

        worker_count = min(self.worker_count, len(images))
        if worker_count > 1 or not hasattr(self.detector, "predict_batch"):
            return list(map_in_threads(self.predict_image, images, worker_count))
        input_images = [shrink(image, MAX_INPUT_SIZE) for image in images]
        with torch.inference_mode():
            batch_detections = cast("Predictor", self.detector).predict_batch(input_images)
            return list(map(self._postprocess_detections, batch_detections, input_images, images, strict=True))

    def predict_image(self, image: Image, features: list[Tensor] | None = None) -> Detections:
        """Return the detections in the pixels of `image`. `features` is the encoder's cached output for it."""
        import torch

        input_image = shrink(image, MAX_INPUT_SIZE)
        with torch.inference_mode():
            if features is None:
                detections = self.detector.predict(input_image)
            else:
                detections = cast("EncoderDetector", self.detector).predict_encoded(input_image, features)
            return self._postprocess_detections(detections, input_image, image)

    def _postprocess_detections(self, detections: Detections, input_image: Image, image: Image) -> Detections:
        """Refine the detector's output for `input_image`, and map it to `image`, of which that is a reduced copy."""
        if self.postprocessor is not None:
            clipped = _map_detections(detections, input_image, input_image)
            detections = self.postprocessor.refine_detections(input_image, clipped, self.detector)
        return _map_detections(detections, input_image, image)


@dataclass(frozen=True)
class FunctionPredictor:
    """The `Predictor` of a function from an image of at most `MAX_INPUT_SIZE` pixels to its detections."""

    detect_objects: Callable[[Image], Detections]

    def predict_batch(self, images: Sequence[Image], /) -> list[Detections]:
        return [self._predict_image(image) for image in images]

    def _predict_image(self, image: Image) -> Detections:
        input_image = shrink(image, MAX_INPUT_SIZE)
        return _map_detections(self.detect_objects(input_image), input_image, image)


def _map_detections(detections: Detections, source_image: Image, target_image: Image) -> Detections:
    """Return the detections in `source_image` in the pixels of `target_image`, clipped and sorted by score."""
    return detections.rescale(get_image_size(source_image), get_image_size(target_image)).sort_by_score()


def predict_file(predictor: Predictor, path: Path, image: Image | None = None) -> Detections:
    """Return the detections in the upright image's full-size pixels. A large file is fully decoded only for tiles.

    `image` is the result of `read_image(path, MAX_INPUT_SIZE)`, if the caller already has it.
    """
    if isinstance(predictor, TiledPredictor):
        detections = predict_file(predictor.predictor, path, image)
        return predictor.add_tiles(detections, image_size(path), partial(read_image, path))
    if image is None:
        image = read_image(path, MAX_INPUT_SIZE)
    (detections,) = predictor.predict_batch([image])
    return detections.rescale(get_image_size(image), image_size(path))
