"""Domain-adaptive Faster R-CNN as an adapter."""

from pydantic import Field

from balgap import Options, PluginSpec, hookimpl


class DaFasterOptions(Options):
    weight: float = Field(0.1, gt=0)
    """Weight of the image-level, instance-level and consistency losses."""


@hookimpl
def balgap_adapters() -> list[PluginSpec]:
    return [
        PluginSpec(
            "da",
            "dafaster",
            "Aligns image and RoI features, with a consistency loss between the two domain classifiers",
            f"{__name__}.aligner:DaFaster",
            DaFasterOptions,
            needs=frozenset({"target", "trainable", "taps", "rois"}),
            provides=frozenset({"aligner"}),
        )
    ]
