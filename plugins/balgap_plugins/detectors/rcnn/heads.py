"""mmdet's RPN and RoI heads, built from `FasterRcnnOptions`, with their layers in mixed precision."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from balgap.nn import mixed_precision
from balgap_plugins.detectors.mmdet_compat import MODELS, ConfigDict, MmdetModule, build_module
from balgap_plugins.detectors.rcnn.assignment import IGNORE_COVERAGE
from balgap_plugins.detectors.rcnn.roi_align import roi_align

if TYPE_CHECKING:
    from balgap_plugins.detectors import FasterRcnnOptions

RPN_NMS_IOU_THRESHOLD = 0.7
RPN_NEGATIVE_IOU_THRESHOLD = 0.3
MIN_PRE_NMS_COUNT = 600
CASCADE_IOU_THRESHOLDS = (0.5, 0.65, 0.75)
"""For each RoI head, the minimum IoU of a positive RoI."""
BOX_DELTA_STDS = (0.1, 0.1, 0.2, 0.2)
"""The first RoI head's normalization of regression targets. The n-th head divides it by n."""


@MODELS.register_module(force=True)
class BalgapRoIExtractor(nn.Module):
    """mmdet's RoI extractor interface over `roi_align`, for a single feature level."""

    num_inputs = 1

    def __init__(self, stride: int, output_size: int) -> None:
        super().__init__()
        self.stride = stride
        self.output_size = output_size

    def forward(self, feature_levels: Sequence[Tensor], rois: Tensor) -> Tensor:
        """Pool N x 5 RoIs, each an image index and a box, which mmdet sorts by image."""
        pooled = [
            self.pool_boxes(features, rois[rois[:, 0] == index, 1:]) for index, features in enumerate(feature_levels[0])
        ]
        return torch.cat(pooled)

    def pool_boxes(self, features: Tensor, boxes: Tensor) -> Tensor:
        """Pool one image's channels x rows x columns feature map in N x 4 pixel boxes."""
        return roi_align(features, boxes, self.stride, self.output_size)


class _MixedPrecisionMixin:
    """Runs a head in mixed precision and returns float32, which box arithmetic needs."""

    def forward(self, inputs: Tensor | Sequence[Tensor]) -> tuple[Tensor | list[Tensor], ...]:
        device = inputs.device if isinstance(inputs, Tensor) else inputs[0].device
        with mixed_precision(device):
            outputs = super().forward(inputs)  # type: ignore[misc]
        return tuple(
            output.float() if isinstance(output, Tensor) else [level.float() for level in output] for output in outputs
        )


for _name in ("RPNHead", "Shared2FCBBoxHead"):
    _head_class = type(_name, (_MixedPrecisionMixin, MODELS.get(_name)), {})
    MODELS.register_module(f"Balgap{_name}", force=True, module=_head_class)


def build_rpn_head(options: FasterRcnnOptions, in_channels: int, stride: int) -> MmdetModule:
    """Build the region proposal network for one feature map of `in_channels` channels at `stride`."""
    train_config = _create_train_config(options.rpn_iou, RPN_NEGATIVE_IOU_THRESHOLD, 256, 0.5, is_roi_head=False)
    config = {
        "type": "BalgapRPNHead",
        "in_channels": in_channels,
        "feat_channels": min(in_channels, 512),
        "anchor_generator": {
            "type": "AnchorGenerator",
            "scales": list(options.anchors),
            "ratios": list(options.anchor_ratios),
            "strides": [stride],
            "center_offset": 0.5,
        },
        "bbox_coder": {"type": "DeltaXYWHBBoxCoder"},
        "loss_cls": {"type": "CrossEntropyLoss", "use_sigmoid": True},
        "loss_bbox": {"type": "L1Loss"},
        "train_cfg": train_config | {"allowed_border": -1},
        "test_cfg": _create_proposal_config(options.proposals),
    }
    return build_module(config)


def build_roi_head(options: FasterRcnnOptions, in_channels: int, stride: int, class_count: int) -> MmdetModule:
    """Build the cascade of `options.stages` box heads, each with class-agnostic regression."""
    box_heads = [
        {
            "type": "BalgapShared2FCBBoxHead",
            "in_channels": in_channels,
            "fc_out_channels": options.hidden,
            "roi_feat_size": options.pool,
            "num_classes": class_count,
            "reg_class_agnostic": True,
            "bbox_coder": {"type": "DeltaXYWHBBoxCoder", "target_stds": [std / (stage + 1) for std in BOX_DELTA_STDS]},
            "loss_bbox": {"type": "L1Loss"},
        }
        for stage in range(options.stages)
    ]
    config = {
        "type": "CascadeRoIHead",
        "num_stages": options.stages,
        "stage_loss_weights": [0.5**stage for stage in range(options.stages)],
        "bbox_roi_extractor": {"type": "BalgapRoIExtractor", "stride": stride, "output_size": options.pool},
        "bbox_head": box_heads,
        "train_cfg": [
            _create_train_config(iou, iou, options.rois, options.foreground_fraction, is_roi_head=True)
            for iou in CASCADE_IOU_THRESHOLDS[: options.stages]
        ],
    }
    return build_module(config)


def get_pre_nms_count(proposal_count: int) -> int:
    """Return the number of top-scoring anchors that enter NMS to yield `proposal_count` proposals."""
    return max(MIN_PRE_NMS_COUNT, 4 * proposal_count)


def _create_proposal_config(proposal_count: int) -> ConfigDict:
    """Return the RPN's settings for at most `proposal_count` proposals per image."""
    return ConfigDict(
        nms_pre=get_pre_nms_count(proposal_count),
        max_per_img=proposal_count,
        nms={"type": "nms", "iou_threshold": RPN_NMS_IOU_THRESHOLD},
        min_bbox_size=0,
    )


def _create_train_config(
    positive_iou: float, negative_iou: float, sample_count: int, positive_fraction: float, *, is_roi_head: bool
) -> dict[str, object]:
    """Return a head's assigner and sampler. Only the RPN matches each ground-truth box to its best anchor."""
    return {
        "assigner": {
            "type": "MaxIoUAssigner",
            "match_low_quality": not is_roi_head,
            "pos_iou_thr": positive_iou,
            "neg_iou_thr": negative_iou,
            "min_pos_iou": negative_iou,
            "ignore_iof_thr": IGNORE_COVERAGE,
        },
        "sampler": {
            "type": "RandomSampler",
            "num": sample_count,
            "pos_fraction": positive_fraction,
            "add_gt_as_proposals": is_roi_head,
        },
        "pos_weight": -1,
    }


def initialise_output_layers(rpn_head: MmdetModule, roi_head: MmdetModule) -> None:
    """Draw small weights for the classification and regression layers. mmdet's `init_weights` would log each one."""
    layer_pairs = [(rpn_head.rpn_cls, rpn_head.rpn_reg), *((head.fc_cls, head.fc_reg) for head in roi_head.bbox_head)]
    for classifier, regressor in layer_pairs:
        for layer, std in ((classifier, 0.01), (regressor, 0.001)):
            nn.init.normal_(layer.weight, std=std)
            nn.init.zeros_(layer.bias)
