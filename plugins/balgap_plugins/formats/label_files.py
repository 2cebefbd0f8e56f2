"""Finding and parsing label files, as every reader does."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from balgap import BalgapError, LabelledPhoto, list_photos

MAX_LABEL_FILE_BYTES = 500_000_000
_PARSE_ERRORS = (OSError, ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, ParseError)


@contextmanager
def report_parse_errors(path: Path, *error_types: type[Exception]) -> Iterator[None]:
    """Refuse a file over the size limit, and convert errors in the block to a `BalgapError` that names `path`."""
    try:
        if path.stat().st_size > MAX_LABEL_FILE_BYTES:
            limit = MAX_LABEL_FILE_BYTES // 10**6
            raise BalgapError(f"{path} is over the limit of {limit} MB for a label file. Split it.")
        yield
    except KeyError as error:
        raise BalgapError(f"{path} lacks the entry {error}.") from error
    except _PARSE_ERRORS + error_types as error:
        raise BalgapError(f"Cannot read the labels in {path}: {error}") from error


def read_json(path: Path) -> Any:
    """Parse a JSON label file."""
    with report_parse_errors(path):
        return json.loads(path.read_bytes())


def filter_by_content(files: Sequence[Path], suffix: str, *patterns: str) -> Iterator[Path]:
    """Yield the files with that suffix whose content matches every regular expression in `patterns`."""
    for path in files:
        if path.suffix.lower() == suffix:
            with report_parse_errors(path):
                content = path.read_bytes().replace(b"\0", b"")  # UTF-16 pads ASCII with zeros
            if all(re.search(pattern.encode(), content) for pattern in patterns):
                yield path


def parse_class_name(value: object) -> str:
    """Return a class name as text. Raises `ValueError` if it is null or blank."""
    if value is None or not str(value).strip():
        raise ValueError("a class has an empty name")
    return str(value)


def parse_flag(value: object) -> bool:
    """Parse a Boolean that tools write as 1, 1.0, "1" or true."""
    return str(value).strip().lower() in ("1", "1.0", "true")


def parse_image_size(width: object, height: object) -> tuple[int, int]:
    """Parse a stated image size. A null or blank value gives 0, which means unknown."""
    return round(float(str(width or "").strip() or 0)), round(float(str(height or "").strip() or 0))


def find_negative_images(labelled_images: Sequence[LabelledPhoto]) -> list[LabelledPhoto]:
    """Return the images that have no label file and share a directory with images that have one.

    Labelling tools save no file for an image with no objects.
    """
    labelled_paths = {image.path for image in labelled_images}
    directories = dict.fromkeys(image.path.parent for image in labelled_images)
    return [
        LabelledPhoto(path, ())
        for directory in sorted(directories)
        for path in list_photos(directory)
        if path.parent == directory and path not in labelled_paths
    ]


def describe_skipped_shapes(shape_counts: Counter[str]) -> list[str]:
    """Return a note on the shapes that were skipped, by type, or no note if there were none."""
    counts = ", ".join(f"{shape_type} ({count})" for shape_type, count in sorted(shape_counts.items()))
    return [f"Shapes that define no box were skipped: {counts}."] if counts else []
