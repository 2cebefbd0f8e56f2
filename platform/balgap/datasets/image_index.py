"""Matches the image names in label and detection files to image files."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from balgap.imaging.discovery import has_image_suffix
from balgap_registry.errors import BalgapError

IMAGE_DIRECTORY_NAMES = frozenset({"images", "image", "imgs", "img", "jpegimages", "photos"})
LABEL_DIRECTORY_NAMES = frozenset({"labels", "label", "annotations", "annotation"})
_GENERIC_DIRECTORY_NAMES = IMAGE_DIRECTORY_NAMES | LABEL_DIRECTORY_NAMES
_AUXILIARY_DIRECTORY = re.compile(r"(high_res_)?depths?|masks?(_visib)?|segmentation(class|object)")

MAX_TAIL_ABOVE_ROOT = 2
"""Number of trailing components of the images' common directory that take part in matching a stale path."""

type _Parts = tuple[str, ...]


class ImageIndex:
    """Finds the image that a label refers to, in constant time per look-up.

    Names are compared without regard to case, Unicode normalization form, percent-encoding or path separator.
    A stale path is matched by its trailing components. An image with another extension, or in a directory that
    contradicts the name, never stands in for a missing one.
    """

    def __init__(self, files: Iterable[Path]) -> None:
        """Index the images among `files`."""
        self._directories: set[_Parts] = set()
        self._image_roots: set[_Parts] = set()
        self._stems: set[str] = set()
        self._by_location: defaultdict[tuple[_Parts, str], list[Path]] = defaultdict(list)
        self._by_tail: defaultdict[tuple[_Parts, _Parts, str], list[Path]] = defaultdict(list)
        images = [path for path in files if has_image_suffix(path)]
        directories = {directory: _split_directory(directory) for directory in {path.parent for path in images}}
        self._root = _find_common_prefix(directories.values())
        for path in images:
            self._add_image(path, directories[path.parent])

    def has_stem(self, stem: str) -> bool:
        """Return whether any image has this file name, less its extension."""
        return _normalize_name(stem) in self._stems

    def find_by_name(self, name: str, label_file: Path | None = None) -> Path:
        """Return the image that `label_file` lists as `name`, which may be a path on another machine.

        Without `label_file`, `name` is relative to the common directory of the images.
        Raises `BalgapError` if no image or several images match.
        """
        *directories, file_name = re.split(r"[\\/]", unquote(name, errors="surrogateescape"))
        has_extension = has_image_suffix(Path(file_name))
        stem = _normalize_name(Path(file_name).stem if has_extension else file_name)
        listed = tuple(_normalize_name(part) for part in directories if part not in ("", "."))
        is_stale = name.startswith(("/", "\\")) or any(part == ".." or part.endswith(":") for part in listed)
        origin = _split_directory(label_file.parent) if label_file else self._root
        expected_directory = _join_parts(origin, listed)

        def filter_extension(paths: Sequence[Path]) -> list[Path]:
            return [path for path in paths if not has_extension or _get_extension(path) == _get_extension(file_name)]

        matches = filter_extension(self._by_location.get((_drop_generic_names(expected_directory), stem), ()))
        if not matches:
            matches = filter_extension(self._match_tail(self._find_scope(origin), listed, stem, is_stale=is_stale))
        matches = _prefer_directory(matches, expected_directory)
        matches = [path for path in matches if path.name == file_name] or matches
        return _require_single_match(matches, f"{label_file or 'An entry'} names the image {name!r}")

    def find_by_label_file(self, label_file: Path) -> Path:
        """Return the image that has the stem of `label_file`, for formats with one label file per image.

        Raises `BalgapError` if no image or several images match.
        """
        stem = _normalize_name(label_file.stem)
        origin = _split_directory(label_file.parent)
        matches = self._by_location.get((_drop_generic_names(origin), stem), [])
        if not matches:
            scope = self._find_scope(origin)
            # In `xml/day1/a.xml`, only `day1` says where the image is.
            matches = self._match_tail(scope, origin[len(scope) + 1 :], stem, is_stale=False)
            matches = [path for path in matches if not _are_sibling_scenes(origin, _split_directory(path.parent))]
        matches = _prefer_directory(matches, origin)
        matches = [path for path in matches if path.stem == label_file.stem] or matches
        return _require_single_match(matches, f"{label_file} labels the image {label_file.stem!r}")

    def _add_image(self, path: Path, directory: _Parts) -> None:
        """Index `path` by its stem under every tail of `directory`, its parent's normalized components."""
        stem = _normalize_name(path.stem)
        self._stems.add(stem)
        self._by_location[_drop_generic_names(directory), stem].append(path)
        for depth in range(len(self._root), len(directory) + 1):
            scope, relative = directory[:depth], directory[depth:]
            self._directories.add(scope)
            if relative and relative[0] in IMAGE_DIRECTORY_NAMES:
                self._image_roots.add(scope)
            for start in range(max(0, len(self._root) - MAX_TAIL_ABOVE_ROOT), len(directory) + 1):
                self._by_tail[scope, directory[start:], stem].append(path)

    def _find_scope(self, directory: _Parts) -> _Parts:
        """Return the nearest ancestor of a label directory that contains any image."""
        while directory not in self._directories and directory != self._root[: len(directory)]:
            directory = directory[:-1]
        return directory

    def _match_tail(self, scope: _Parts, listed: _Parts, stem: str, *, is_stale: bool) -> list[Path]:
        """Return the images under `scope` that share the most trailing directories with `listed`."""
        indexed_scope = max(scope, self._root, key=len)
        for start in range(len(listed) + 1):
            unmatched, tail = listed[:start], listed[start:]
            if candidates := self._by_tail.get((indexed_scope, tail, stem)):
                return [
                    path
                    for path in candidates
                    if not self._contradicts(path, scope, unmatched, len(tail), is_stale=is_stale)
                ]
        return []

    def _contradicts(self, path: Path, scope: _Parts, unmatched: _Parts, tail_length: int, *, is_stale: bool) -> bool:
        """Return whether the directories of `path` before the shared tail rule it out."""
        directory = _split_directory(path.parent)
        prefix = directory[: len(directory) - tail_length]
        if len(prefix) <= len(scope):
            return False
        if _AUXILIARY_DIRECTORY.fullmatch(prefix[-1]):
            return True
        if scope in self._image_roots and not tail_length and prefix[len(scope)] not in IMAGE_DIRECTORY_NAMES:
            return True
        if not unmatched:
            return False
        if (*prefix[:-1], unmatched[-1]) in self._directories or (*prefix, unmatched[-1]) in self._directories:
            return True
        return not is_stale and not {unmatched[-1], prefix[-1]} & _GENERIC_DIRECTORY_NAMES


def _normalize_name(name: str) -> str:
    """Return `name` percent-decoded, NFC-normalized and case-folded."""
    return unicodedata.normalize("NFC", unquote(name, errors="surrogateescape")).casefold()


def _get_extension(path: Path | str) -> str:
    """Return the lower-case suffix, with `.jpeg` as `.jpg` and `.tiff` as `.tif`."""
    extension = Path(path).suffix.lower()
    return {".jpeg": ".jpg", ".tiff": ".tif"}.get(extension, extension)


def _split_directory(directory: Path) -> _Parts:
    """Return the normalized components of the absolute path, without resolving symbolic links."""
    return _normalize_parts(directory.absolute().parts)


@lru_cache(maxsize=1024)
def _normalize_parts(parts: _Parts) -> _Parts:
    return _join_parts((), tuple(map(_normalize_name, parts)))


def _find_common_prefix(directories: Iterable[_Parts]) -> _Parts:
    levels = zip(*directories, strict=False)
    return tuple(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def _join_parts(directory: _Parts, relative: _Parts) -> _Parts:
    """Append the path components `relative` to `directory`, resolving each `..`."""
    for part in relative:
        directory = directory[:-1] if part == ".." else (*directory, part)
    return directory


def _drop_generic_names(directory: _Parts) -> _Parts:
    """Return a key that is equal for `images/val` and `labels/val`, and for `val/images` and `val/labels`."""
    return tuple(part for part in directory if part not in _GENERIC_DIRECTORY_NAMES)


def _are_sibling_scenes(label_directory: _Parts, image_directory: _Parts) -> bool:
    """Return whether the directories diverge at two scenes, as `a/labels` and `b/images`, or `day1` and `day2`."""
    depth = len(_find_common_prefix([label_directory, image_directory]))
    label_parts, image_parts = label_directory[depth:], image_directory[depth:]
    if not label_parts or not image_parts or {label_parts[0], image_parts[0]} & _GENERIC_DIRECTORY_NAMES:
        return False
    differ_by_number = re.sub(r"\d+", "", label_parts[0]) == re.sub(r"\d+", "", image_parts[0])
    return differ_by_number or not LABEL_DIRECTORY_NAMES.isdisjoint(label_parts)


def _prefer_directory(paths: list[Path], directory: _Parts) -> list[Path]:
    """Narrow `paths` to those in `directory`, or else to those in a directory such as `images`."""
    if len(paths) < 2:
        return paths
    in_directory = [path for path in paths if _split_directory(path.parent) == directory]
    return in_directory or [path for path in paths if path.parent.name.lower() in IMAGE_DIRECTORY_NAMES] or paths


def _require_single_match(matches: Sequence[Path], subject: str) -> Path:
    """Return the only path in `matches`, or raise an error whose message starts with `subject`."""
    if not matches:
        raise BalgapError(f"{subject}, but there is no such image. Add the image, or remove its labels.")
    if len(matches) > 1:
        raise BalgapError(f"{subject}, which could be {' or '.join(map(str, matches[:10]))}. Rename or remove one.")
    return matches[0]
