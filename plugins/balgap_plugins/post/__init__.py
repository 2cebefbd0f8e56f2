"""Postprocessors."""

from pydantic import Field

from balgap import Capability, Options, PluginSpec, hookimpl


class Sam2Options(Options):
    candidates: int = Field(16, ge=1)
    """The number of highest-scoring objects that are refined. Confident ones beyond it are refined too."""
    min_score: float = Field(0.04, gt=0, lt=1)
    """The minimum detector score of a candidate. A weaker detection keeps its box and score."""
    side: int = Field(512, ge=256, le=1024, multiple_of=128)
    """SAM's input size in pixels."""
    small_size: float = Field(0.167, ge=0, le=1)
    """A candidate is magnified if its long side is under this fraction of the image's."""
    references: int = Field(32, ge=3, le=256)
    """The number of embeddings kept of each class's cutouts, with rotated copies where there are fewer."""
    crop_size: int = Field(140, ge=56, le=518, multiple_of=14)
    """The size in pixels at which a masked object is embedded."""


@hookimpl
def balgap_postprocessors() -> list[PluginSpec]:
    return [
        PluginSpec("post", "none", "The detector's own boxes and scores", f"{__name__}.identity:Identity"),
        PluginSpec(
            "post",
            "sam2",
            "Masks and tight boxes from SAM 2.1, and scores corrected by similarity to the seed images",
            f"{__name__}.sam2:Sam2Postprocessor",
            Sam2Options,
            {"smoke": {"candidates": 3, "side": 256, "references": 3, "crop_size": 56}},
            needs=frozenset({"seeds"}),
            provides=frozenset({Capability.ONNX}),
            api=2,
            threshold=0.4,
        ),
    ]
