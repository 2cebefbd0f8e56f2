"""Loads a mesh file as one coloured triangle surface: centred, within the unit sphere and with z up."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import trimesh
from numpy.typing import NDArray

from balgap.imaging.meshes.assets import Asset
from balgap.imaging.meshes.formats import Y_UP_SUFFIXES, parse_mesh_file
from balgap.imaging.meshes.source import FloatArray, Material, MeshSource, WrapMode, convert_linear_to_srgb
from balgap.structures import Image
from balgap_registry.errors import BalgapError

GRAY_LEVEL = 160.0


@dataclass(frozen=True)
class Texture:
    """An RGB image, and how it continues beyond the texture coordinates 0 and 1."""

    image: Image
    wrap_modes: tuple[WrapMode, WrapMode]

    def sample_texels(self, u: FloatArray, v: FloatArray) -> NDArray[np.uint8]:
        """Return the N x 3 nearest texels. The origin of (u, v) is the bottom left corner."""
        height, width = self.image.shape[:2]
        columns = _wrap_indices((u * width).astype(np.int64), width, self.wrap_modes[0])
        rows = _wrap_indices(((1 - v) * height).astype(np.int64), height, self.wrap_modes[1])
        return self.image[rows, columns]


@dataclass(frozen=True)
class Surface:
    """Triangles with their colours and textures."""

    triangles: FloatArray
    """Faces x 3 vertices x 3 coordinates."""
    colours: FloatArray
    """Faces x 3 vertices x RGB, from 0 to 255."""
    uv: FloatArray
    """Faces x 3 vertices x 2."""
    texture_indices: NDArray[np.int64]
    """For each face, an index into `textures` or -1."""
    textures: list[Texture]

    def sample_colours(self, face_indices: NDArray[np.int64], barycentric: FloatArray) -> FloatArray:
        """Return the N x 3 colours of N points, each given by its face and its 3 barycentric coordinates."""
        colours = interpolate_vertices(self.colours[face_indices], barycentric)
        for index, texture in enumerate(self.textures):
            has_texture = self.texture_indices[face_indices] == index
            u, v = interpolate_vertices(self.uv[face_indices[has_texture]], barycentric[has_texture]).T
            colours[has_texture] *= texture.sample_texels(u, v) / 255
        return colours


def interpolate_vertices(values: FloatArray, barycentric: FloatArray) -> FloatArray:
    """Interpolate N x 3 vertices x K `values` at N x 3 `barycentric` coordinates."""
    return np.einsum("nc,nck->nk", barycentric, values)


def load_surface(path: Path, up_axis: str, *, load_colours: bool = True) -> Surface:
    """Load the mesh at `path`, with all its parts assembled.

    `up_axis` is "x", "-x", "y" and so on, or "auto" for the format's convention. Without `load_colours` the surface
    is gray, and its materials and textures need not exist.
    """
    source = parse_mesh_file(path)
    parts = _decode_parts(source)
    triangles = np.concatenate([part.triangles for part in parts] or [np.zeros((0, 3, 3))])
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    if not (np.isfinite(triangles).all() and normals.any()):
        raise BalgapError(f"The mesh {path} has no surface. Export it with its faces, and without compression.")
    if up_axis == "auto":
        up_axis = "y" if path.suffix.lower() in Y_UP_SUFFIXES else "z"

    surface = Surface(
        _normalise_pose(triangles, up_axis),
        np.full(triangles.shape, GRAY_LEVEL),
        np.zeros((len(triangles), 3, 2)),
        np.full(len(triangles), -1),
        [],
    )
    if load_colours:
        _check_materials(source, parts)
        _apply_materials(surface, source, parts)
    return surface


def _decode_parts(source: MeshSource) -> list[Any]:
    """Decode the geometry into trimesh meshes with their scene transforms applied. Points and lines are dropped."""
    buffers = {name: asset.read_bytes(source.path) for name, asset in source.buffers.items()}
    try:
        scene = trimesh.load_scene(
            io.BytesIO(source.content),
            source.file_type,
            resolver=buffers,
            process=False,
            skip_materials=source.file_type == "ply",
        )
        return [part for part in scene.dump() if len(getattr(part, "faces", ())) and len(part.triangles)]
    except Exception as error:  # trimesh's readers raise whatever their parsing hits
        raise BalgapError(f"Cannot read the mesh {source.path}: {error!r}. Export it again.") from error


def _normalise_pose(triangles: FloatArray, up_axis: str) -> FloatArray:
    """Rotate `up_axis` onto z, centre the bounding box and scale the triangles into the unit sphere."""
    axis = "xyz".index(up_axis[-1])
    sign = -1 if up_axis.startswith("-") else 1
    # A cyclic shift of the axes and a half turn, so that nothing is mirrored.
    triangles = np.roll(triangles, 2 - axis, axis=2) * (1, sign, sign)
    triangles -= (triangles.min(axis=(0, 1)) + triangles.max(axis=(0, 1))) / 2
    return triangles / np.linalg.norm(triangles, axis=2).max()


def _check_materials(source: MeshSource, parts: Sequence[Any]) -> None:
    """Raise BalgapError if parts would be gray because their material could not be resolved."""
    if source.material_error:
        raise BalgapError(f"Cannot colour the mesh {source.path}: {source.material_error}. Export it again, as GLB.")
    if any(_get_vertex_colours(part) is None for part in parts):
        for library in source.libraries:
            library.read_bytes(source.path)


def _apply_materials(surface: Surface, source: MeshSource, parts: Sequence[Any]) -> None:
    """Fill in the colours, texture coordinates and textures of `surface`, whose faces are those of `parts`."""
    images: dict[Asset, Image] = {}
    unmapped_textures = []
    start = 0
    for part in parts:
        faces = slice(start, start + len(part.faces))
        start = faces.stop
        material_name = part.visual.material.name if part.visual.kind == "texture" else ""
        material = source.materials.get(material_name, source.default_material)
        uv = getattr(part.visual, "uv", None)
        is_textured = bool(material and material.texture and uv is not None)
        surface.colours[faces] = _compute_colours(part, material, source.file_type, is_textured=is_textured)
        if material and material.texture and uv is not None:
            if material.texture not in images:
                images[material.texture] = _decode_texture(material.texture, source.path)
            surface.uv[faces] = uv[part.faces] @ material.uv_transform[:2, :2].T + material.uv_transform[:2, 2]
            surface.texture_indices[faces] = len(surface.textures)
            surface.textures.append(Texture(images[material.texture], material.wrap_modes))
        elif material and material.texture and _get_vertex_colours(part) is None:
            unmapped_textures.append(material.texture.reference)
    if unmapped_textures and not surface.textures:
        raise BalgapError(
            f"The mesh {source.path} has no texture coordinates for {unmapped_textures[0]}. Export it with its UVs."
        )


def _compute_colours(part: Any, material: Material | None, file_type: str, *, is_textured: bool) -> FloatArray:
    """Return a part's sRGB colours from 0 to 255, broadcastable to faces x 3 vertices x 3."""
    vertex_colours = _get_vertex_colours(part)
    if material and file_type == "gltf" and vertex_colours is not None:
        return convert_linear_to_srgb(vertex_colours / 255)[part.faces] * material.colour / 255
    # In the other formats, vertex colours are an alternative to the texture and not a factor of it.
    if vertex_colours is not None and not is_textured:
        return vertex_colours[part.faces]
    if material:
        return material.colour
    if part.visual.kind == "face":
        return part.visual.face_colors[:, None, :3]
    if part.visual.kind == "texture":
        return part.visual.material.main_color[:3]
    return np.full(3, GRAY_LEVEL)


def _get_vertex_colours(part: Any) -> FloatArray | None:
    """Return a part's vertices x 3 colours from 0 to 255, or None. trimesh stores them in one of three attributes."""
    if part.visual.kind == "vertex":
        return part.visual.vertex_colors[:, :3].astype(float)
    for attributes in (getattr(part.visual, "vertex_attributes", {}), part.vertex_attributes):
        if "color" in attributes:
            return 255 * trimesh.visual.color.to_float(attributes["color"])[:, :3]
    return None


def _decode_texture(texture: Asset, mesh_path: Path) -> Image:
    """Decode a texture to RGB as stored, since mesh viewers ignore its EXIF orientation and colour profile."""
    content = texture.read_bytes(mesh_path)
    try:
        with PIL.Image.open(io.BytesIO(content)) as image:
            return np.array(image.convert("RGB"))
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise BalgapError(
            f"Cannot decode the texture of the mesh {mesh_path}, {texture.reference} ({type(error).__name__}). "
            "Export the mesh with PNG or JPEG textures of at most 8192x8192 pixels."
        ) from error


def _wrap_indices(indices: NDArray[np.int64], size: int, mode: WrapMode) -> NDArray[np.int64]:
    """Map texel indices into the range from 0 to `size` - 1."""
    if mode == "clamp":
        return indices.clip(0, size - 1)
    if mode == "mirror":
        periodic = indices % (2 * size)
        return np.minimum(periodic, 2 * size - 1 - periodic)
    return indices % size
