"""Options and plugin specs of the pasters."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from balgap import Capability, Options, PluginSpec, hookimpl

type BlendMode = Literal["none", "gaussian", "box", "motion", "poisson"]
type Fraction = Annotated[float, Field(ge=0, le=1)]


def _validate_range[T: (int, float)](bounds: tuple[T, T]) -> tuple[T, T]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"expected minimum <= maximum, received {list(bounds)}")
    return bounds


type Count = Annotated[int, Field(ge=0, le=100)]
type Size = Annotated[float, Field(gt=0, le=1.5)]


class CutPasteOptions(Options):
    objects: Annotated[tuple[Count, Count], AfterValidator(_validate_range)] = (3, 7)
    """Minimum and maximum number of labelled objects per scene."""
    distractors: Annotated[tuple[Count, Count], AfterValidator(_validate_range)] = (1, 3)
    """Minimum and maximum number of unlabelled objects per scene; [0, 0] disables them."""
    size: Annotated[tuple[Size, Size], AfterValidator(_validate_range)] = (0.1, 0.75)
    """Range of an object's long side, as a fraction of the scene's short side; sampled log-uniformly."""
    rotation: float = Field(30, ge=0, le=180)
    """Maximum rotation in either direction, in degrees."""
    any_rotation: Fraction = 0.4
    """Probability that an object is rotated by any angle, regardless of `rotation`."""
    perspective: float = Field(0.13, ge=0, le=0.25)
    """Maximum displacement of an object's corners, as a fraction of its size."""
    truncation: float = Field(0.25, ge=0, le=0.5)
    """Maximum fraction of an object's width or height that lies outside the scene."""
    overlap: Fraction = 0.75
    """Maximum fraction of an earlier object's box that a later one covers."""
    occv2: Fraction = 0.5
    """Probability that an object is placed so that its box touches or overlaps an earlier one."""
    copies: Fraction = 0.2
    """Probability that an object is an adjacent copy of the previous one."""
    stacks: Fraction = 0.33
    """Probability that a scene consists of stacks: grids of copies of one object."""
    lookalikes: Fraction = 0.33
    """Probability that a stack or a distractor is a hard negative: a hue-shifted, unlabelled cutout."""
    min_visible: Fraction = 0.25
    """Minimum visible fraction of an object that is labelled."""
    blends: tuple[BlendMode, ...] = Field(("none", "gaussian", "box", "motion", "poisson"), min_length=1)
    """Blend modes, of which each scene uses one at random."""
    every_blend: bool = False
    """Render each layout once with every mode in `blends`."""
    poisson_reach: float = Field(0.04, ge=0)
    """Distance inward over which Poisson blending changes colours, as a fraction of object size. 0 sets no limit."""


_PAPER_CUTPASTE = {
    "objects": (1, 4),
    "distractors": (0, 0),
    "overlap": 1,
    "size": (0.2, 0.6),
    "every_blend": True,
} | dict.fromkeys(("any_rotation", "perspective", "copies", "stacks", "lookalikes", "poisson_reach"), 0)


@hookimpl
def balgap_pasters() -> list[PluginSpec]:
    return [
        PluginSpec(
            "paste",
            "cutpaste",
            "Cut, Paste and Learn, with occV2, stacks and hard negatives",
            f"{__name__}.cutpaste:CutPaste",
            CutPasteOptions,
            {"paper": _PAPER_CUTPASTE, "smoke": {"size": (0.25, 0.75)}},
        ),
        PluginSpec(
            "paste",
            "none",
            "No pasting: the seed images themselves",
            f"{__name__}.seed_images:SeedImagePaster",
            provides=frozenset({Capability.PHOTOS}),
        ),
    ]
