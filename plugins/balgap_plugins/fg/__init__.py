"""Options and plugin specs of the foreground diversifiers."""

from typing import Literal, Self

from pydantic import Field, model_validator

from balgap import Capability, DiversifierOptions, FittedOptions, PluginSpec, hookimpl


class RelightOptions(DiversifierOptions):
    share: float = Field(0.8, gt=0, le=1)
    """Fraction of pasted objects to which this method is applied."""
    strength: float = Field(1, gt=0, le=3)
    """Scale factor of every effect."""
    scenes: float = Field(0.7, ge=0, le=1)
    """Probability that a whole scene's exposure, blur and noise are also varied."""


class GanOptions(FittedOptions):
    size: int = Field(48, ge=32, multiple_of=8)
    """Size of the GAN's square input, in pixels."""
    width: int = Field(16, ge=4)
    """Channels of the first convolution."""
    blocks: int = Field(2, ge=1)
    """Number of residual blocks."""
    steps: int = Field(600, ge=1)
    """Number of training steps."""
    batch: int = Field(2, ge=1)
    """Batch size, in images per domain."""
    rate: float = Field(5e-4, gt=0)
    """Adam's learning rate."""
    residual: bool = True
    """Predict a gain per pixel, initially near 1, which is upsampled and applied to the full-size cutout."""
    colours: float = Field(10, ge=0)
    """Weight of the loss that matches the two domains' colour statistics, which shortens training."""

    @model_validator(mode="after")
    def _validate_batch_size(self) -> Self:
        if self.colours and self.batch < 2:
            raise ValueError(
                f"batch={self.batch}: expected at least 2 with colours={self.colours}, whose loss compares the "
                "images of a batch. Raise `batch` or set `colours` to 0"
            )
        return self


class MunitOptions(GanOptions):
    laplacian: float = Field(10, ge=0)
    """Weight of the Laplacian loss, which preserves edges."""
    perceptual: float = Field(0, ge=0)
    """Weight of the VGG-16 perceptual loss."""
    reconstruction: float = Field(1, ge=0)
    """Weight of the image reconstruction and cycle consistency losses."""


class CycleGanOptions(GanOptions):
    cycle: float = Field(2, ge=0)
    """Weight of the cycle consistency loss. The identity loss has half of this weight."""
    upsampling: Literal["nearest", "transposed"] = "nearest"
    """The generator's upsampling: nearest-neighbour followed by a convolution, or a transposed convolution."""


_SMOKE_GAN = {"size": 32, "width": 4, "blocks": 1, "steps": 4}
_PAPER_GAN = {"size": 384, "width": 64, "steps": 300_000, "batch": 1, "residual": False, "colours": 0}


@hookimpl
def balgap_diversifiers() -> list[PluginSpec]:
    return [
        PluginSpec("fg", "none", "Unmodified cutouts", f"{__name__}.identity:Identity"),
        PluginSpec(
            "fg",
            "relight",
            "Random exposure, white balance, shading, highlights, blur and noise",
            f"{__name__}.relight:Relight",
            RelightOptions,
            provides=frozenset({Capability.SCENE}),
        ),
        PluginSpec(
            "fg",
            "munit",
            "MUNIT with a Laplacian loss: many variants, learned from the style images",
            f"{__name__}.munit:Munit",
            MunitOptions,
            {
                "smoke": _SMOKE_GAN,
                "quick": {"steps": 250},
                "paper": _PAPER_GAN
                | {"blocks": 4, "rate": 1e-4, "perceptual": 1, "reconstruction": 10, "laplacian": 1},
            },
            provides=frozenset({Capability.FIT}),
        ),
        PluginSpec(
            "fg",
            "cyclegan",
            "CycleGAN: one variant per seed image, learned from the style images",
            f"{__name__}.cyclegan:CycleGan",
            CycleGanOptions,
            {
                "smoke": _SMOKE_GAN,
                "quick": {"steps": 250},
                "paper": _PAPER_GAN | {"blocks": 9, "rate": 2e-4, "cycle": 10, "upsampling": "transposed"},
            },
            provides=frozenset({Capability.FIT}),
        ),
    ]
