"""Options and plugin specs of the built-in detectors."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field, PositiveFloat, ValidationInfo, field_validator

from balgap import Capability, Options, Part, PluginSpec, hookimpl
from balgap_plugins.backbones import Dinov2Options, ImageSize

DEFAULT_SIDES = (308, 588)
SMALL_OBJECT_SIZE = 80
"""Objects under this many pixels on the finest pyramid level gain from a finer one."""
FAST_OBJECT_SIZE = 63
"""Four and a half of DINOv2's patches. On one pyramid level, smaller objects are often missed."""
FAST_SIDE_STEP = 28


class OptimizerOptions(Options):
    optimizer: Literal["muon", "adamw", "sgd"] = "muon"
    """Muon or AdamW with a one-cycle schedule, or SGD whose learning rate drops tenfold after half of the steps."""
    rate: float = Field(2e-3, gt=0)
    """Peak learning rate."""


class FasterRcnnOptions(OptimizerOptions):
    predicting: ClassVar[tuple[str, ...]] = ("sides", "small_object_side", "nms_iou", "box_voting", "score_decay")

    backbone: Literal["dinov2-s", "dinov2-b", "resnet18", "resnet50", "vgg16"] = "dinov2-s"
    """Feature extractor. DINOv2 is frozen but for `trainable_blocks`; the CNNs are fine-tuned."""
    trainable_blocks: int = Field(0, ge=0, le=12)
    """Number of DINOv2's final blocks that are fine-tuned. Above 0, no features are cached, so it needs a GPU."""
    checkpoint: Path | None = None
    """Initial weights: a faster-rcnn model's directory or `weights.safetensors`. For mmdet's, use `mmdet`."""
    checkpoint_classes: tuple[int, ...] | None = None
    """For each class, its index in `checkpoint`, or -1 if it is new. Default: matched by name with the model's."""
    width: int = Field(128, ge=0)
    """Channels of the neck. 0 omits the neck, which requires a CNN backbone."""
    hidden: int = Field(256, ge=8)
    """Width of the RoI head's two fully connected layers."""
    pool: int = Field(5, ge=1)
    """Output size of RoIAlign, in bins per side."""
    stages: int = Field(2, ge=1, le=3)
    """Number of RoI heads in the cascade."""
    rois: int = Field(64, ge=4)
    """Number of RoIs sampled per training image."""
    proposals: int = Field(100, ge=1)
    """Number of proposals per image at inference; training uses twice as many."""
    anchors: tuple[PositiveFloat, ...] = Field((2.5, 5, 9, 15), min_length=1)
    """Anchor sizes, in feature map cells."""
    anchor_ratios: tuple[PositiveFloat, ...] = Field((0.4, 1, 2.5), min_length=1)
    """Anchor aspect ratios, as height / width."""
    rpn_iou: float = Field(0.6, ge=0.3, le=1)
    """Minimum IoU with a ground-truth box at which an anchor is a positive."""
    foreground_fraction: float = Field(0.4, gt=0, le=1)
    """Maximum fraction of the sampled RoIs that are positives."""
    nms_iou: float = Field(0.5, gt=0, lt=1)
    """IoU threshold of the final, per-class NMS."""
    box_voting: bool = True
    """Replace each detection's box by the weighted mean of itself and the boxes that it suppresses."""
    score_decay: bool = True
    """Lower the score of a box nested with a higher-scoring box of its class."""
    sides: tuple[ImageSize, ...] = Field(DEFAULT_SIDES, min_length=1)
    """Long side of each image pyramid level at inference, in pixels. The levels' predictions are averaged."""
    small_object_side: ImageSize | Literal[0] = 812
    """Replaces the larger of the default `sides` if the objects in the target images are small. 0 keeps it."""
    short_side: int = Field(0, ge=0)
    """If not 0, a CNN backbone resizes every image to this short side, in training too, and ignores `sides`."""

    @field_validator("trainable_blocks")
    @classmethod
    def _validate_trainable_blocks(cls, block_count: int, info: ValidationInfo) -> int:
        backbone = info.data.get("backbone", "dinov2-s")
        if block_count and not backbone.startswith("dinov2"):
            raise ValueError(f"expected 0 with backbone={backbone}, because only DINOv2 has transformer blocks")
        return block_count

    def get_dinov2_options(self) -> Dinov2Options | None:
        """Return the options of the DINOv2 backbone, or None for a CNN."""
        if self.backbone not in ("dinov2-s", "dinov2-b"):
            return None
        return Dinov2Options(sides=self.sides, variant=self.backbone, trainable_blocks=self.trainable_blocks)

    def select_size_options(self, object_fraction: float, *, fast: bool) -> Mapping[str, object]:
        """With `fast`, choose one pyramid level. Otherwise, enlarge the default's finest level for small objects."""
        if len(self.sides) == 1 or self.short_side:
            return {}
        if fast:
            long_side = FAST_SIDE_STEP * round(FAST_OBJECT_SIZE / object_fraction / FAST_SIDE_STEP)
            return {"sides": [min(max(long_side, min(self.sides)), max(self.sides))]}
        has_small_objects = object_fraction * max(self.sides) < SMALL_OBJECT_SIZE
        if has_small_objects and self.small_object_side and self.sides == DEFAULT_SIDES:
            return {"sides": [min(self.sides), self.small_object_side]}
        return {}

    def encoder(self) -> Part | None:
        dinov2_options = self.get_dinov2_options()
        if dinov2_options is None or self.trainable_blocks:
            return None
        return Part("balgap_plugins.backbones.dinov2:Dinov2Encoder", dinov2_options)


class MmdetOptions(OptimizerOptions):
    config: Path = Field(Path("retinanet/retinanet_r18_fpn_1x_coco.py"), validate_default=True)
    """An mmdet config file: your own, or a path under mmdet's `configs/`."""
    checkpoint: Path | None = None
    """Initial weights for `config`. Layers of another shape, such as the classifier, are randomly initialized."""
    optimizer: Literal["muon", "adamw", "sgd"] = "adamw"
    """Muon or AdamW with a one-cycle schedule, or SGD whose learning rate drops tenfold after half of the steps."""
    rate: float = Field(1e-4, gt=0)
    """Peak learning rate."""
    side: ImageSize = 448
    """Long side of the image at inference, in pixels."""

    @field_validator("config")
    @classmethod
    def _resolve_config_path(cls, path: Path) -> Path:
        """Return mmdet's bundled config of that relative path, unless `path` itself exists."""
        mmdet = find_spec("mmdet")
        if path.exists() or mmdet is None or mmdet.origin is None:
            return path
        bundled_path = Path(mmdet.origin).parent / ".mim" / "configs" / path
        return bundled_path if bundled_path.is_file() else path

    def fingerprint(self) -> str:
        from balgap_plugins.detectors.mmdet_config import compute_config_fingerprint

        return compute_config_fingerprint(self.config)


class LdaOptions(Options):
    features: Literal["hog", "dinov2-s"] = "hog"
    """Felzenszwalb's HOG, or the first 48 principal components of frozen DINOv2-S features."""
    templates: int = Field(32, ge=1, le=64)
    """Maximum number of templates per class; the class's positives are clustered into this many views."""
    statistics: Path | None = None
    """Directory of images from which the background statistics are estimated. Default: the training images."""
    side: ImageSize = 640
    """Long side of the finest pyramid level, in pixels. A template spans about 48 of them."""
    octave: int = Field(8, ge=1, le=10)
    """Number of pyramid levels per octave."""
    images: int = Field(60, ge=1)
    """Maximum number of images from which background statistics are estimated."""


class MatchOptions(Options):
    grid: int = Field(16, ge=1, le=64)
    """Number of point prompts per side of SAM's grid."""
    side: int = Field(1024, ge=256, le=1024, multiple_of=128)
    """Input size of SAM, in pixels."""


_PAPER_OPTIMIZER = {"optimizer": "sgd", "rate": 1e-3}
_PAPER_FASTER_RCNN = {
    **_PAPER_OPTIMIZER,
    "backbone": "vgg16",
    "width": 0,
    "hidden": 4096,
    "pool": 7,
    "stages": 1,
    "rois": 128,
    "proposals": 300,
    "anchors": (4, 8, 16, 32),
    "anchor_ratios": (0.5, 1, 2),
    "rpn_iou": 0.7,
    "foreground_fraction": 0.25,
    "nms_iou": 0.3,
    "box_voting": False,
    "score_decay": False,
    "short_side": 800,
}
_GPU_FASTER_RCNN = {
    "backbone": "dinov2-b",
    "trainable_blocks": 4,
    "width": 256,
    "hidden": 512,
    "pool": 7,
    "rois": 128,
    "anchors": (2.5, 5, 9, 15, 22),
    "sides": (448, 784),
}


@hookimpl
def balgap_detectors() -> list[PluginSpec]:
    return [
        PluginSpec(
            "detector",
            "faster-rcnn",
            "mmdet's Faster R-CNN, on DINOv2 or a fine-tuned CNN",
            f"{__name__}.rcnn.detector:FasterRcnn",
            FasterRcnnOptions,
            {
                "smoke": {"width": 32, "hidden": 32, "sides": (140,), "proposals": 20, "rois": 16},
                "quick": {"sides": (224, 448)},
                "paper": _PAPER_FASTER_RCNN,
                "gpu": _GPU_FASTER_RCNN,
            },
            provides=frozenset(
                {
                    Capability.TRAINABLE,
                    Capability.TAPS,
                    Capability.ROIS,
                    Capability.CONTEXT,
                    Capability.ONNX,
                    Capability.CROPS,
                    Capability.REGIONS,
                }
            ),
        ),
        PluginSpec(
            "detector",
            "mmdet",
            "Any mmdet config file, with its checkpoint",
            f"{__name__}.mmdet_model:Mmdet",
            MmdetOptions,
            {"smoke": {"side": 140}, "paper": _PAPER_OPTIMIZER | {"side": 1066}},
            provides=frozenset({Capability.TRAINABLE, Capability.RUNS_CODE}),
        ),
        PluginSpec(
            "detector",
            "lda",
            "Closed-form templates on HOG over an image pyramid",
            f"{__name__}.lda.detector:Lda",
            LdaOptions,
            {"smoke": {"side": 200, "templates": 2, "octave": 2, "images": 8}},
            provides=frozenset({Capability.WHITENING}),
        ),
        PluginSpec(
            "detector",
            "match",
            "No training: SAM 2.1 masks, each classified by its nearest seed image in DINOv2 space",
            f"{__name__}.match:Match",
            MatchOptions,
            {"smoke": {"grid": 4, "side": 256}},
            needs=frozenset({"seeds"}),
            provides=frozenset({Capability.CUTOUTS}),
        ),
    ]
