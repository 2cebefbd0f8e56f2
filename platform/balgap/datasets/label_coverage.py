"""Checks, for any format, that each supplied image and label file was used exactly once or is named to the user."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from balgap.datasets.splits import is_image_list
from balgap.imaging.discovery import has_image_suffix
from balgap.structures import LabelledSet
from balgap_registry.errors import BalgapError

LABEL_SUFFIXES = frozenset({".json", ".jsonl", ".xml", ".txt", ".csv", ".zip"})
MAX_NAMED_FILES = 20
_DOCUMENTATION_STEM = re.compile(r"(readme|licen[cs]e|notes?|labelmap|label_colors)(\.|$)", re.IGNORECASE)


def check_coverage(dataset: LabelledSet, root: Path, files: Sequence[Path], images: Sequence[Path]) -> list[str]:
    """Return notes that name the `images` and the label files among `files` that `dataset` leaves out.

    Raises `BalgapError` if an image is listed twice or is missing, or if it counts as having no objects although
    it has a label file that the reader did not accept.
    """
    image_counts = Counter(image.path for image in dataset.photos)
    if duplicates := [path for path, count in image_counts.items() if count > 1]:
        stems = {path.stem for path in duplicates}
        sources = [path for path in dataset.label_files if path.stem in stems] or dataset.label_files
        raise BalgapError(
            f"These images are labelled more than once: {format_paths(duplicates)}. Remove the repeated labels"
            + (f" from {format_paths(sources)}" if sources else "")
            + ", or add the missing image of the same name that they belong to."
        )
    if missing := [path for path in image_counts if not path.is_file()]:
        raise BalgapError(
            f"These labelled images do not exist: {format_paths(missing)}. Add them, or remove their labels."
        )

    image_stems = {path.stem for path in image_counts}
    unread_files = _find_unread_label_files(files, set(dataset.label_files), image_stems)
    label_suffixes = {path.suffix.lower() for path in dataset.label_files if path.stem in image_stems}
    empty_image_stems = {image.path.stem for image in dataset.photos if not image.boxes}
    if rejected := [p for p in unread_files if p.suffix.lower() in label_suffixes and p.stem in empty_image_stems]:
        raise BalgapError(
            f"These label files are empty, damaged or in another format: {format_paths(rejected)}. "
            "Save them again, or remove them if their images have no objects."
        )

    notes = []
    root_name = root.absolute().name
    if unused_images := [path for path in images if path not in image_counts]:
        names = format_paths(unused_images, root)
        notes.append(f"{len(unused_images)} images in {root_name} have no labels, and were left out: {names}.")
    if unread_files:
        names = format_paths(unread_files, root)
        notes.append(f"{len(unread_files)} files in {root_name} were not read as labels: {names}.")
    return notes


def find_label_candidates(files: Sequence[Path]) -> list[Path]:
    """Return the files that may hold labels, judged by their names."""
    return [path for path in files if path.suffix.lower() in LABEL_SUFFIXES and not _is_metadata(path)]


def format_paths(paths: Sequence[Path], root: Path | None = None) -> str:
    """Join the first `MAX_NAMED_FILES` paths, relative to `root` if given, and count the rest."""
    names = [path.relative_to(root).as_posix() if root else str(path) for path in paths[:MAX_NAMED_FILES]]
    remaining_count = len(paths) - len(names)
    return ", ".join(names) + (f" and {remaining_count} more" if remaining_count else "")


def _is_metadata(path: Path) -> bool:
    """Return whether `path` is documentation or an image list, and so not a label file."""
    return bool(_DOCUMENTATION_STEM.match(path.stem)) or is_image_list(path)


def _find_unread_label_files(files: Sequence[Path], used_files: set[Path], image_stems: set[str]) -> list[Path]:
    """Return the label files that the reader did not use.

    For a reader that does not report its files, those are the ones that have the extension of its per-image
    label files and the stem of no image that it returned.
    """
    if used_files:
        return [path for path in find_label_candidates(files) if path not in used_files]
    other_files = [path for path in files if not has_image_suffix(path)]
    per_image_suffixes = {path.suffix for path in other_files if path.stem in image_stems}
    return [
        path
        for path in other_files
        if path.suffix in per_image_suffixes and path.stem not in image_stems and not _is_metadata(path)
    ]
