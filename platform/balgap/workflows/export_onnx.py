"""`balgap export`: writes a detector and its postprocessor to one ONNX file."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import onnx
import torch
from torch import Tensor, nn

from balgap.models.model import Model
from balgap.models.onnx_backend import (
    DETECTION_OUTPUT_NAMES,
    INPUT_NAME,
    MASKS_OUTPUT_NAME,
    ONNX_FORMAT,
    read_onnx_file,
)
from balgap.models.onnx_transforms import map_over_batch, quantize_linear_layers
from balgap.storage.outputs import open_output_file
from balgap_registry.capabilities import Capability
from balgap_registry.errors import BalgapError
from balgap_registry.extras import require_extra

OPSET_VERSION = 20
"""The first with a Gelu operator, which onnxruntime runs faster than its decomposition."""
EXAMPLE_INPUT_SHAPE = (300, 400, 3)
INPUT_DESCRIPTION = "image: one upright image of any size, as height x width x 3 RGB uint8"
BATCH_INPUT_DESCRIPTION = "images: upright images of one size, as batch x height x width x 3 RGB uint8"
OUTPUT_DESCRIPTIONS = {
    "boxes": "N x 4 (left, top, right, bottom) in the image's pixels",
    "scores": "N, in descending order for each image",
    "labels": "N indices into `classes`",
    "masks": "N x S x S uint8; resize each to its box, and keep the values over 127",
    "image_indices": "N indices into the batch",
}


class _PostprocessedDetector(nn.Module):
    """A detector followed by its postprocessor."""

    def __init__(self, detector: nn.Module, postprocessor: nn.Module) -> None:
        super().__init__()
        self.detector = detector
        self.postprocessor = postprocessor

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.postprocessor(image, *self.detector(image), self.detector)


def export_onnx(
    model: Model, output_path: Path, *, int8: bool = False, batch: bool = False, masks: bool = False
) -> None:
    """Write a model that is loaded on the CPU as ONNX, with its classes, threshold and limits as metadata.

    `int8` quantizes the transformers' linear layers, `batch` gives the input a batch dimension, and `masks` declares
    the postprocessor's masks as an output.
    """
    _check_exportable(model, int8=int8, masks=masks)
    with open_output_file(output_path, "export", _is_exported_model) as temporary_path:
        proto = _trace_model(model)
        if int8:
            proto = quantize_linear_layers(proto)
        if batch:
            map_over_batch(proto)
        if model.postprocessor is not None and not masks:
            del proto.graph.output[len(DETECTION_OUTPUT_NAMES)]
        onnx.helper.set_model_props(proto, _create_metadata(model, proto, batch=batch))
        onnx.save(proto, temporary_path, format="protobuf")


def _check_exportable(model: Model, *, int8: bool, masks: bool) -> None:
    if model.detector is None:
        raise BalgapError("The model is already an ONNX file. Export from its directory, run id or NAME@ALIAS.")
    for spec in model.plugin_specs:
        if Capability.ONNX in spec.provides:
            continue
        if spec.kind == "detector":
            raise BalgapError(f"The detector {spec.name} cannot be exported to ONNX. Use it through balgap.load.")
        raise BalgapError(f"The postprocessor {spec.name} cannot be exported to ONNX. Pass --fast to leave it out.")
    if masks and model.postprocessor is None:
        raise BalgapError("--masks needs a postprocessor. The model has none, or --fast leaves it out.")
    if int8:
        require_extra("onnxruntime", extra="onnxruntime", feature="--int8")


def _trace_model(model: Model) -> onnx.ModelProto:
    """Convert the model's `forward` methods to an ONNX graph with a variable image height and width."""
    module = cast("nn.Module", model.detector)
    output_names = list(DETECTION_OUTPUT_NAMES)
    if model.postprocessor is not None:
        module = _PostprocessedDetector(module, cast("nn.Module", model.postprocessor)).eval()
        output_names.append(MASKS_OUTPUT_NAME)

    generator = torch.Generator().manual_seed(0)
    example_image = torch.randint(256, EXAMPLE_INPUT_SHAPE, dtype=torch.uint8, generator=generator)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), _disable_slice_pairing():
        program = torch.onnx.export(
            module.float(),
            (example_image,),
            input_names=[INPUT_NAME],
            output_names=output_names,
            dynamic_shapes=({0: "height", 1: "width"},),
            opset_version=OPSET_VERSION,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # These are stack traces, with this machine's paths.
    return program.model_proto


@contextmanager
def _disable_slice_pairing() -> Iterator[None]:
    """Disable the optimizer rule that compares every pair of Slice nodes, which takes minutes on a graph with SAM."""
    from onnxscript import rewriter

    default_rules = rewriter._DEFAULT_REWRITE_RULES
    rewriter._DEFAULT_REWRITE_RULES = tuple(rule for rule in default_rules if rule.name != "SlicesSplit")
    try:
        yield
    finally:
        rewriter._DEFAULT_REWRITE_RULES = default_rules


def _create_metadata(model: Model, proto: onnx.ModelProto, *, batch: bool) -> dict[str, str]:
    """Return the values that `OnnxMetadata` reads."""
    outputs = "; ".join(f"{output.name}: {OUTPUT_DESCRIPTIONS[output.name]}" for output in proto.graph.output)
    values = {
        "format": ONNX_FORMAT,
        "classes": json.dumps(model.classes),
        "threshold": model.threshold,
        "input": BATCH_INPUT_DESCRIPTION if batch else INPUT_DESCRIPTION,
        "output": f"{outputs}. NMS is applied; keep the scores of `threshold` or more.",
        "post": model.post,
        "min_object_size": model.predictor.min_object_size,
        "max_detections": model.predictor.max_detections,
    }
    return {key: str(value) for key, value in values.items() if value is not None}


def _is_exported_model(path: Path) -> bool:
    """Return whether `path` is an ONNX file with the metadata that `export_onnx` writes."""
    try:
        read_onnx_file(path)
    except BalgapError:
        return False
    return True
