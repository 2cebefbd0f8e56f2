"""Checks each operator that a run dispatches on the CPU against the installed torch's table of MPS kernels.

This finds operators and dtypes that MPS lacks. It cannot find a kernel that exists and is wrong.
"""

import os
import traceback
from functools import cache
from importlib.resources import files

import pytest
import torch
import yaml
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from helpers import create_noise_image, create_stage_context, format_set_arguments

UNSUPPORTED_DTYPES = {torch.float64, torch.complex128}
DEVICE_SPECIFIC_OPERATORS = {
    # scaled_dot_product_attention selects this on a CPU, and a kernel of its own on MPS.
    "_scaled_dot_product_flash_attention_for_cpu",
}
TORCHVISION_MPS_OPERATORS = {"nms", "roi_align"}
"""From torchvision/csrc/ops/mps. Its wheels have no table of kernels."""


@cache
def load_native_functions():
    """Return the entries of torch's native_functions.yaml, by "name" or "name.overload"."""
    text = files("torchgen").joinpath("packaged/ATen/native/native_functions.yaml").read_text(encoding="utf-8")
    return {entry["func"].partition("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}


def has_mps_kernel(name):
    entry = load_native_functions()[name]
    dispatch_keys = {key.strip() for keys in entry.get("dispatch", {}) for key in keys.split(",")}
    if "MPS" in dispatch_keys or any(key.startswith("Composite") for key in dispatch_keys):
        return True
    if "structured_delegate" in entry:
        return has_mps_kernel(entry["structured_delegate"])
    return not dispatch_keys


def is_supported_on_mps(operator):
    namespace, _, name = operator.name().partition("::")
    if namespace == "torchvision":
        return name in TORCHVISION_MPS_OPERATORS
    return namespace != "aten" or name in DEVICE_SPECIFIC_OPERATORS or has_mps_kernel(name)


class OperatorRecorder(TorchDispatchMode):
    """Records the dispatched operators, and each violation with the line outside torch that caused it."""

    def __init__(self):
        super().__init__()
        self.operator_names = set()
        self.violations = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        output = operator(*args, **kwargs or {})
        self.operator_names.add(operator.name())
        if not is_supported_on_mps(operator):
            self.record_violation(f"{operator.name()}: no kernel")
        if operator is torch.ops.aten.lift_fresh.default:  # wraps a NumPy array, always on the CPU
            return output
        for tensor in tree_leaves(output):
            if isinstance(tensor, torch.Tensor) and tensor.dtype in UNSUPPORTED_DTYPES:
                self.record_violation(f"{operator.name()}: {tensor.dtype}")
        return output

    def record_violation(self, message):
        frames = traceback.extract_stack()[:-2]
        caller = next(frame for frame in reversed(frames) if not frame.filename.startswith(torch.__path__[0] + os.sep))
        self.violations.setdefault(message, set()).add(f"{caller.filename}:{caller.lineno}")


def test_recorder_reports_float64_and_missing_kernels():
    with OperatorRecorder() as recorder:
        torch.ones(2, dtype=torch.float64)
        torch.ones(2).to_mkldnn()
    assert list(recorder.violations) == ["aten::ones: torch.float64", "aten::to_mkldnn: no kernel"]


@pytest.mark.slow
def test_sam2_mask_predictor_uses_only_mps_operators(tmp_path):
    from balgap_plugins.masks import Sam2Options
    from balgap_plugins.masks.sam2 import Sam2

    image = create_noise_image() // 8
    image[20:60, 30:70] = (220, 30, 30)
    with OperatorRecorder() as recorder:
        Sam2(Sam2Options(sides=(256,), regions=1)).predict([image, image[::-1].copy()], create_stage_context(tmp_path))
    assert "aten::convolution" in recorder.operator_names
    assert recorder.violations == {}


@pytest.mark.slow
def test_training_scoring_and_gaps_use_only_mps_operators(balgap, isolated_home, tmp_path):
    """The main job. With SAM above it covers the default stack, whose `relight` does not use torch."""
    from balgap.datasets.synthetic.demo import write_demo

    write_demo(tmp_path / "task", {"backgrounds": 6, "style": 2, "target": 2, "test": 6}, 1)
    flags = ["--preset", "smoke", "--device", "cpu", "--fg", "munit", "--bg", "gray", "--da", "swda"]
    # A width of 64 is the least at which Muon updates a matrix.
    options = format_set_arguments(
        "train.steps=2", "fg.munit.steps=1", "scenes.count=10", "detector.faster-rcnn.width=64"
    )
    with OperatorRecorder() as recorder:
        balgap("run", "--task", tmp_path / "task", *flags, *options)
    assert {"aten::_fused_adamw_", "aten::reflection_pad2d_backward", "torchvision::nms"} <= recorder.operator_names
    assert "aten::max_pool2d_with_indices_backward" in recorder.operator_names  # the H-divergence classifier
    assert recorder.violations == {}
