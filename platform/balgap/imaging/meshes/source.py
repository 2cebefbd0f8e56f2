"""What the parsers of mesh formats return: geometry for trimesh to decode, and the materials that colour it.

trimesh drops a material or texture that it cannot resolve without an error, so balgap parses those itself.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from balgap.imaging.meshes.assets import Asset

type FloatArray = NDArray[np.float64]
type WrapMode = Literal["repeat", "clamp", "mirror"]


@dataclass(frozen=True)
class Material:
    """The base colour of a part of a mesh."""

    colour: FloatArray
    """sRGB from 0 to 255. It multiplies the texture."""
    texture: Asset | None = None
    uv_transform: FloatArray = field(default_factory=lambda: np.eye(3))
    """3x3 affine matrix on texture coordinates whose origin is the texture's bottom left corner."""
    wrap_modes: tuple[WrapMode, WrapMode] = ("repeat", "repeat")
    """For u and v."""


@dataclass(frozen=True)
class MeshSource:
    """A parsed mesh file."""

    path: Path
    file_type: str
    content: bytes
    """The geometry, in the format `file_type`."""
    buffers: dict[str, Asset] = field(default_factory=dict)
    """The files that `content` refers to, by name."""
    materials: dict[str, Material] = field(default_factory=dict)
    """By the name that `content` uses."""
    default_material: Material | None = None
    """For a format whose parts name no material."""
    libraries: list[Asset] = field(default_factory=list)
    """The files that define `materials`."""
    unused_textures: list[Asset] = field(default_factory=list)
    """Normal maps and other textures that do not affect a render."""
    material_error: str = ""
    """Why some parts could not be assigned a material, if so."""

    @property
    def rendered_assets(self) -> list[Asset]:
        """The assets that a render depends on."""
        materials = [*self.materials.values(), self.default_material]
        textures = [material.texture for material in materials if material and material.texture]
        return [*self.libraries, *self.buffers.values(), *textures]


def convert_linear_to_srgb(linear: FloatArray) -> FloatArray:
    """Convert linear RGB from 0 to 1 to sRGB from 0 to 255."""
    linear = linear.clip(0, 1)
    srgb = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return (255 * srgb).round(6)
