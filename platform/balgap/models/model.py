"""A trained model inside the user's own program."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Literal, cast, overload

import numpy as np
from PIL import Image as Pillow

from balgap.contracts import Detector, Postprocessor
from balgap.engine.concurrency import get_module_worker_count, map_in_threads
from balgap.engine.devices import select_device
from balgap.imaging.io import convert_to_upright_srgb
from balgap.models.predictor import DetectorPredictor, predict_file
from balgap.models.serialization import SavedModel
from balgap.models.tiling.predictor import TiledPredictor
from balgap.structures import Detections, Image
from balgap_registry.errors import BalgapError
from balgap_registry.plugin_registry import PluginRegistry
from balgap_registry.plugin_spec import PluginSpec

type ImageInput = Image | Pillow.Image | PathLike[str] | str | bytes
type ChannelOrder = Literal["rgb", "bgr"]


@dataclass(frozen=True)
class Model:
    """A loaded model, as `balgap.load` returns it."""

    classes: tuple[str, ...]
    """Class names, by the indices in `Detections.classes`."""
    threshold: float
    """The default minimum score."""
    predictor: TiledPredictor = field(repr=False)
    post: str | None = None
    """The name of the postprocessor that `predictor` includes."""
    detector: Detector | None = field(default=None, repr=False)
    """The torch module. A model from an ONNX file has none of this and the following fields."""
    postprocessor: Postprocessor | None = field(default=None, repr=False)
    plugin_specs: tuple[PluginSpec, ...] = field(default=(), repr=False)

    @overload
    def predict(
        self, image: ImageInput, threshold: float | None = None, *, channel_order: ChannelOrder = "rgb"
    ) -> Detections: ...
    @overload
    def predict[Item: ImageInput](
        self,
        image: list[Item] | tuple[ImageInput, ...],
        threshold: float | None = None,
        *,
        channel_order: ChannelOrder = "rgb",
    ) -> list[Detections]: ...
    @overload
    def predict(
        self, image: Iterator[ImageInput], threshold: float | None = None, *, channel_order: ChannelOrder = "rgb"
    ) -> Iterator[Detections]: ...
    def predict(
        self,
        image: ImageInput | Iterable[ImageInput],
        threshold: float | None = None,
        *,
        channel_order: ChannelOrder = "rgb",
    ) -> Detections | list[Detections] | Iterator[Detections]:
        """Return the objects in an image, in the upright image's pixels, best first.

        An image is a path, the bytes of a file, a Pillow image or an array. A list, a tuple or a 4-dimensional array
        of images gives a list. An iterator gives an iterator, which takes one image for each result.

        `threshold` replaces the model's minimum score. `channel_order` describes an array: OpenCV's are "bgr".
        """
        if channel_order not in ("rgb", "bgr"):
            raise BalgapError(f"channel_order={channel_order!r}: expected 'rgb' or 'bgr'.")

        def predict_image(item: ImageInput) -> Detections:
            return self.apply_threshold(self._detect_objects(item, channel_order), threshold)

        if not _is_batch(image):
            return predict_image(cast("ImageInput", image))
        if isinstance(image, Iterator):
            return (predict_image(item) for item in cast("Iterator[ImageInput]", image))
        items = list(cast("Iterable[ImageInput]", image))
        return list(map_in_threads(predict_image, items, min(self.worker_count, len(items))))

    @property
    def worker_count(self) -> int:
        """The number of images of a list that are predicted at once."""
        return get_module_worker_count(self.detector, self.postprocessor)

    def apply_threshold(self, detections: Detections, threshold: float | None = None) -> Detections:
        """Return those of `predictor`'s detections that reach `threshold` or the model's, with the class names."""
        min_score = self.threshold if threshold is None else threshold
        return replace(detections[detections.scores >= min_score], class_names=self.classes)

    def override_limits(self, min_object_size: int | None, max_detections: int | None) -> Model:
        """Return a model with the same weights, in which each argument that is not None replaces the stored value."""
        predictor = self.predictor
        if min_object_size is not None:
            predictor = replace(predictor, min_object_size=min_object_size)
        if max_detections is not None:
            predictor = replace(predictor, max_detections=max_detections)
        return replace(self, predictor=predictor)

    def _detect_objects(self, image: ImageInput, channel_order: ChannelOrder) -> Detections:
        if isinstance(image, bytes):
            return self._detect_in_file_content(image)
        if isinstance(image, str | PathLike):
            return predict_file(self.predictor, Path(image))
        (detections,) = self.predictor.predict_batch([_convert_to_rgb_array(image, channel_order)])
        return detections

    def _detect_in_file_content(self, content: bytes) -> Detections:
        """Predict through a temporary file, so that `content` is decoded exactly as a file would be."""
        if not content:
            raise BalgapError("the data is empty: expected the bytes of an image file.")
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "image")
            path.write_bytes(content)
            try:
                return predict_file(self.predictor, path)
            except BalgapError as error:
                message = str(error).replace(f" {str(path)!r}", "").replace(str(path), "the data")
                raise BalgapError(message) from error


def load_model(
    directory: Path,
    *,
    device: str = "auto",
    trust: bool = False,
    plugin_files: Sequence[Path] | None = None,
    fast: bool = False,
    min_object_size: int | None = None,
) -> Model:
    """Load the saved model in `directory`.

    `trust` allows one whose config can execute code. `fast` leaves out its postprocessor, and applies its
    `fast_options` unless `min_object_size` is given: tiles rely on the detector's full range of object sizes.
    """
    saved_model = SavedModel.open(directory)
    metadata = saved_model.metadata
    plugin_registry = PluginRegistry.discover(plugin_files)
    device = select_device(device)
    model_spec = saved_model.create_model_spec(plugin_registry, trust=trust, fast=fast and min_object_size is None)
    detector = model_spec.load(directory, device)
    postprocessor_spec = None if fast else saved_model.create_postprocessor_spec(plugin_registry)
    postprocessor = postprocessor_spec.load(directory, device) if postprocessor_spec else None
    threshold = metadata.fast_threshold if fast and metadata.fast_threshold is not None else metadata.threshold
    predictor = TiledPredictor(
        DetectorPredictor(detector, postprocessor), threshold, metadata.min_object_size, metadata.max_detections
    )
    plugins = [model_spec.detector, postprocessor_spec.plugin] if postprocessor_spec else [model_spec.detector]
    model = Model(
        classes=tuple(metadata.classes),
        threshold=threshold,
        predictor=predictor,
        post=postprocessor_spec.plugin.name if postprocessor_spec else None,
        detector=detector,
        postprocessor=postprocessor,
        plugin_specs=tuple(configured_plugin.plugin.spec for configured_plugin in plugins),
    )
    return model.override_limits(min_object_size, None)


def check_threshold(threshold: float | None) -> None:
    """Raise a `BalgapError` unless `threshold` is None or a score."""
    if threshold is not None and not 0 <= threshold <= 1:
        raise BalgapError(f"threshold={threshold!r}: expected a score from 0 to 1.")


def _is_batch(value: object) -> bool:
    """Return whether `value` holds any number of images, rather than being one."""
    if hasattr(value, "ndim"):
        return bool(value.ndim == 4)
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _convert_to_rgb_array(image: Image | Pillow.Image, channel_order: ChannelOrder) -> Image:
    if isinstance(image, Pillow.Image):
        return convert_to_upright_srgb(image)
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise BalgapError(f"image: expected a height x width x 3 uint8 array, received {pixels.shape} {pixels.dtype}.")
    return np.ascontiguousarray(pixels[..., ::-1] if channel_order == "bgr" else pixels)
