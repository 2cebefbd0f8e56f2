"""Finds the splits of an export, and the files that belong to one split."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from balgap.datasets.image_index import IMAGE_DIRECTORY_NAMES, LABEL_DIRECTORY_NAMES, ImageIndex
from balgap.imaging.discovery import has_image_suffix, list_directory, list_files
from balgap_registry.errors import BalgapError

_SPLIT_NAME = r"(trainval|train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)(?:\d{4})?"
_SPLIT_DIRECTORY = re.compile(rf"(?:obj_)?{_SPLIT_NAME}(?:[_-](?:data|set|images|labels|pbr|real|dev))?")
_SPLIT_IN_STEM = re.compile(rf"(?<![a-z]){_SPLIT_NAME}(?![a-z])")
_CANONICAL_NAMES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


@dataclass(frozen=True)
class ExportFiles:
    """What a format reader is given for one path."""

    root: Path
    files: Sequence[Path]
    selected_images: frozenset[Path] | None = None
    """The images of the split, where `files` also holds those of other splits."""


def find_split_files(path: Path) -> ExportFiles | None:
    """Collect the files of a split whose labels or images lie outside `path`.

    `path` is an image directory (`images/val`, `val2017`), an image list (`ImageSets/Main/val.txt`) or one label
    file (`annotations/instances_val.json`). YOLO's `data.yaml` stands for its directory.
    Returns None for a directory that is not part of an export.
    """
    if path.is_dir():
        return _collect_for_directory(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        files = list_files(path.parent)
        check_single_split(path.parent, files)
        return ExportFiles(path.parent, files)
    return _collect_for_image_list(path) if path.suffix.lower() == ".txt" else _collect_for_label_file(path)


def is_image_list(path: Path) -> bool:
    """Return whether `path` is named like a list of a split's images, as VOC and Darknet have."""
    return path.suffix.lower() == ".txt" and ("ImageSets" in path.parts[-3:] or bool(_parse_split(path.stem)))


def check_single_split(directory: Path, files: Sequence[Path]) -> None:
    """Raise `BalgapError` if the image directories or the image lists under `directory` form several splits."""
    image_directories = {path.parent for path in files if has_image_suffix(path)}
    split_directories = {}
    for image_directory in sorted(image_directories):
        parts = image_directory.relative_to(directory).parts
        for depth, part in enumerate(parts, 1):
            if _parse_split(part):
                split_directories[part.lower()] = directory.joinpath(*parts[:depth])
                break
    _refuse_splits(directory, split_directories.values())

    image_stems = {path.stem for path in files if has_image_suffix(path)}
    list_files_of_splits = [
        path for path in files if is_image_list(path) and _parse_split(path.stem) and path.stem not in image_stems
    ]
    # VOC repeats its splits for each challenge, and `Main` has those for detection.
    main_lists = [path for path in list_files_of_splits if path.parent.name == "Main"] or list_files_of_splits
    by_content = {frozenset(_read_image_list(path)): path for path in main_lists}
    _refuse_splits(directory, [path for names, path in by_content.items() if names])


def check_label_files_of_single_split(directory: Path, label_files: Sequence[Path]) -> None:
    """Raise `BalgapError` if the names of `label_files`, which each cover many images, tell of several splits."""
    by_split = {_find_split_in_stem(path): path for path in label_files}
    _refuse_splits(directory, [path for split, path in by_split.items() if split])


def _refuse_splits(directory: Path, split_paths: Iterable[Path]) -> None:
    """Raise an error that lists `split_paths` if there are several."""
    lines = sorted(map(str, split_paths))
    if len(lines) > 1:
        raise BalgapError("\n".join([f"{directory} holds several splits. Pass one of these paths instead:", *lines]))


def _parse_split(name: str) -> str | None:
    """Return the canonical name of the split that the directory `name` denotes, or None."""
    match = _SPLIT_DIRECTORY.fullmatch(name.lower())
    return _CANONICAL_NAMES.get(match[1], match[1]) if match else None


def _find_split_in_stem(path: Path) -> str | None:
    """Return the canonical name of the split that the file's stem contains, or None."""
    match = _SPLIT_IN_STEM.search(path.stem.lower())
    return _CANONICAL_NAMES.get(match[1], match[1]) if match else None


def _read_image_list(path: Path) -> list[str]:
    try:
        lines = path.read_text("utf-8-sig", "surrogateescape").splitlines()
    except OSError as error:
        raise BalgapError(f"Cannot read the image list {path}: {error}") from error
    return [line.strip() for line in lines if line.strip()]


def _collect_for_directory(directory: Path) -> ExportFiles | None:
    """Return an image or split directory's files with the labels beside it; None for any other directory."""
    image_roots = [path for path in (directory, directory.parent) if path.name.lower() in IMAGE_DIRECTORY_NAMES]
    split = _parse_split(directory.name)
    if not image_roots and not split:
        return None
    image_root = image_roots[0] if image_roots else directory
    root = image_root.parent
    subdirectory = directory.relative_to(image_root) if image_roots else Path(directory.name)
    label_roots = [path for path in list_directory(root)[1] if path.name.lower() in LABEL_DIRECTORY_NAMES]

    nearby_files = [path for parent in (root, *label_roots) for path in list_directory(parent)[0]]
    nearby_files = [path for path in nearby_files if not has_image_suffix(path) and not is_image_list(path)]
    split_files = [path for path in nearby_files if split and _find_split_in_stem(path) == split]
    for label_root in label_roots:
        if (label_root / subdirectory).is_dir():
            split_files += list_files(label_root / subdirectory)
    common_files = [path for path in nearby_files if not split or not _find_split_in_stem(path)]
    if not image_roots and not label_roots:
        common_files = []  # the parent of a directory that is merely called `test` may hold anything

    images = list_files(directory)
    if split_files or image_root == directory:
        return ExportFiles(root, list(dict.fromkeys([*images, *split_files, *common_files])))
    return ExportFiles(root, [*list_files(image_root), *common_files], frozenset(images))


def _collect_for_image_list(list_file: Path) -> ExportFiles:
    """Return the files of the dataset around `list_file`, with the images that it lists selected."""
    image_sets = [parent for parent in list_file.parents[:2] if parent.name == "ImageSets"]
    root = (image_sets[0] if image_sets else list_file).parent
    files = list_files(root)
    image_index = ImageIndex(files)
    images = frozenset(image_index.find_by_name(name, root / list_file.name) for name in _read_image_list(list_file))
    return ExportFiles(root, files, images)


def _collect_for_label_file(label_file: Path) -> ExportFiles:
    """Return `label_file` with the images of its dataset, limited to the split that its stem names."""
    in_label_directory = label_file.parent.name.lower() in LABEL_DIRECTORY_NAMES
    root = label_file.parents[1] if in_label_directory else label_file.parent
    images = [path for path in list_files(root) if has_image_suffix(path)]
    if len(images) > 1 and any(path.stem == label_file.stem for path in images):
        raise BalgapError(f"{label_file} labels only one image. Pass the directory {root} instead.")
    split = _find_split_in_stem(label_file)
    split_images = [path for path in images if split in map(_parse_split, path.relative_to(root).parts[:-1])]
    return ExportFiles(root, [*(split_images if split and split_images else images), label_file])
