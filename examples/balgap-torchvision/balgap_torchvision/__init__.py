"""torchvision's Faster R-CNN as a detector."""

from pydantic import Field

from balgap import Options, PluginSpec, hookimpl


class TorchvisionOptions(Options):
    side: int = Field(448, ge=64)
    """Long side, in pixels, to which an image is resized for prediction."""
    rate: float = Field(3e-4, gt=0)
    """AdamW's peak learning rate."""


@hookimpl
def balgap_detectors() -> list[PluginSpec]:
    return [
        PluginSpec(
            "detector",
            "torchvision",
            "torchvision's Faster R-CNN on ResNet-18",
            f"{__name__}.detector:Detector",
            TorchvisionOptions,
            presets={"smoke": {"side": 140}},
            provides=frozenset({"trainable", "taps"}),
        )
    ]
