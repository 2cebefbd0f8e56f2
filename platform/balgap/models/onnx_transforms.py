"""Rewrites an exported ONNX graph: int8 weights, and a loop over a batch of images."""

import logging
import tempfile
from pathlib import Path

import onnx
from onnx import TensorProto, helper, numpy_helper

from balgap_registry.errors import BalgapError

BATCH_INPUT_NAME = "images"
IMAGE_INDICES_OUTPUT_NAME = "image_indices"


def quantize_linear_layers(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return `model` with dynamic int8 quantization of its transformers' linear layers. The heads stay float32."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    graph = model.graph
    _fold_weight_transposes(graph)
    weight_names = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 2}
    token_names = {value.name for value in graph.value_info if len(value.type.tensor_type.shape.dim) >= 3}
    node_names = [
        node.name
        for node in graph.node
        if node.op_type == "MatMul" and node.input[0] in token_names and node.input[1] in weight_names
    ]
    if not node_names:
        raise BalgapError("--int8 quantizes a transformer's linear layers, and this model has none. Leave it out.")

    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)  # The quantizer logs advice for its own callers to the root logger.
    try:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "int8.onnx")
            # `reduce_range` prevents saturation on CPUs without VNNI.
            quantize_dynamic(
                model,
                path,
                op_types_to_quantize=["MatMul"],
                nodes_to_quantize=node_names,
                per_channel=True,
                reduce_range=True,
                weight_type=QuantType.QInt8,
                extra_options={"DefaultTensorType": TensorProto.FLOAT},
            )
            return onnx.load(path)
    finally:
        logging.disable(previous_level)


def _fold_weight_transposes(graph: onnx.GraphProto) -> None:
    """Give each MatMul of a transposed weight matrix the transposed constant, which the quantizer requires.

    The exporter folds the Transpose of a large weight only if the weight is used once, so not at two image sizes.
    """
    weights = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    matmul_inputs = {node.input[1] for node in graph.node if node.op_type == "MatMul"}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if node.op_type == "Transpose" and node.input[0] in weights and node.output[0] in matmul_inputs:
            permutation = tuple(node.attribute[0].ints) if node.attribute else (1, 0)
            values = numpy_helper.to_array(weights[node.input[0]]).transpose(permutation)
            graph.initializer.append(numpy_helper.from_array(values, node.output[0]))
            del graph.node[index]
    # The quantizer removes the original weights, which no node uses any more.


def map_over_batch(model: onnx.ModelProto) -> None:
    """Make `model`, which takes one image, take `images` of batch x height x width x 3.

    Each output is concatenated over the images. The new output `image_indices` gives each row's image.
    """
    graph = model.graph
    output_types = [helper.make_value_info(output.name, output.type) for output in graph.output]
    output_types.append(helper.make_tensor_value_info(IMAGE_INDICES_OUTPUT_NAME, TensorProto.INT64, [None]))
    for output in output_types:
        output.type.tensor_type.shape.dim[0].dim_param = "detections"

    # A subgraph may not reuse the names of the enclosing graph's values.
    body = onnx.compose.add_prefix_graph(graph, "image.")
    image = body.input.pop()
    body.value_info.append(image)
    body.node.insert(0, helper.make_node("Gather", [BATCH_INPUT_NAME, "batch.index"], [image.name]))
    body.node.append(helper.make_node("Shape", [body.output[0].name], ["batch.row_count"], end=1))
    body.node.append(helper.make_node("Expand", ["batch.index", "batch.row_count"], ["batch.row_indices"]))
    body.node.append(helper.make_node("Identity", ["batch.condition"], ["batch.next_condition"]))
    row_names = [*(output.name for output in body.output), "batch.row_indices"]
    del body.output[:]
    body.input.append(helper.make_tensor_value_info("batch.index", TensorProto.INT64, []))
    body.input.append(helper.make_tensor_value_info("batch.condition", TensorProto.BOOL, []))
    body.output.append(helper.make_tensor_value_info("batch.next_condition", TensorProto.BOOL, []))

    # Each output accumulates in a sequence. onnxruntime cannot load a real detector inside ONNX's shorter SequenceMap.
    empty_nodes, concat_nodes = [], []
    for output, row_name in zip(output_types, row_names, strict=True):
        dtype = output.type.tensor_type.elem_type
        empty, previous, updated, final = (f"batch.{output.name}.{state}" for state in ("empty", "in", "out", "final"))
        body.input.append(helper.make_tensor_sequence_value_info(previous, dtype, None))
        body.node.append(helper.make_node("SequenceInsert", [previous, row_name], [updated]))
        body.output.append(helper.make_tensor_sequence_value_info(updated, dtype, None))
        empty_nodes.append(helper.make_node("SequenceEmpty", [], [empty], dtype=dtype))
        concat_nodes.append(helper.make_node("ConcatFromSequence", [final], [output.name], axis=0))
    loop_inputs = ["batch.size", "", *(node.output[0] for node in empty_nodes)]
    nodes = [
        helper.make_node("Shape", [BATCH_INPUT_NAME], ["batch.shape"], end=1),
        helper.make_node("Squeeze", ["batch.shape"], ["batch.size"]),
        *empty_nodes,
        helper.make_node("Loop", loop_inputs, [node.input[0] for node in concat_nodes], body=body),
        *concat_nodes,
    ]
    images = helper.make_tensor_value_info(BATCH_INPUT_NAME, TensorProto.UINT8, ["batch", "height", "width", 3])
    graph.CopyFrom(helper.make_graph(nodes, graph.name, [images], output_types))
