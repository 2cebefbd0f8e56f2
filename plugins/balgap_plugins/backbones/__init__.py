"""Pretrained networks that several plugins share. This package imports no other plugin package."""

from typing import Annotated, Literal

from pydantic import Field

from balgap import Options

type ImageSize = Annotated[int, Field(ge=56, le=2048)]
"""The long side of a network's input, in pixels."""


class Dinov2Options(Options):
    sides: tuple[ImageSize, ...]
    """The long side of each level of the image pyramid, in pixels."""
    variant: Literal["dinov2-s", "dinov2-b"] = "dinov2-s"
    """The name of the pretrained weights."""
    trainable_blocks: int = Field(0, ge=0, le=12)
    """Number of final transformer blocks that are fine-tuned."""
