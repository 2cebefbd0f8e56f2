"""Matches the class names of label files with a task's classes."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from balgap_registry.errors import BalgapError

MAX_CLASSES = 2000


def normalize_class_name(name: str) -> str:
    """Normalize a class name: NFKC, case-folded, and without spaces, underscores or hyphens."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def match_class_names(
    names: Iterable[str], classes: Sequence[str], aliases: Mapping[str, str], source: str
) -> dict[str, int]:
    """Return the index in `classes` of each of the `names` that `source` uses, or -1 where there is none.

    `aliases` maps a label file's name to a class. Raises `BalgapError` if two names on one side are equal once
    normalized, or if no name matches.
    """
    names = list(names)
    both_lists = f"\n{source} has: {', '.join(names)}\nThe task has: {', '.join(classes)}"
    for name_list in (classes, names):
        if len(name_list) > MAX_CLASSES:
            raise BalgapError(f"{len(name_list)} classes are more than the limit of {MAX_CLASSES}.")
        if len({normalize_class_name(name) for name in name_list}) < len(name_list):
            raise BalgapError(f"Two classes differ only in case or spacing. Rename one.{both_lists}")
    index_by_name = {normalize_class_name(name): index for index, name in enumerate(classes)}
    index_by_name |= {
        normalize_class_name(alias): index_by_name[normalize_class_name(name)]
        for alias, name in aliases.items()
        if normalize_class_name(name) in index_by_name
    }
    indices = {name: index_by_name.get(normalize_class_name(name), -1) for name in names}
    if names and max(indices.values()) < 0:
        raise BalgapError(f"No class matches. Rename them, or give [aliases] in task.toml.{both_lists}")
    return indices
