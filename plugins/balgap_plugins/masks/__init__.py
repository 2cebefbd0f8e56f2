"""Mask predictors."""

from typing import Annotated

from pydantic import Field

from balgap import Capability, Options, PluginSpec, hookimpl


class GrabCutOptions(Options):
    margin: float = Field(0.04, gt=0, lt=0.5)
    """Width of the image border that is treated as background, as a fraction of the image size."""
    iterations: int = Field(4, ge=1)
    """Number of GrabCut iterations."""
    side: int = Field(384, ge=32)
    """Maximum image size in pixels at which GrabCut runs."""


class Sam2Options(Options):
    regions: int = Field(3, ge=1, le=16)
    """Number of attention regions per image that prompt SAM. Raise it for cluttered images."""
    sides: tuple[Annotated[int, Field(ge=256, le=1024, multiple_of=128)], ...] = Field((512, 1024), min_length=1)
    """SAM's input sizes, tried in order until an object is prominent or the image's resolution is reached."""


@hookimpl
def balgap_mask_predictors() -> list[PluginSpec]:
    return [
        PluginSpec(
            "mask",
            "grabcut",
            "GrabCut from the image border inwards; needs no weights",
            f"{__name__}.grabcut:GrabCut",
            GrabCutOptions,
            {"smoke": {"side": 96, "iterations": 1}, "paper": {"side": 640, "iterations": 5}},
        ),
        PluginSpec(
            "mask",
            "sam2",
            "SAM 2.1; selects the object that the images of a class share, or follows a box or clicks",
            f"{__name__}.sam2:Sam2",
            Sam2Options,
            {"smoke": {"regions": 1, "sides": (256,)}},
            provides=frozenset({Capability.PROMPTS}),
        ),
    ]
