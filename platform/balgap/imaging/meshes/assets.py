"""Locates the material libraries, buffers and textures that a mesh file refers to."""

import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from balgap.imaging.discovery import list_files
from balgap_registry.errors import BalgapError


@dataclass(frozen=True)
class Asset:
    """Data that a mesh refers to: a file, bytes embedded in the mesh, or a reference that could not be resolved."""

    reference: str
    """As written in the mesh or its material library."""
    matches: tuple[Path, ...] = ()
    """The files that `reference` may stand for. It is resolved if there is exactly one."""
    embedded_data: bytes | None = None

    def read_bytes(self, mesh_path: Path) -> bytes:
        """Return the asset's content, or raise BalgapError that names it and `mesh_path`."""
        if self.embedded_data is not None:
            return self.embedded_data
        if len(self.matches) == 1:
            return self.matches[0].read_bytes()
        problem = f"matches {' and '.join(map(str, self.matches))}" if self.matches else "was not found"
        raise BalgapError(
            f"The mesh {mesh_path} refers to {self.reference}, which {problem}. Put that file beside the mesh."
        )


def find_asset(reference: str, mesh_path: Path, base_directory: Path | None = None) -> Asset:
    """Resolve a file reference, which may be a path on another computer.

    A relative path counts from `base_directory` or the mesh's directory, and may leave the latter by one level.
    Otherwise the files under the mesh's directory, and under a `textures` directory next to it, are matched by their
    trailing path components, ignoring case, Unicode form and percent-encoding.
    """
    mesh_directory = Path(os.path.normpath(mesh_path.absolute().parent))
    posix_reference = PurePosixPath(reference.strip("\"'").replace("\\", "/"))
    for directory in (base_directory or mesh_directory, mesh_directory):
        for name in (str(posix_reference), unquote(str(posix_reference)), posix_reference.name):
            path = Path(os.path.normpath(directory.absolute() / name))
            if path.is_relative_to(mesh_directory.parent) and path.is_file():
                return Asset(reference, (path,))

    directories = dict.fromkeys([mesh_directory, mesh_directory.parent / "textures"])
    candidates = [path for directory in directories if directory.is_dir() for path in list_files(directory)]
    lengths = {path: _count_common_trailing_parts(path.parts, posix_reference.parts) for path in candidates}
    max_length = max([1, *lengths.values()])
    return Asset(reference, tuple(path for path, length in lengths.items() if length == max_length))


def _count_common_trailing_parts(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    """Count the trailing components that two paths share after normalisation."""
    count = 0
    for names in zip(reversed(first), reversed(second), strict=False):
        if len({unicodedata.normalize("NFC", unquote(name)).casefold() for name in names}) > 1:
            break
        count += 1
    return count
