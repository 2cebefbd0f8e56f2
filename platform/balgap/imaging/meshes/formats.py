"""The supported mesh formats, and the parser of each."""

import re
import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np

from balgap.imaging.meshes.assets import find_asset
from balgap.imaging.meshes.gltf import parse_gltf
from balgap.imaging.meshes.obj import parse_obj
from balgap.imaging.meshes.source import Material, MeshSource
from balgap_registry.errors import BalgapError


def parse_ply(path: Path) -> MeshSource:
    """Parse a PLY file, whose header may name a texture in a `comment TextureFile` line."""
    content = path.read_bytes()
    header = content[: max(content.find(b"end_header"), 0)].decode(errors="surrogateescape")
    textures = [find_asset(reference.strip(), path) for reference in re.findall(r"(?i)TextureFile(.+)", header)]
    return MeshSource(
        path,
        "ply",
        content,
        default_material=Material(np.full(3, 255.0), textures[0]) if textures else None,
        unused_textures=textures[1:],
        material_error=f"it has {len(textures)} textures, expected at most 1 in a PLY" if len(textures) > 1 else "",
    )


def parse_stl(path: Path) -> MeshSource:
    """Read an STL file, which has no materials."""
    return MeshSource(path, "stl", path.read_bytes())


PARSERS: dict[str, Callable[[Path], MeshSource]] = {
    ".ply": parse_ply,
    ".obj": parse_obj,
    ".glb": parse_gltf,
    ".gltf": parse_gltf,
    ".stl": parse_stl,
}
Y_UP_SUFFIXES = frozenset({".glb", ".gltf", ".obj"})


def parse_mesh_file(path: Path) -> MeshSource:
    """Parse a mesh file's materials and resolve its assets, without decoding its geometry."""
    try:
        return PARSERS[path.suffix.lower()](path)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, struct.error) as error:
        raise BalgapError(f"Cannot read the mesh {path}: {error!r}. Export it again.") from error
