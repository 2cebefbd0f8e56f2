"""Parses glTF 2.0 files, as JSON (.gltf) or binary (.glb)."""

import base64
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from balgap.imaging.meshes.assets import Asset, find_asset
from balgap.imaging.meshes.source import FloatArray, Material, MeshSource, WrapMode, convert_linear_to_srgb

type JsonObject = dict[str, Any]

WRAP_MODES: dict[int, WrapMode] = {33071: "clamp", 33648: "mirror"}
GLB_HEADER_SIZE = 12
CHUNK_HEADER_SIZE = 8
FLIP_V = np.array([[1.0, 0, 0], [0, -1, 1], [0, 0, 1]])
"""Converts between texture coordinates with the origin at the top left, as in glTF, and at the bottom left."""


def parse_gltf(path: Path) -> MeshSource:
    """Parse a glTF or GLB file. The JSON document is rewritten so that each material is only its index, as a name."""
    document, binary_chunk = _split_container(path.read_bytes())
    buffers = []
    for index, buffer in enumerate(document.get("buffers", [])):
        buffers.append(_resolve_uri(buffer["uri"], path) if "uri" in buffer else Asset("", embedded_data=binary_chunk))
        buffer["uri"] = str(index)
    images = [_resolve_image(image, document, buffers, path) for image in document.pop("images", [])]

    # The last one is glTF's default material, which makes trimesh pass on vertex colours unquantised.
    definitions: list[JsonObject] = [*document.get("materials", []), {}]
    materials = {}
    for mesh in document.get("meshes", []):
        for primitive in mesh["primitives"]:
            if "material" in primitive or "COLOR_0" in primitive["attributes"]:
                index = primitive.setdefault("material", len(definitions) - 1)
                materials[str(index)], uv_set = _parse_material(definitions[index], document, images)
                _select_uv_set(primitive, uv_set)
    document["materials"] = [{"name": str(index)} for index in range(len(definitions))]
    return MeshSource(
        path,
        "gltf",
        json.dumps(document).encode(),
        buffers={str(index): buffer for index, buffer in enumerate(buffers)},
        materials=materials,
        unused_textures=images,
    )


def _split_container(content: bytes) -> tuple[JsonObject, bytes]:
    """Return the JSON document and the binary chunk, which is empty unless `content` is a GLB."""
    if not content.startswith(b"glTF"):
        return json.loads(content), b""
    (json_length,) = struct.unpack_from("<I", content, GLB_HEADER_SIZE)
    json_start = GLB_HEADER_SIZE + CHUNK_HEADER_SIZE
    json_end = json_start + json_length
    return json.loads(content[json_start:json_end]), content[json_end + CHUNK_HEADER_SIZE :]


def _resolve_uri(uri: str, path: Path) -> Asset:
    """Return the asset of a `data:` URI, or of a file reference in the glTF file `path`."""
    if uri.startswith("data:"):
        return Asset("an embedded image", embedded_data=base64.b64decode(uri.partition(",")[2]))
    return find_asset(uri, path)


def _resolve_image(image: JsonObject, document: JsonObject, buffers: list[Asset], path: Path) -> Asset:
    """Return an entry of `images` as an asset, whether it has a URI or lies in a buffer."""
    if "bufferView" not in image:
        return _resolve_uri(image["uri"], path)
    view = document["bufferViews"][image["bufferView"]]
    start = view.get("byteOffset", 0)
    data = buffers[view["buffer"]].read_bytes(path)[start : start + view["byteLength"]]
    return Asset(f"an embedded {image.get('mimeType', 'image')}", embedded_data=data)


def _parse_material(definition: JsonObject, document: JsonObject, images: list[Asset]) -> tuple[Material, int]:
    """Return a material's base colour and texture, and the index of the UV set that the texture uses."""
    metallic = definition.get("pbrMetallicRoughness", {})
    specular = definition.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {})
    factor = specular.get("diffuseFactor") or metallic.get("baseColorFactor") or (1, 1, 1)
    colour = convert_linear_to_srgb(np.array(factor[:3], float))
    texture_info = specular.get("diffuseTexture") or metallic.get("baseColorTexture")
    if texture_info is None:
        return Material(colour), 0

    texture = document["textures"][texture_info["index"]]
    extensions = texture.get("extensions", {})
    # WebP, AVIF and KTX2 images are named by an extension, with or without a fallback.
    variants = [extensions.get("EXT_texture_webp", {}), texture, *extensions.values()]
    image_indices = [variant["source"] for variant in variants if "source" in variant]
    sampler = document["samplers"][texture["sampler"]] if "sampler" in texture else {}
    wrap_u, wrap_v = (WRAP_MODES.get(sampler.get(key, 0), "repeat") for key in ("wrapS", "wrapT"))
    transform = texture_info.get("extensions", {}).get("KHR_texture_transform", {})
    material = Material(colour, images[image_indices[0]], _build_uv_transform(transform), (wrap_u, wrap_v))
    return material, transform.get("texCoord", texture_info.get("texCoord", 0))


def _build_uv_transform(transform: JsonObject) -> FloatArray:
    """Convert a KHR_texture_transform to a matrix on texture coordinates with the origin at the bottom left."""
    offset_u, offset_v = transform.get("offset", (0, 0))
    angle = transform.get("rotation", 0)
    cosine, sine = np.cos(angle), np.sin(angle)
    rigid = np.array([[cosine, sine, offset_u], [-sine, cosine, offset_v], [0, 0, 1]])
    scale = np.diag([*transform.get("scale", (1, 1)), 1])
    return FLIP_V @ rigid @ scale @ FLIP_V


def _select_uv_set(primitive: JsonObject, uv_set: int) -> None:
    """Make UV set `uv_set` the primitive's first, which is the only one that trimesh decodes."""
    draco = primitive.get("extensions", {}).get("KHR_draco_mesh_compression", {})
    for attributes in (primitive["attributes"], draco.get("attributes", {})):
        if f"TEXCOORD_{uv_set}" in attributes:
            attributes["TEXCOORD_0"] = attributes.pop(f"TEXCOORD_{uv_set}")
