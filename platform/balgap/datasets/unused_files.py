"""The check that every file that the user supplied is either used or named."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path

from balgap.config.request import ROLES
from balgap.datasets.meshes import MESH_SUFFIXES
from balgap.imaging.discovery import (
    find_depth_maps,
    has_image_suffix,
    iterate_files,
    list_directory,
    list_files,
    list_photos,
)
from balgap.imaging.output_manifest import contains_only_outputs
from balgap.imaging.video import is_video
from balgap_registry.errors import BalgapError

TASK_FILE_NAME = "task.toml"
MAX_LISTED_FILES = 20
MIN_NAME_SIMILARITY = 0.8
_DOCUMENT_SUFFIXES = frozenset({".txt", ".md", ".rst"})
_DOCUMENT_NAMES = frozenset({"readme", "license", "licence", "notice"})
_LABEL_SUFFIXES = frozenset({".json", ".xml", ".txt", ".yaml", ".yml", ".names", ".data", ".cache"})
_VALIDATION_DIRECTORY_NAMES = frozenset({"val", "valid", "validation"})
_LABELLED_ROLES = ("real", "test", "val")
_ROLES_WITH_LABEL_FILES = (*_LABELLED_ROLES, "style", "target")
"""Label files in these roles are read by a format plugin or, in `target`, are by definition not looked at."""


def describe_unused_files(role_paths: Mapping[str, Path], used_paths: Iterable[Path]) -> list[str]:
    """Return one note for each role whose directory has files that no role uses, naming them.

    `used_paths` includes the files and directories that the task file deselects. Text notes, depth maps, and the label
    files and masks of labelled sets are expected to be unused.
    """
    accounted_paths = {path.absolute() for path in used_paths}
    files_by_role: dict[str, list[Path]] = {}
    for role, directory in role_paths.items():
        files = list_files(directory)
        expected_paths = _find_expected_files(role, directory, files)
        accounted_paths.update(path.absolute() for path in expected_paths)
        files_by_role[role] = files

    notes = []
    for role, paths in files_by_role.items():
        paths = [path for path in paths if accounted_paths.isdisjoint((path.absolute(), *path.absolute().parents))]
        if paths:
            notes.append(f"Files in `{role}` that are not used: {_format_names(paths, role_paths[role])}.")
    return notes


def check_task_directory(directory: Path, role_paths: Mapping[str, Path], flag_paths: Mapping[str, Path]) -> list[str]:
    """Return a note that names the entries of a task's directory that hold images or videos but have no role.

    `role_paths` are the task's own roles, and `flag_paths` those given on the command line. A misspelling of a missing
    role, or of the task file, raises a `BalgapError`.
    """
    files, subdirectories = list_directory(directory)
    if not (directory / TASK_FILE_NAME).exists():
        for path in files:
            if path.name.lower() in (TASK_FILE_NAME, f"{TASK_FILE_NAME}.txt", f"{TASK_FILE_NAME}.toml"):
                raise BalgapError(f"{path} is not read as the task file. Rename it to {TASK_FILE_NAME}.")

    assigned_paths = [path.resolve() for path in (*role_paths.values(), *flag_paths.values())]
    missing_roles = [role for role in ROLES if role not in role_paths and role not in flag_paths]
    unused_paths = [path for path in files if _is_media(path) and not _has_role(path, assigned_paths)]
    for path in subdirectories:
        if _has_role(path, assigned_paths) or not _contains_media(path):
            continue
        similar_roles = get_close_matches(path.name.lower(), missing_roles, n=1, cutoff=MIN_NAME_SIMILARITY)
        if similar_roles:
            role = similar_roles[0]
            raise BalgapError(
                f"{path} has no role, and the task has no `{role}`. Rename it to {role}, pass it as --{role}, "
                "or move it out of the task's directory."
            )
        unused_paths.append(path)
    if not unused_paths:
        return []
    note = f"Entries of the task's directory that have no role: {_format_names(unused_paths, directory)}."
    if any(path.name.lower() in _VALIDATION_DIRECTORY_NAMES for path in unused_paths):
        note += " To score validation images during training, pass their directory as --val."
    return [note]


def _find_expected_files(role: str, directory: Path, files: Sequence[Path]) -> set[Path]:
    """Return those of a role's `files` that commonly accompany images, and whose omission needs no note."""
    image_paths = [path for path in files if has_image_suffix(path)]
    image_locations = {path.with_suffix("") for path in image_paths}
    expected_paths = find_depth_maps(image_paths, directory)
    for path in files:
        is_document = path.suffix.lower() in _DOCUMENT_SUFFIXES or path.name.lower() in _DOCUMENT_NAMES
        if is_document and path.with_suffix("") not in image_locations:
            expected_paths.add(path)
        if role in _ROLES_WITH_LABEL_FILES and path.suffix.lower() in _LABEL_SUFFIXES:
            expected_paths.add(path)
    if role in _LABELLED_ROLES:
        expected_paths |= set(image_paths) - set(list_photos(directory))
    return expected_paths


def _has_role(path: Path, assigned_paths: Collection[Path]) -> bool:
    """Return whether `path` is, contains or lies inside one of the resolved `assigned_paths`."""
    resolved_path = path.resolve()
    return any(
        assigned.is_relative_to(resolved_path)
        or resolved_path.is_relative_to(assigned)
        or (assigned.exists() and path.exists() and path.samefile(assigned))  # on a case-insensitive file system
        for assigned in assigned_paths
    )


def _is_media(path: Path) -> bool:
    """Return whether `path` is an image, a video, a mesh or a ZIP archive, by its suffix."""
    return has_image_suffix(path) or is_video(path) or path.suffix.lower() in (".zip", *MESH_SUFFIXES)


def _contains_media(directory: Path) -> bool:
    """Return whether a directory may hold images, videos, meshes or archives that are not balgap's outputs."""
    try:
        return any(map(_is_media, iterate_files(directory))) and not contains_only_outputs(directory)
    except BalgapError:
        return True


def _format_names(paths: Sequence[Path], root: Path) -> str:
    """Join the first `MAX_LISTED_FILES` paths, relative to `root` so that a shared result has no private path."""
    names = ", ".join(path.relative_to(root).as_posix() for path in paths[:MAX_LISTED_FILES])
    remaining_paths = paths[MAX_LISTED_FILES:]
    if not remaining_paths:
        return names
    directories = dict.fromkeys(f"{path.parent.relative_to(root).as_posix()}/" for path in remaining_paths)
    return f"{names}, and {len(remaining_paths)} more in {', '.join(list(directories)[:MAX_LISTED_FILES])}"
