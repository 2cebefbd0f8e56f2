"""Finds the paths that a run reads, to protect them from being replaced and to keep them out of shared text."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path

from pydantic import BaseModel

from balgap.pipeline.graph import Plan

_PATH_START = r"""(?<![^\s"'`(\[=,])"""
_ANY_DIRECTORY = r"/(?:[^\s/]+/)+|[A-Za-z]:\\(?:[^\s\\]+\\)*"
"""An absolute POSIX or Windows directory without spaces, including its trailing separator."""


def list_input_paths(plan: Plan) -> list[Path]:
    """Return the task's images, masks and meshes, and the paths in the options of the plan's plugins."""
    return list(find_paths([plan.task, [plugin.options for plugin in plan.stack.plugins]]))


def find_paths(value: object) -> Iterator[Path]:
    """Yield every `Path` in a nested structure of dataclasses, pydantic models, mappings, lists and tuples."""
    match value:
        case Path():
            yield value
        case list() | tuple():
            for item in value:
                yield from find_paths(item)
        case Mapping():
            yield from find_paths(list(value.values()))
        case BaseModel():
            yield from find_paths(dict(value))
        case _ if is_dataclass(value):
            yield from find_paths([getattr(value, field.name) for field in fields(value)])


def redact_directories(texts: Iterable[str], known_paths: Iterable[Path]) -> list[str]:
    """Return the texts with each absolute path reduced to a relative one or to its last component.

    The ancestors of `known_paths` are removed even if their names contain spaces.
    """
    known_directories = {path.parent for path in known_paths}
    ancestors = {ancestor for directory in known_directories for ancestor in _list_ancestors(directory)}
    prefixes = sorted((f"{ancestor}{os.sep}" for ancestor in ancestors), key=len, reverse=True)
    pattern = re.compile(_PATH_START + f"(?:{'|'.join([*map(re.escape, prefixes), _ANY_DIRECTORY])})")
    return [pattern.sub("", text) for text in texts]


def _list_ancestors(directory: Path) -> list[Path]:
    """Return the absolute forms of `directory` and of its ancestors, except for the file system's root."""
    absolute_forms = (directory.absolute(), directory.resolve())
    return [ancestor for path in absolute_forms for ancestor in (path, *path.parents) if ancestor.name]
