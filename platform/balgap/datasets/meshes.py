"""Finds the meshes in a class's directory, and the files that belong to them."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from balgap.datasets.task import Mesh
from balgap.engine.stage import compute_digest
from balgap.imaging.discovery import list_files
from balgap.imaging.meshes.assets import Asset
from balgap.imaging.meshes.formats import PARSERS, parse_mesh_file
from balgap.imaging.meshes.obj import parse_material_libraries
from balgap.storage.digests import compute_file_digest

MESH_SUFFIXES = frozenset(PARSERS)
DIGESTED_TEXTURE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".heif"})
HEADER_SIZE = 2**16


def find_meshes(directory: Path, label: int) -> list[Mesh]:
    """Return the meshes under `directory`, or that one mesh file, as class `label`.

    A mesh's digest covers every file that it is read from.
    """
    paths = [directory] if directory.is_file() else list_files(directory)
    mesh_paths = [path for path in paths if path.suffix.lower() in MESH_SUFFIXES]
    shared_paths = _list_shared_material_files(paths) if mesh_paths else []
    meshes = []
    for mesh_path in mesh_paths:
        asset_paths = _list_asset_paths(parse_mesh_file(mesh_path).rendered_assets)
        dependencies = dict.fromkeys([*map(_normalise_path, shared_paths), *asset_paths])
        content = [
            compute_file_digest(mesh_path),
            mesh_path.suffix.lower(),
            [compute_file_digest(path) for path in dependencies],
        ]
        meshes.append(Mesh(label, mesh_path, compute_digest(content)))
    return meshes


def find_mesh_assets(directory: Path) -> set[Path]:
    """Return the material libraries, buffers and textures under `directory`, or those of that one mesh file.

    They are not seed images.
    """
    is_mesh_file = directory.is_file()
    paths = list_files(directory.parent if is_mesh_file else directory)
    assets: list[Asset] = []
    for path in [directory] if is_mesh_file else paths:
        if path.suffix.lower() in MESH_SUFFIXES:
            source = parse_mesh_file(path)
            assets += [*source.rendered_assets, *source.unused_textures]
        elif path.suffix.lower() == ".mtl":
            assets += [Asset(path.name, (_normalise_path(path),)), *parse_material_libraries([path], path).textures]
    asset_paths = set(_list_asset_paths(assets))
    return {path for path in paths if _normalise_path(path) in asset_paths}


def _list_shared_material_files(paths: Sequence[Path]) -> list[Path]:
    """Return the MTL files among `paths`, and then the images whose names occur in an MTL file or a PLY header.

    They begin the digest of every mesh in their directory. Stored task ids depend on this exact selection and order.
    """
    headers = b""
    for path in paths:
        if path.suffix.lower() in (".mtl", ".ply"):
            with path.open("rb") as file:
                headers += file.read(HEADER_SIZE)
    image_paths = [path for path in paths if path.suffix.lower() in DIGESTED_TEXTURE_SUFFIXES]
    texture_paths = [path for path in image_paths if os.fsencode(path.name) in headers]
    return [path for path in paths if path.suffix.lower() == ".mtl"] + sorted(texture_paths)


def _list_asset_paths(assets: Iterable[Asset]) -> list[Path]:
    return [path for asset in assets for path in asset.matches]


def _normalise_path(path: Path) -> Path:
    """Return the absolute form of `path` that assets have. Symbolic links are kept."""
    return Path(os.path.normpath(path.absolute()))
