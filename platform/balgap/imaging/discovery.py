"""Lists the files under a directory, and tells images from the depth maps and masks that accompany them."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from balgap.imaging.io import load_image_formats, open_image
from balgap.imaging.output_manifest import exclude_outputs
from balgap_registry.errors import BalgapError

DEPTH_DIRECTORY_NAMES = frozenset({"depth", "depths", "high_res_depth"})
MASK_DIRECTORY_NAMES = frozenset({"mask", "masks", "mask_visib"})
_SYSTEM_NAMES = frozenset(
    {"__macosx", "thumbs.db", "desktop.ini", "icon\r", "@eadir", "$recycle.bin", "system volume information"}
    | {"lost+found"}
)
# Pillow has decoders for these suffixes, but in datasets they hold masks, point clouds and disparity maps.
_NON_IMAGE_SUFFIXES = frozenset({".pbm", ".pcd", ".pfm"})
_COMMON_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".heic", ".ppm")
_DEPTH_AFFIX = re.compile(r"^depth(?=[_.\-])|(?<=[_.\-])depth(?=(crop)?$)", re.IGNORECASE)
_MASK_AFFIX = re.compile(r"^mask[_.\- ]|[_.\- ](mask|seg|segmentation|alpha|matte)$|mask(?=crop$)", re.IGNORECASE)


def normalize_name(name: str) -> str:
    """Return a file name without regard to case or Unicode normalization form."""
    return unicodedata.normalize("NFC", name).casefold()


def strip_mask_affix(stem: str) -> str:
    """Return the stem of the image that a mask named `stem` would belong to: `a` for `a_mask` or `mask_a`."""
    return _MASK_AFFIX.sub("", stem, count=1)


def check_path_encoding(path: Path) -> None:
    """Raise a `BalgapError` if `path` is not valid UTF-8, since no label file or output could name it."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        escaped_path = os.fsencode(path).decode(errors="backslashreplace")
        raise BalgapError(f"The path {escaped_path} is not valid UTF-8. Rename it.") from None


def list_directory(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the sorted files and subdirectories directly in `directory`, without hidden and system entries."""
    files: list[Path] = []
    subdirectories: list[Path] = []
    try:
        with os.scandir(directory) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_NAMES:
                    continue
                path = directory / entry.name
                check_path_encoding(path)
                if entry.is_dir():
                    subdirectories.append(path)
                else:
                    files.append(path)
    except OSError as error:
        raise BalgapError(
            f"Cannot read {error.filename or directory}: {error.strerror}. Make it readable, or move it away."
        ) from error
    return files, subdirectories


def iterate_files(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory` lazily, as `list_files` does, but with balgap's outputs among them."""
    visited_directories: set[Path] = set()

    def visit(current: Path, resolved_ancestors: tuple[Path, ...]) -> Iterator[Path]:
        resolved = current.resolve()
        if any(ancestor.is_relative_to(resolved) for ancestor in resolved_ancestors):
            raise BalgapError(f"{current} is a symbolic link to its own parent directory {resolved}. Remove the link.")
        if resolved in visited_directories:
            return
        visited_directories.add(resolved)
        files, subdirectories = list_directory(current)
        yield from files
        for subdirectory in subdirectories:
            yield from visit(subdirectory, (*resolved_ancestors, resolved))

    if directory.is_dir():
        yield from visit(directory, ())


def list_files(directory: Path, *, keep_masks: bool = False) -> list[Path]:
    """Return every file under `directory` in a fixed order, without hidden files, system files and balgap's outputs.

    `keep_masks` keeps the masks that `balgap masks` wrote. Symbolic links are followed, and each directory is listed
    once. An unreadable subdirectory, a link to a parent directory or a name that is not UTF-8 raises a `BalgapError`.
    """
    return exclude_outputs(directory, list(iterate_files(directory)), is_image=is_photo, keep_masks=keep_masks)


def has_image_suffix(path: Path) -> bool:
    """Return whether the suffix of `path` names an image format that `read_image` decodes."""
    suffix = path.suffix.lower()
    return suffix in load_image_formats() and suffix not in _NON_IMAGE_SUFFIXES


def is_photo(path: Path) -> bool:
    """Return whether `path` has the suffix of an image format, and is not named as another image's depth map."""
    return has_image_suffix(path) and not _is_named_depth_map(path)


def list_photos(folder: Path) -> list[Path]:
    """Return the image files under the directory `folder` in a fixed order, without their depth maps and masks."""
    paths = [path for path in list_files(folder) if has_image_suffix(path)]
    auxiliary_paths = find_depth_maps(paths, folder) | _find_masks(paths, folder)
    return [path for path in paths if path not in auxiliary_paths]


def find_depth_maps(paths: Sequence[Path], root: Path) -> set[Path]:
    """Return those of the image files `paths`, listed under `root`, that are depth maps by name or by directory."""
    named_paths = {path for path in paths if _is_named_depth_map(path)}
    return named_paths | _find_auxiliary_images(paths, root, DEPTH_DIRECTORY_NAMES)


def _find_masks(paths: Sequence[Path], root: Path) -> set[Path]:
    """Return the files in a mask directory, and those named as the mask of an image in the same directory."""
    locations = {(path.parent, normalize_name(path.stem)) for path in paths}
    masks = _find_auxiliary_images(paths, root, MASK_DIRECTORY_NAMES)
    for path in paths:
        image_stem = strip_mask_affix(path.stem)
        if image_stem != path.stem and (path.parent, normalize_name(image_stem)) in locations:
            masks.add(path)
    return masks


def _find_auxiliary_images(paths: Sequence[Path], root: Path, directory_names: Collection[str]) -> set[Path]:
    """Return the files in subdirectories called `directory_names`, except colour images with a stem of their own."""
    candidates = {path for path in paths if path.parent != root and path.parent.name.lower() in directory_names}
    image_stems = {path.stem for path in paths if path not in candidates}
    return {
        path
        for path in candidates
        if strip_mask_affix(path.stem) in image_stems or _read_mode(path) not in ("RGB", "RGBA", "CMYK")
    }


def _is_named_depth_map(path: Path) -> bool:
    """Return whether a name such as `a_depth.png` is confirmed by the directory, a sibling image or the bit depth."""
    if not _DEPTH_AFFIX.search(path.stem):
        return False
    if path.parent.name.lower() in DEPTH_DIRECTORY_NAMES:
        return True
    image_stems = [_DEPTH_AFFIX.sub(word, path.stem, count=1).strip("_.-") for word in ("", "rgb", "color")]
    suffixes = [*_COMMON_IMAGE_SUFFIXES, *map(str.upper, _COMMON_IMAGE_SUFFIXES)]
    if any((path.parent / f"{stem}{suffix}").is_file() for stem in image_stems for suffix in suffixes):
        return True
    return _read_mode(path).startswith(("I", "F"))


def _read_mode(path: Path) -> str:
    """Return the Pillow mode in the header of an image file, or an empty string if the file is unreadable."""
    try:
        with open_image(path) as image:
            return image.mode
    except BalgapError:
        return ""
