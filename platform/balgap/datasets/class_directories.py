"""Finds the directories of each class under the `seeds` role."""

from collections.abc import Collection, Sequence
from pathlib import Path

from balgap.datasets.meshes import MESH_SUFFIXES
from balgap.imaging.discovery import (
    MASK_DIRECTORY_NAMES,
    has_image_suffix,
    list_directory,
    list_files,
    strip_mask_affix,
)
from balgap.imaging.masks import compute_mask_score
from balgap.imaging.output_manifest import contains_only_outputs
from balgap_registry.errors import BalgapError

TRAINING_SPLIT_NAMES = frozenset({"train", "training", "trainval", "val", "valid", "validation", "dev"})
TEST_SPLIT_NAMES = frozenset({"test", "testing"})


def find_class_directories(seeds_directory: Path, other_role_paths: Collection[Path] = ()) -> dict[str, list[Path]]:
    """Return the directories of each class, by class name.

    A class is a subdirectory of `seeds_directory`, or of each of its splits, as in `train/<class>`. A test split, the
    directories of other roles and balgap's outputs are left out. If there is no subdirectory, each mesh file is a class
    named by its stem, as in BOP's `models/obj_000001.ply`, and takes the place of a directory in the result.
    """
    excluded_paths = {path.resolve() for path in other_role_paths}
    subdirectories = _list_subdirectories(seeds_directory, excluded_paths)
    splits = [directory for directory in subdirectories if _is_split(directory)]
    other_directories = [directory for directory in subdirectories if directory not in splits]
    if splits and not any(map(list_files, other_directories)):
        training_splits = [split for split in splits if split.name.lower() in TRAINING_SPLIT_NAMES]
        subdirectories = [path for split in training_splits for path in _list_subdirectories(split, excluded_paths)]
    elif len(splits) > 1:
        raise BalgapError(
            f"{seeds_directory} has the splits {_join_names(splits)} beside {_join_names(other_directories)}, so its "
            f"classes are ambiguous. Move every class into a split, or pass one split: --seeds {splits[0]}"
        )
    mesh_paths = [path for path in list_directory(seeds_directory)[0] if path.suffix.lower() in MESH_SUFFIXES]
    if not subdirectories and not mesh_paths:
        raise BalgapError(
            f"{seeds_directory} has no class directories to train on. "
            "Put the images of each object in a subdirectory with its name."
        )

    class_directories: dict[str, list[Path]] = {}
    if not subdirectories:
        for path in sorted(mesh_paths):
            class_directories.setdefault(path.stem, []).append(path)
    for directory in sorted(subdirectories, key=lambda path: Path(path.name)):
        _check_not_mask_directory(directory)
        class_directories.setdefault(directory.name, []).append(directory)
    return class_directories


def _list_subdirectories(directory: Path, excluded_paths: Collection[Path]) -> list[Path]:
    """Return the subdirectories that are neither among the resolved `excluded_paths` nor balgap's outputs."""
    _, subdirectories = list_directory(directory)
    for path in subdirectories:
        if directory.resolve().is_relative_to(path.resolve()):
            raise BalgapError(f"{path} is a symbolic link to its own parent directory. Remove the link.")
    return [path for path in subdirectories if path.resolve() not in excluded_paths and not contains_only_outputs(path)]


def _is_split(directory: Path) -> bool:
    """Return whether a directory has the name of a split and holds classes, unlike a class that is called `train`."""
    if directory.name.lower() not in TRAINING_SPLIT_NAMES | TEST_SPLIT_NAMES:
        return False
    _, subdirectories = list_directory(directory)
    return bool({path.name.lower() for path in subdirectories} - MASK_DIRECTORY_NAMES - {"images", "labels"})


def _check_not_mask_directory(directory: Path) -> None:
    """Raise a `BalgapError` if a class directory called `masks` holds the masks of images outside it."""
    if directory.name.lower() not in MASK_DIRECTORY_NAMES:
        return
    paths = [path for path in list_files(directory.parent) if has_image_suffix(path)]
    image_stems = {path.stem for path in paths if not path.is_relative_to(directory)}
    candidates = (path for path in paths if path.is_relative_to(directory))
    if any(strip_mask_affix(path.stem) in image_stems and compute_mask_score(path) for path in candidates):
        raise BalgapError(
            f"{directory} holds masks, but is where a class directory is expected. Give --seeds a directory with one "
            f"subdirectory of images for each class, and pass the masks as --masks {directory}"
        )


def _join_names(paths: Sequence[Path]) -> str:
    return ", ".join(path.name for path in paths)
