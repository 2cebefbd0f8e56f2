"""Options and plugin specs of the background simplifiers."""

from typing import Annotated

from pydantic import Field

from balgap import Options, PluginSpec, hookimpl

type BitDepth = Annotated[int, Field(ge=1, le=8)]


class BlurOptions(Options):
    sigma: float = Field(0.008, gt=0, le=0.2)
    """Standard deviation of the Gaussian, as a fraction of the scene's long side: 5 pixels at 640."""


class GrayOptions(Options):
    strength: float = Field(1, gt=0, le=1)
    """Fraction of the saturation that is removed."""


class QuantizeOptions(Options):
    bits: tuple[BitDepth, BitDepth, BitDepth] = (3, 3, 2)
    """Bit depths of the red, green and blue channels."""


class VaryOptions(Options):
    strength: float = Field(1, gt=0, le=3)
    """Scale factor of the random exposure, white balance and saturation changes."""


@hookimpl
def balgap_simplifiers() -> list[PluginSpec]:
    module = f"{__name__}.simplifiers"
    return [
        PluginSpec("bg", "none", "Unmodified backgrounds", f"{module}:Identity"),
        PluginSpec("bg", "blur", "Gaussian blur", f"{module}:Blur", BlurOptions),
        PluginSpec("bg", "gray", "Grayscale", f"{module}:Gray", GrayOptions),
        PluginSpec("bg", "quantize", "An 8-bit palette", f"{module}:Quantize", QuantizeOptions),
        PluginSpec("bg", "vary", "Random lighting, to narrow a large background gap", f"{module}:Vary", VaryOptions),
        PluginSpec("bg", "white", "Plain white, for Sun and Saenko's Virtual-Gray", f"{module}:White"),
    ]
