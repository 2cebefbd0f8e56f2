"""Loads an exported ONNX file as a `Model` that runs in onnxruntime, without torch.

Programs unpack a file's three outputs, so by default its masks are a value of the graph and not an output. This
loader declares that output in memory.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from pydantic import BaseModel, Json, ValidationError

from balgap.models.model import Model
from balgap.models.predictor import FunctionPredictor
from balgap.models.tiling.predictor import DEFAULT_MAX_DETECTIONS, TiledPredictor
from balgap.structures import Detections, Image, InstanceMasks, get_image_size
from balgap_registry.errors import BalgapError
from balgap_registry.extras import require_extra

ONNX_FORMAT = 2
"""Format 1 has only the metadata keys `classes`, `threshold`, `input` and `output`."""
INPUT_NAME = "image"
DETECTION_OUTPUT_NAMES = ("boxes", "scores", "labels")
MASKS_OUTPUT_NAME = "masks"
_PROVIDERS_BY_DEVICE = {"cuda": "CUDAExecutionProvider", "cpu": "CPUExecutionProvider"}
_ERROR_LOG_SEVERITY = 3


class OnnxMetadata(BaseModel):
    """The metadata of an exported file, which stores each value as text."""

    format: int = 1
    classes: Json[list[str]]
    threshold: float
    input: str
    """A description for people, like `output`."""
    output: str
    post: str | None = None
    """The name of the postprocessor in the graph, which then has the value `masks`."""
    min_object_size: int | None = None
    max_detections: int = DEFAULT_MAX_DETECTIONS


def read_onnx_file(path: Path) -> tuple[onnx.ModelProto, OnnxMetadata]:
    """Return the content and the metadata of a file that `balgap export` wrote. Any other file is refused."""
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
        return proto, OnnxMetadata.model_validate({entry.key: entry.value for entry in proto.metadata_props})
    except (DecodeError, ValidationError) as error:
        raise BalgapError(
            f"{path} is damaged, or is not an ONNX file from `balgap export`. Pass such a file, or a model's directory."
        ) from error


def load_onnx_model(path: Path, *, device: str = "auto") -> Model:
    """Load an exported file of any format up to `ONNX_FORMAT`."""
    require_extra("onnxruntime", extra="onnxruntime", feature=f"Running {path}")
    import onnxruntime

    providers = _select_providers(device, onnxruntime.get_available_providers())
    proto, metadata = read_onnx_file(path)
    if metadata.format > ONNX_FORMAT:
        raise BalgapError(f"{path} has format {metadata.format}: expected at most {ONNX_FORMAT}. Upgrade balgap.")
    has_masks = metadata.post is not None
    source: Path | bytes = path
    if has_masks and all(output.name != MASKS_OUTPUT_NAME for output in proto.graph.output):
        proto.graph.output.append(onnx.helper.make_tensor_value_info(MASKS_OUTPUT_NAME, onnx.TensorProto.UINT8, None))
        source = proto.SerializeToString()
    del proto  # frees one copy of the weights

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ERROR_LOG_SEVERITY
    try:
        session = onnxruntime.InferenceSession(source, options, providers)
    except Exception as error:  # onnxruntime's errors share no other type
        raise BalgapError(f"onnxruntime cannot load {path} ({error}). Export the model again.") from error
    session_predictor = FunctionPredictor(partial(_run_session, session, has_masks))
    predictor = TiledPredictor(session_predictor, metadata.threshold, metadata.min_object_size, metadata.max_detections)
    return Model(tuple(metadata.classes), metadata.threshold, predictor, metadata.post)


def _run_session(session: Any, has_masks: bool, image: Image) -> Detections:
    (graph_input,) = session.get_inputs()
    pixels = image if graph_input.name == INPUT_NAME else image[None]
    output_names = [*DETECTION_OUTPUT_NAMES, MASKS_OUTPUT_NAME] if has_masks else list(DETECTION_OUTPUT_NAMES)
    boxes, scores, classes, *grids = session.run(output_names, {graph_input.name: pixels})
    masks = InstanceMasks(tuple(grids[0]), boxes, get_image_size(image)) if has_masks else None
    return Detections(boxes, classes.astype(np.int64), scores, masks)


def _select_providers(device: str, available_providers: Sequence[str]) -> list[str]:
    """Return onnxruntime's execution providers for `device`, in order of preference."""
    providers = {name: provider for name, provider in _PROVIDERS_BY_DEVICE.items() if provider in available_providers}
    if device == "auto":
        return list(providers.values())
    if device not in providers:
        raise BalgapError(f"--device {device} is not available to onnxruntime here. Available: {', '.join(providers)}.")
    return [providers[device]]
