"""Faster R-CNN (Ren et al.), with an optional cascade of RoI heads."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from balgap import BalgapError, Batch, Detections, Image, Losses, RegionScores, Taps
from balgap.nn import mixed_precision
from balgap_plugins.backbones import cnn, dinov2
from balgap_plugins.backbones.pyramid import build_image_pyramid
from balgap_plugins.detectors.checkpoints import load_matching_tensors, read_checkpoint
from balgap_plugins.detectors.optimizers import TRANSFORMER_LEARNING_RATE_FACTOR, build_optimizer
from balgap_plugins.detectors.rcnn import heads
from balgap_plugins.detectors.rcnn.assignment import GroundTruth
from balgap_plugins.detectors.rcnn.class_rows import remap_class_rows
from balgap_plugins.detectors.rcnn.inference import (
    PyramidLevel,
    classify_crop_boxes,
    detect_objects,
    generate_proposals,
)
from balgap_plugins.detectors.rcnn.losses import compute_detection_losses
from balgap_plugins.detectors.rcnn.neck import Neck
from balgap_plugins.detectors.rcnn.regions import score_regions, use_running_statistics
from balgap_plugins.detectors.rcnn.roi_align import roi_align

if TYPE_CHECKING:
    from balgap import Context, ContextAligner
    from balgap_plugins.detectors import FasterRcnnOptions

ALIGNED_ROI_COUNT = 32
"""Number of RoIs per image whose features are passed to an aligner."""


class FasterRcnn(nn.Module):
    """Has either DINOv2 as its `encoder`, whose features the platform caches if it is frozen, or a CNN `backbone`."""

    is_thread_safe = True

    def __init__(self, options: FasterRcnnOptions, class_count: int) -> None:
        super().__init__()
        self.options = options
        self.class_count = class_count
        self.roi_width = options.hidden
        self.encoder: dinov2.Dinov2Encoder | None = None
        self.backbone: cnn.CnnBackbone | None = None
        self.context: ContextAligner | None = None
        dinov2_options = options.get_dinov2_options()
        if dinov2_options is None:
            self.backbone = cnn.CnnBackbone(options.backbone)
            self.stride = cnn.OUTPUT_STRIDE
            self.tap_channels = self.backbone.channels
            backbone_channels = self.backbone.channels[1]
        elif options.width:
            self.encoder = dinov2.Dinov2Encoder(dinov2_options)
            self.stride = dinov2.PATCH_SIZE
            self.tap_channels = (options.width, options.width)
            backbone_channels = self.encoder.feature_channels
        else:
            raise BalgapError(
                f"detector.faster-rcnn.width=0: expected a value above 0, since the frozen {options.backbone} "
                "backbone needs a neck. Set a width, or choose a CNN backbone."
            )
        self.neck = Neck(backbone_channels, options.width) if options.width else None
        self.head_channels = options.width or backbone_channels
        self.rpn_head = heads.build_rpn_head(options, self.head_channels, self.stride)
        self.roi_head = heads.build_roi_head(options, self.head_channels, self.stride, class_count)

    def join_context(self, aligner: ContextAligner) -> None:
        """Keep `aligner` in the model, and rebuild the RoI head with input channels for its context vectors."""
        self.context = aligner
        roi_channels = self.head_channels + aligner.context_width
        self.roi_head = heads.build_roi_head(self.options, roi_channels, self.stride, self.class_count)

    def initialise(self, ctx: Context) -> None:
        """Initialize the heads, load the pretrained backbone, and then load `options.checkpoint` if there is one."""
        heads.initialise_output_layers(self.rpn_head, self.roi_head)
        if self.encoder is not None:
            self.encoder.initialise()
        if self.backbone is not None:
            self._load_classifier_layers(self.backbone.load_pretrained_weights())
        if self.options.checkpoint:
            self._load_checkpoint(self.options.checkpoint, ctx)
        elif self.options.optimizer == "sgd":
            ctx.note(
                "detector.faster-rcnn.checkpoint is not set, so only the backbone is pretrained. "
                "The paper's detector is pretrained on COCO."
            )

    def _load_checkpoint(self, path: Path, ctx: Context) -> None:
        """Load the matching tensors of another faster-rcnn model, and refuse a checkpoint in mmdet's layout."""
        state = read_checkpoint(path)
        backbone_names = [name for name in state if name.removeprefix("network.").startswith("backbone.")]
        foreign_names = [name for name in backbone_names if not name.startswith(("backbone.early.", "backbone.late."))]
        if foreign_names:
            raise BalgapError(
                f"detector.faster-rcnn.checkpoint={path}: expected the weights of a faster-rcnn model, but "
                f"{foreign_names[0]} belongs to another architecture. To fine-tune an mmdet checkpoint, use "
                "--detector mmdet and set detector.mmdet.config and detector.mmdet.checkpoint."
            )
        if self.options.checkpoint_classes is not None:
            state = remap_class_rows(state, self.state_dict(), self.options.checkpoint_classes)
        load_matching_tensors(self, state, path, ctx)

    @torch.no_grad()
    def _load_classifier_layers(self, imagenet_weights: Mapping[str, Tensor]) -> None:
        """Copy VGG-16's fc6 and fc7 into the RoI heads' fully connected layers, where the shapes match.

        Context vectors are extra inputs of fc6, whose weights keep their random initialization.
        """
        input_counts = {"pre_logits.fc1": self.head_channels * self.options.pool**2, "pre_logits.fc2": self.roi_width}
        for box_head in self.roi_head.bbox_head:
            for layer, (name, input_count) in zip(box_head.shared_fcs, input_counts.items(), strict=True):
                weight = imagenet_weights.get(f"{name}.weight")
                if weight is not None and weight.flatten(1).shape == (layer.out_features, input_count):
                    layer.weight[:, :input_count] = weight.flatten(1)
                    layer.bias.copy_(imagenet_weights[f"{name}.bias"])

    def optimizer(self, parameters: Iterable[nn.Parameter], steps: int) -> tuple[Optimizer, LRScheduler]:
        """Return the optimizer of `parameters`, and its learning rate schedule over `steps` steps."""
        if self.encoder is not None:
            encoder_parameters = self.encoder.parameters()
            return build_optimizer(
                self.options, parameters, steps, encoder_parameters, TRANSFORMER_LEARNING_RATE_FACTOR
            )
        assert self.backbone is not None
        return build_optimizer(self.options, parameters, steps, self.backbone.parameters())

    def taps(self, batch: Batch) -> Taps:
        """Return the feature maps of a batch for an aligner, without computing a loss."""
        inputs, _ = self._prepare_inputs(batch)
        return self._attach_roi_features(*self._extract_features(inputs))

    def losses(self, batch: Batch) -> tuple[Losses, Taps]:
        """Return the RPN and RoI losses of a batch, and its feature maps for an aligner."""
        inputs, scale_factor = self._prepare_inputs(batch)
        taps, head_features = self._extract_features(inputs)
        level = self._create_level(taps, head_features)
        ground_truth = GroundTruth.from_labels(batch.labels, scale_factor, head_features.device)
        proposal_count = 2 * self.options.proposals
        losses = compute_detection_losses(
            level, ground_truth, self.rpn_head, self.roi_head, self.stride, proposal_count
        )
        return losses, self._attach_roi_features(taps, head_features)

    def score_regions(self, batch: Batch, regions: Tensor | None = None) -> RegionScores:
        """Return the raw outputs on `regions`, or else on each image's `options.rois` best proposals."""
        with use_running_statistics(self):
            inputs, _ = self._prepare_inputs(batch)
            level = self._create_level(*self._extract_features(inputs))
        return score_regions(level, regions, self.rpn_head, self.roi_head, self.stride, self.options.rois)

    def forward(self, image: Tensor, features: list[Tensor] | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Return boxes, scores and class indices for one height x width x 3 RGB uint8 image.

        `features` is the encoder's cached output for the image, if there is one.
        """
        height, width = image.shape[:2]
        if self.encoder is not None:
            pyramid = features or self.encoder.photo(image)
        elif self.options.short_side:
            long_side = self.options.short_side * torch.sym_max(height, width) // torch.sym_min(height, width)
            pyramid = build_image_pyramid(image, [cast("int", long_side)], self.stride)
        else:
            pyramid = build_image_pyramid(image, self.options.sides, self.stride)
        levels = [self._create_level(*self._extract_features(inputs)) for inputs in pyramid]
        return detect_objects(levels, (width, height), self.rpn_head, self.roi_head, self.stride, self.options)

    def predict(self, image: Image) -> Detections:
        """Detect the objects in one image."""
        return self.predict_encoded(image, None)

    def predict_batch(self, images: Sequence[Image]) -> list[Detections]:
        """Detect the objects in each image. On a GPU, DINOv2 encodes the images together."""
        device = self.rpn_head.rpn_cls.weight.device
        if self.encoder is None or device.type == "cpu":
            return [self.predict(image) for image in images]
        pyramids = self.encoder.encode_batch([torch.tensor(image, device=device) for image in images])
        return [self.predict_encoded(image, features) for image, features in zip(images, pyramids, strict=True)]

    def predict_encoded(self, image: Image, features: list[Tensor] | None) -> Detections:
        """Detect the objects in one image, from the encoder's cached `features` if they are given."""
        pixels = torch.tensor(image, device=self.rpn_head.rpn_cls.weight.device)
        boxes, scores, classes = (output.cpu().numpy() for output in self(pixels, features))
        return Detections(boxes, classes, scores)

    def classify_crops(self, crops: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return N x classes scores and N refined boxes, for one box in each of N x 3 x S x S RGB crops."""
        inputs = crops if self.encoder is None else self.encoder.scenes(crops)
        roi_features = self._create_level(*self._extract_features(inputs)).roi_features
        return classify_crop_boxes(roi_features, boxes, self.roi_head, self.stride, self.options.pool)

    def _prepare_inputs(self, batch: Batch) -> tuple[Tensor, float]:
        """Return the input of `_extract_features`, and the factor by which the images were resized."""
        if batch.features is not None:
            return batch.features, 1
        if self.encoder is not None:
            return self.encoder.scenes(batch.images), 1
        if not self.options.short_side:
            return batch.images, 1
        scale_factor = self.options.short_side / min(batch.images.shape[2:])
        return functional.interpolate(batch.images.float(), scale_factor=scale_factor, mode="bilinear"), scale_factor

    def _extract_features(self, inputs: Tensor) -> tuple[Taps, Tensor]:
        """From images or encoder features, compute the feature maps for an aligner and the one for the heads."""
        with mixed_precision(inputs.device):
            if self.backbone is not None:
                low, high = self.backbone(inputs)
                head_features = self.neck(high)[1] if self.neck else high
                return Taps(low, high), head_features
            assert self.neck is not None
            features = inputs.permute(0, 3, 1, 2)
            if not torch.is_autocast_enabled(features.device.type):
                features = features.float()
            low, high = self.neck(features)
            return Taps(low, high), high

    def _attach_roi_features(self, taps: Taps, head_features: Tensor) -> Taps:
        """Return `taps` with a function that computes the hidden vectors of each image's best proposals."""

        def compute_roi_vectors() -> Tensor:
            pooled = []
            batch_roi_features = self._create_level(taps, head_features).roi_features
            for rpn_features, roi_features in zip(head_features.split(1), batch_roi_features, strict=True):
                with torch.no_grad():
                    level = PyramidLevel(rpn_features, rpn_features)
                    boxes, _ = generate_proposals(level, self.rpn_head, self.stride, ALIGNED_ROI_COUNT)
                pooled.append(roi_align(roi_features, boxes[:ALIGNED_ROI_COUNT], self.stride, self.options.pool))
            first_layer, second_layer = self.roi_head.bbox_head[0].shared_fcs
            hidden = first_layer(torch.cat(pooled).flatten(1).float()).relu()
            return second_layer(hidden).relu()

        return replace(taps, rois=compute_roi_vectors)

    def _create_level(self, taps: Taps, head_features: Tensor) -> PyramidLevel:
        """Return the heads' inputs. Context vectors become constant channels, and so reach every RoI."""
        if self.context is None:
            return PyramidLevel(head_features, head_features)
        context_vectors = self.context.context(taps).to(head_features.dtype)
        context_channels = context_vectors[..., None, None].expand(-1, -1, *head_features.shape[2:])
        return PyramidLevel(head_features, torch.cat([head_features, context_channels], dim=1))
