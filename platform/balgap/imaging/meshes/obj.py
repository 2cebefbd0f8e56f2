"""Parses Wavefront OBJ files and their MTL material libraries."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from balgap.imaging.meshes.assets import Asset, find_asset
from balgap.imaging.meshes.source import Material, MeshSource

DEFAULT_DIFFUSE = 0.4
TEXTURE_KEYWORDS = ("map_", "bump", "disp", "decal", "refl", "norm")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TEXTURE_OPTION = re.compile(
    rf"-(?:(?P<numeric>s|o|t|mm|bm|boost|texres)(?P<numbers>(?:\s+{_NUMBER}(?=\s)){{1,3}})"
    r"|(?P<flag>blendu|blendv|cc|clamp|imfchan|type|colorspace)\s+(?P<word>\S+))\s+"
)
_LIBRARY_STATEMENT = re.compile(r"\n[ \t]*mtllib[ \t]+(\S.*)")
_MATERIAL_STATEMENT = re.compile(r"\n[ \t]*usemtl\b(.*)")


@dataclass
class MaterialLibrary:
    """The content of MTL files."""

    materials: dict[str, Material] = field(default_factory=dict)
    textures: list[Asset] = field(default_factory=list)
    """Of every kind, also normal maps."""


def parse_obj(path: Path) -> MeshSource:
    """Parse an OBJ file. Its `usemtl` statements are rewritten to name the materials that were resolved."""
    text = "\n" + _read_text(path)
    library_assets = _find_libraries(text, path)
    resolved_paths = [asset.matches[0] for asset in library_assets if len(asset.matches) == 1]
    library = parse_material_libraries(resolved_paths, path)

    first_face = max(text.find("\nf "), 0)
    if not _MATERIAL_STATEMENT.search(text, 0, first_face):
        text = f"{text[:first_face]}\nusemtl{text[first_face:]}"
    names = list(dict.fromkeys(_normalise_name(name) for name in _MATERIAL_STATEMENT.findall(text)))
    assigned = {name: library.materials[name] for name in names if name in library.materials}
    if not assigned and len(library.materials) == 1:
        (only_material,) = library.materials.values()
        assigned = dict.fromkeys(names, only_material)

    keys = {name: f"material{index}" for index, name in enumerate(names)}
    text = _MATERIAL_STATEMENT.sub(lambda match: f"\nusemtl {keys[_normalise_name(match[1])]}", text)
    declarations = "".join(f"newmtl {keys[name]}\n" for name in assigned)
    return MeshSource(
        path,
        "obj",
        f"mtllib materials{text}".encode(errors="replace"),
        buffers={"materials": Asset("materials", embedded_data=declarations.encode())},
        materials={keys[name]: material for name, material in assigned.items()},
        libraries=library_assets,
        unused_textures=library.textures,
        material_error=_describe_unassigned_materials(names, assigned, library),
    )


def parse_material_libraries(library_paths: list[Path], mesh_path: Path) -> MaterialLibrary:
    """Parse MTL files, and resolve their textures for the mesh at `mesh_path`."""
    library = MaterialLibrary()
    for library_path in library_paths:
        name = ""
        for keyword, arguments in re.findall(r"(?m)^[ \t]*(\w+)[ \t]+(\S.*?)[ \t]*$", _read_text(library_path)):
            keyword = keyword.lower()
            if keyword == "newmtl":
                name = _normalise_name(arguments)
                library.materials[name] = Material(np.full(3, round(255 * DEFAULT_DIFFUSE), float))
            elif keyword == "kd" and name and not library.materials[name].texture:
                diffuse = np.array(re.findall(_NUMBER, arguments)[:3] or [DEFAULT_DIFFUSE], float)
                library.materials[name] = Material((255 * np.resize(diffuse, 3).clip(0, 1)).round())
            elif keyword.startswith(TEXTURE_KEYWORDS):
                reference, material = _parse_texture_statement(arguments)
                texture = find_asset(reference, mesh_path, library_path.parent)
                library.textures.append(texture)
                if keyword == "map_kd":
                    library.materials[name] = replace(material, texture=texture)
    return library


def _parse_texture_statement(arguments: str) -> tuple[str, Material]:
    """Split the arguments of a `map_*` statement into the file reference and a white material with its options."""
    uv_transform = np.eye(3)
    is_clamped = False
    while option := _TEXTURE_OPTION.match(arguments):
        arguments = arguments[option.end() :]
        for axis, value in enumerate((option["numbers"] or "").split()[:2]):
            if option["numeric"] == "s":
                uv_transform[axis, axis] = float(value)
            elif option["numeric"] == "o":
                uv_transform[axis, 2] = float(value)
        is_clamped |= (option["flag"], option["word"]) == ("clamp", "on")
    material = Material(np.full(3, 255.0), uv_transform=uv_transform)
    return arguments, replace(material, wrap_modes=("clamp", "clamp")) if is_clamped else material


def _find_libraries(text: str, path: Path) -> list[Asset]:
    """Resolve the `mtllib` statements of an OBJ file's text. With none, the MTL file of the same stem counts."""
    libraries = []
    for arguments in dict.fromkeys(_LIBRARY_STATEMENT.findall(text)):
        # A statement may list several files, and a file name may contain spaces.
        references = re.split(r"(?i)(?<=\.mtl)\s+", arguments.strip())
        libraries += [find_asset(reference, path) for reference in references]
    sibling_path = path.with_suffix(".mtl")
    if not any(library.matches for library in libraries) and sibling_path.is_file():
        return [find_asset(sibling_path.name, path)]
    return libraries


def _describe_unassigned_materials(names: list[str], assigned: dict[str, Material], library: MaterialLibrary) -> str:
    """Describe the error if faces have no material while a textured one has no faces. Otherwise return ""."""
    undefined = [name for name in names if name not in assigned]
    unused = [name for name, material in library.materials.items() if material.texture and name not in assigned]
    if not undefined or not unused:
        return ""
    return f"faces have the undefined material {undefined[0]!r}, expected a `usemtl` with one of {unused}"


def _normalise_name(name: str) -> str:
    return " ".join(name.split())


def _read_text(path: Path) -> str:
    """Read a text file. Bytes that are not UTF-8 are escaped as they are in file names."""
    return path.read_text(encoding="utf-8-sig", errors="surrogateescape")
