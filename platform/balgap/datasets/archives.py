"""Extracts zip archives and embedded images into balgap's home, where they are addressed by content."""

import hashlib
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile, ZipInfo

from balgap.datasets.input_store import get_input_directory
from balgap.imaging.discovery import has_image_suffix
from balgap_registry.errors import BalgapError

MAX_EXTRACTED_BYTES = 20_000_000_000
MAX_ARCHIVE_MEMBERS = 1_000_000
_UTF8_NAME_FLAG = 0x800


def resolve_input_path(path: Path) -> Path:
    """Return the extracted location of `export.zip` or `export.zip/valid`, and any other path unchanged."""
    archives = [parent for parent in (path, *path.parents) if parent.suffix.lower() == ".zip" and parent.is_file()]
    if not archives:
        return path
    archive = archives[0]
    extracted = _extract_archive(archive)
    root = _skip_wrapper_directory(extracted)
    member = path.relative_to(archive)
    for directory in (root, extracted):
        if (directory / member).exists():
            return directory / member
    names = ", ".join(sorted(child.name for child in root.iterdir())[:20])
    raise BalgapError(f"{archive} does not contain {member}. It contains: {names}.")


def store_embedded_image(name: str, content: bytes) -> Path:
    """Write an encoded image that a label file embeds to a file called `name`, and return the file's path."""
    name = PureWindowsPath(name).name
    directory = get_input_directory(hashlib.sha256(os.fsencode(name) + content).hexdigest())
    if not (directory / name).is_file():
        with create_directory_atomically(directory) as temporary_directory:
            (temporary_directory / name).write_bytes(content)
    return directory / name


@contextmanager
def create_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory that is renamed to `directory` once it is complete."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=directory.parent) as temporary_root:
        temporary_directory = Path(temporary_root, "content")
        temporary_directory.mkdir()
        yield temporary_directory
        try:
            temporary_directory.rename(directory)
        except OSError:
            if not directory.is_dir():  # otherwise a concurrent process has stored the same content
                raise


def _extract_archive(archive: Path) -> Path:
    """Extract `archive` unless that was done before. Symbolic links become ordinary files."""
    try:
        with ZipFile(archive) as zip_file:
            members = _list_members(zip_file, archive)
            with archive.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            directory = get_input_directory(digest) / archive.stem
            if not directory.is_dir():
                with create_directory_atomically(directory) as temporary_directory:
                    for relative_path, member in members.items():
                        destination = temporary_directory / relative_path
                        destination.parent.mkdir(parents=True, exist_ok=True)
                        with zip_file.open(member) as source, destination.open("xb") as output:
                            shutil.copyfileobj(source, output)
    except (OSError, BadZipFile, RuntimeError, EOFError, ValueError, zlib.error) as error:
        raise BalgapError(f"Cannot extract {archive}: {error}. Extract it yourself and pass the directory.") from error
    return directory


def _list_members(zip_file: ZipFile, archive: Path) -> dict[Path, ZipInfo]:
    """Return the files to extract by their relative path, after checking the limits and the paths."""
    files = [member for member in zip_file.infolist() if not member.filename.endswith(("/", "\\"))]
    byte_count = sum(member.file_size for member in files)
    if byte_count > MAX_EXTRACTED_BYTES or len(files) > MAX_ARCHIVE_MEMBERS:
        raise BalgapError(
            f"{archive} holds {len(files):,} files of {byte_count / 1e9:.1f} GB, over the limit of "
            f"{MAX_ARCHIVE_MEMBERS:,} files or {MAX_EXTRACTED_BYTES / 1e9:g} GB. "
            "Extract it yourself and pass the directory."
        )
    members: dict[Path, ZipInfo] = {}
    for member in files:
        # Without the flag, macOS and Linux store the file system's bytes, which zipfile decodes as CP437.
        name = member.filename if member.flag_bits & _UTF8_NAME_FLAG else os.fsdecode(member.filename.encode("cp437"))
        path = PureWindowsPath(name)
        if path.anchor or ".." in path.parts or any(PureWindowsPath(part).drive for part in path.parts):
            raise BalgapError(f"{archive} has the member {name!r}, which lies outside the archive. Create it again.")
        if Path(*path.parts) in members:
            raise BalgapError(f"{archive} has several members called {name!r}. Create it again.")
        if "__MACOSX" not in path.parts:
            members[Path(*path.parts)] = member
    return members


def _skip_wrapper_directory(directory: Path) -> Path:
    """Return the only child of `directory` where it is the directory that was compressed, and not a class."""
    children = [path for path in directory.iterdir() if not path.name.startswith(".")]
    if len(children) != 1 or not children[0].is_dir():
        return directory
    contents = list(children[0].iterdir())
    has_only_subdirectories = any(path.is_dir() for path in contents) and not any(map(has_image_suffix, contents))
    return children[0] if children[0].name == directory.name or has_only_subdirectories else directory
