"""torchvision's RPN and RoI heads on ResNet-18, up to its third stage."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models import resnet18
from torchvision.models.detection.faster_rcnn import AnchorGenerator, FasterRCNN, FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign

from balgap import Batch, Context, Detections, Image, Losses, Taps, scale, weights_file
from balgap.nn import mixed_precision, normalise
from balgap_torchvision import TorchvisionOptions

NECK_CHANNELS = 96


class Detector(nn.Module):
    """A trainable single-scale Faster R-CNN whose feature maps are available to aligners."""

    tap_channels = (64, 256)

    def __init__(self, options: TorchvisionOptions, class_count: int) -> None:
        super().__init__()
        self.options = options
        self.resnet = resnet18(norm_layer=FrozenBatchNorm2d)
        del self.resnet.layer4, self.resnet.fc
        self.neck = nn.Conv2d(256, NECK_CHANNELS, 1)
        faster_rcnn = FasterRCNN(
            self.neck,
            rpn_anchor_generator=AnchorGenerator(((36, 72, 128, 220),), ((0.5, 1, 2),)),
            rpn_pre_nms_top_n_train=600,
            rpn_post_nms_top_n_train=200,
            rpn_post_nms_top_n_test=100,
            box_roi_pool=MultiScaleRoIAlign(["0"], 5, 1),
            box_head=TwoMLPHead(NECK_CHANNELS * 25, 256),
            box_predictor=FastRCNNPredictor(256, class_count + 1),  # torchvision's class 0 is the background
            box_batch_size_per_image=64,
        )
        self.rpn, self.roi_heads = faster_rcnn.rpn, faster_rcnn.roi_heads

    def initialise(self, ctx: Context) -> None:
        """Load the backbone's ImageNet weights."""
        self.resnet.load_state_dict(load_file(weights_file("resnet18")), strict=False)

    def optimizer(self, parameters: Iterable[nn.Parameter], steps: int) -> Any:
        """Return AdamW and its one-cycle learning-rate schedule."""
        adamw = torch.optim.AdamW(parameters, self.options.rate, fused=True)
        return adamw, torch.optim.lr_scheduler.OneCycleLR(adamw, self.options.rate, max(steps, 20), pct_start=0.1)

    def taps(self, batch: Batch) -> Taps:
        """Return the feature maps of the backbone's first and third stage."""
        return self._extract_features(batch.images)

    def losses(self, batch: Batch) -> tuple[Losses, Taps]:
        """Return the RPN and RoI losses of a batch, and its feature maps."""
        to_tensor = partial(torch.tensor, device=batch.images.device)
        targets = [
            {"boxes": to_tensor(labels.boxes), "labels": to_tensor(labels.classes + 1)} for labels in batch.labels
        ]
        feature_maps = self.taps(batch)
        _, losses = self._run_heads(batch.images, feature_maps, targets)
        return losses, feature_maps

    def predict(self, image: Image) -> Detections:
        """Return the detections in an RGB image, in its own pixel coordinates."""
        scale_factor = self.options.side / max(image.shape[:2])
        images = torch.tensor(scale(image, scale_factor), device=self.neck.weight.device).permute(2, 0, 1)[None]
        (prediction,), _ = self._run_heads(images, self._extract_features(images), None)
        boxes, labels, scores = (prediction[key].cpu().numpy() for key in ("boxes", "labels", "scores"))
        return Detections(boxes / np.float32(scale_factor), labels - 1, scores)

    def _extract_features(self, images: Tensor) -> Taps:
        resnet = self.resnet
        with mixed_precision(images.device):
            stem_output = resnet.maxpool(resnet.relu(resnet.bn1(resnet.conv1(normalise(images)))))
            low_level_features = resnet.layer1(stem_output)
            return Taps(low_level_features, resnet.layer3(resnet.layer2(low_level_features)))

    def _run_heads(self, images: Tensor, feature_maps: Taps, targets: Any) -> tuple[Any, Losses]:
        """Return per-image predictions in evaluation mode, and losses against `targets` in training mode."""
        image_sizes = [(images.shape[2], images.shape[3])] * len(images)
        features = {"0": self.neck(feature_maps.high.float())}
        proposals, rpn_losses = self.rpn(ImageList(images, image_sizes), features, targets)
        predictions, roi_losses = self.roi_heads(features, proposals, image_sizes, targets)
        return predictions, rpn_losses | roi_losses
