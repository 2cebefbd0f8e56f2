"""Imports mmdet on mmcv-lite, which lacks the compiled operators, and converts to and from mmdet's structures.

Every use of mmdet imports it through this module.
"""

import importlib.util
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import torch
import torchvision
from torch import Tensor

from balgap import BalgapError, Labels, Losses

type MmdetModule = Any
"""A model, head or box coder from mmdet's registry. mmdet ships no type information."""


class _FallbackOperators(ModuleType):
    """Replaces `mmcv._ext`. NMS runs through torchvision, and every other operator raises when it is called."""

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        return torchvision.ops.nms(boxes.float(), scores.float(), iou_threshold)

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def raise_missing_operator(*args: object, **kwargs: object) -> NoReturn:
            raise BalgapError(
                f"This detector needs mmcv's compiled operator {name}, which mmcv-lite lacks. Replace mmcv-lite with "
                "the full package (pip uninstall mmcv-lite; pip install 'mmcv<2.2'), or choose a config without it."
            )

        return raise_missing_operator


IS_MMCV_LITE = importlib.util.find_spec("mmcv._ext") is None
if IS_MMCV_LITE:
    sys.modules["mmcv._ext"] = _FallbackOperators("mmcv._ext")
    sys.modules["mmcv._ext"].__spec__ = ModuleSpec("mmcv._ext", None)

with warnings.catch_warnings(action="ignore"):
    import mmdet.models.losses.focal_loss as focal_loss
    from mmdet.registry import MODELS
    from mmdet.structures import DetDataSample
    from mmengine import DefaultScope
    from mmengine.config import ConfigDict
    from mmengine.logging import MMLogger
    from mmengine.structures import InstanceData

DefaultScope.get_instance("balgap", scope_name="mmdet")


def _compute_focal_loss(logits: Tensor, classes: Tensor, gamma: float, alpha: float, *_: object) -> Tensor:
    """mmcv's element-wise sigmoid focal loss, through torchvision. The last class index is the background."""
    targets = torch.nn.functional.one_hot(classes, logits.shape[1] + 1)[:, :-1].to(logits.dtype)
    return torchvision.ops.sigmoid_focal_loss(logits, targets, alpha, gamma)


if IS_MMCV_LITE:
    focal_loss._sigmoid_focal_loss = _compute_focal_loss  # called only on CUDA

__all__ = ["MODELS", "ConfigDict", "MMLogger", "MmdetModule", "build_module", "create_data_samples", "reduce_losses"]


def build_module(config: object) -> MmdetModule:
    """Build the module that an mmdet config dictionary describes."""
    return MODELS.build(ConfigDict(config))


def create_data_samples(
    batch_labels: Sequence[Labels], image_size: Sequence[int], device: torch.device
) -> list[DetDataSample]:
    """Convert each image's labels to mmdet's format. `image_size` is the images' height and width."""
    shapes = dict.fromkeys(("img_shape", "ori_shape", "pad_shape", "batch_input_shape"), tuple(image_size))
    return [
        DetDataSample(
            metainfo=shapes | {"scale_factor": (1.0, 1.0)},
            gt_instances=InstanceData(
                bboxes=torch.tensor(labels.boxes, device=device),
                labels=torch.tensor(labels.classes, device=device),
            ),
            ignored_instances=InstanceData(bboxes=torch.tensor(labels.ignored, device=device)),
        )
        for labels in batch_labels
    ]


def reduce_losses(outputs: Mapping[str, Tensor | list[Tensor]]) -> Losses:
    """Reduce each of mmdet's losses to a scalar, summed over feature levels. Accuracy entries are dropped."""
    losses = {}
    for name, value in outputs.items():
        if "loss" in name:
            terms = value if isinstance(value, list) else [value]
            losses[name] = torch.stack([term.mean() for term in terms]).sum()
    return losses
