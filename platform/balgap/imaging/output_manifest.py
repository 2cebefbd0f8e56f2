"""Reads the manifests in which commands list their output files, so that a search for inputs can exclude those files.

A command that writes to a directory leaves `.balgap-<command>.json` there. It maps the POSIX path of each file,
relative to that directory, to its fingerprint.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from balgap.imaging.video import is_video

STAGING_PREFIX = ".balgap-draft-"
"""Starts the name of the hidden directory in which a command assembles its output."""
OUTPUT_ENTRIES = {
    "run": ("result.json", "detections.json", "model", "pictures", "diversifiers", "gaps"),
    "predict": ("detections.json", "pictures", "labelled"),
    "generate": ("images", "labels", "JPEGImages", "Annotations", "annotations.json", "data.yaml"),
    "masks": ("masks.jpg",),
}
"""By command, the top-level names of its output. They identify the output when its manifest is damaged."""

type Fingerprint = list[int | str]
"""A file's size in bytes, its modification time in nanoseconds and, optionally, its SHA-256 digest."""


def get_manifest_name(command: str) -> str:
    """Return the file name of the manifest of `command`."""
    return f".balgap-{command}.json"


def read_manifest(directory: Path, command: str) -> dict[str, Fingerprint] | None:
    """Return the fingerprints of the files that `command` wrote to `directory`, by relative path.

    The result is empty if there is no manifest, and None if the manifest is damaged.
    """
    try:
        entries = json.loads((directory / get_manifest_name(command)).read_bytes())
    except FileNotFoundError:
        return {}
    except OSError, ValueError:
        return None
    if not isinstance(entries, dict) or not all(isinstance(fingerprint, list) for fingerprint in entries.values()):
        return None
    return {name: fingerprint for name, fingerprint in entries.items() if _is_inside_directory(PurePath(name))}


def exclude_outputs(
    directory: Path, paths: Sequence[Path], is_image: Callable[[Path], bool], *, keep_masks: bool = False
) -> list[Path]:
    """Return `paths`, the files under `directory`, without those that a command wrote to it or to a subdirectory.

    A dataset from `generate` or `predict --format` is kept if `directory` was passed for its sake, and `keep_masks`
    keeps the masks that `masks` wrote. Manifests above `directory` are ignored: a subdirectory of an output, such
    as `labelled/`, is passed on purpose.
    """
    paths = [path for path in paths if not _is_uncommitted_link(path)]
    outputs = list(_find_outputs(directory, paths))
    output_paths = {output.path for output in outputs}
    other_paths = [path for path in paths if path not in output_paths]

    dataset_files = [output for output in outputs if output.is_dataset_file]
    retained_paths = _select_intended_datasets(directory, dataset_files, other_paths, is_image)
    retained_paths |= {output.path for output in outputs if keep_masks and output.is_mask}
    return [path for path in paths if path not in output_paths or path in retained_paths]


def contains_only_outputs(directory: Path) -> bool:
    """Return whether `directory` exists only because it, its parent or a subdirectory was a command's `--out`."""
    paths = []
    has_staging_directory = False
    for root, directory_names, file_names in directory.walk():
        has_staging_directory |= any(name.startswith(STAGING_PREFIX) for name in directory_names)
        directory_names[:] = [name for name in directory_names if not name.startswith(".")]
        paths += [root / name for name in file_names if not name.startswith(".")]
    if not paths:
        return has_staging_directory
    output_paths = {output.path for output in _find_outputs(directory.parent, paths)}
    return all(path in output_paths or _is_uncommitted_link(path) for path in paths)


@dataclass(frozen=True)
class _OutputFile:
    """A file that `command` wrote under the output directory `root`, at the relative path `name`."""

    path: Path
    root: Path
    name: str
    command: str

    @property
    def is_dataset_file(self) -> bool:
        return self.command == "generate" or (self.command == "predict" and self.name.startswith("labelled/"))

    @property
    def is_mask(self) -> bool:
        return self.command == "masks" and self.name.endswith(".png")


def _find_outputs(directory: Path, paths: Sequence[Path]) -> Iterator[_OutputFile]:
    """Yield those of `paths` that a manifest in `directory` or in a subdirectory lists."""
    parents = {path.parent for path in paths}
    roots = {root for parent in parents for root in (parent, *parent.parents) if root.is_relative_to(directory)}
    path_set = set(paths)
    for root in sorted(roots):
        for command, entry_names in OUTPUT_ENTRIES.items():
            manifest = read_manifest(root, command)
            if manifest is None:
                relative_paths = (path.relative_to(root) for path in paths if path.is_relative_to(root))
                names = [path.as_posix() for path in relative_paths if path.parts[0] in entry_names]
            else:
                names = [name for name in manifest if root / name in path_set]
            yield from (_OutputFile(root / name, root, name, command) for name in names)


def _select_intended_datasets(
    directory: Path, dataset_files: Sequence[_OutputFile], other_paths: Sequence[Path], is_image: Callable[[Path], bool]
) -> set[Path]:
    """Return the paths of those `dataset_files` for which `directory` was passed, judging by its `other_paths`.

    These are: the output of `generate` to `directory` itself; that of `predict`, unless it lies among other images
    or videos; and the topmost outputs in subdirectories, if `directory` holds no file outside them.
    """
    if not dataset_files:
        return set()
    min_depth = min(len(output.root.parts) for output in dataset_files)
    topmost_files = [output for output in dataset_files if len(output.root.parts) == min_depth]
    roots = {output.root for output in topmost_files}
    if roots != {directory}:
        is_intended = all(roots.intersection(path.parents) for path in other_paths)
    else:
        other_media = (path for path in other_paths if is_image(path) or is_video(path))
        is_intended = all(path.is_relative_to(directory / "labelled") for path in other_media)
    return {
        output.path
        for output in topmost_files
        if is_intended or (output.root == directory and output.command == "generate")
    }


def _is_inside_directory(relative_path: PurePath) -> bool:
    """Return whether `relative_path` is non-empty, and has neither an anchor nor `..`."""
    return bool(relative_path.parts) and not relative_path.anchor and ".." not in relative_path.parts


def _is_uncommitted_link(path: Path) -> bool:
    """Return whether `path` is a dangling symbolic link that a killed command left while replacing its output."""
    return path.is_symlink() and STAGING_PREFIX in str(path.readlink()) and not path.exists()
