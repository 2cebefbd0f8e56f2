"""Fourier domain adaptation as a diversifier."""

from pydantic import Field

from balgap import FittedOptions, PluginSpec, hookimpl


class FdaOptions(FittedOptions):
    reach: int = Field(1, ge=0, le=8)
    """Highest frequency whose amplitude is transferred, in cycles per cutout."""
    strength: float = Field(0.5, gt=0, le=1)
    """Interpolation weight of the style amplitudes. 1 is the published method, which can change an object's colour."""
    photos: int = Field(200, ge=1)
    """Maximum number of style images whose amplitudes are stored."""


@hookimpl
def balgap_diversifiers() -> list[PluginSpec]:
    summary = "Transfers low-frequency amplitudes from a style image"
    return [PluginSpec("fg", "fda", summary, f"{__name__}.fda:Fda", FdaOptions, provides=frozenset({"fit"}))]
