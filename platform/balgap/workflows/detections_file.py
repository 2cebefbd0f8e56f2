"""Writes `detections.json`, a list in COCO's results format, one entry at a time."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from balgap.storage.json_text import format_json

MODEL_CLASSES_KEY = "model_classes"
"""In the first entry: every class of the model, so that scoring can tell a missed class from an unknown one."""
SCORE_THRESHOLD_KEY = "score_threshold"
"""In each entry from `predict`: the score below which detections were left out."""


class DetectionsWriter:
    """A context manager that streams entries to a file, so that memory does not grow with a video's length."""

    def __init__(self, path: Path, classes: Sequence[str]) -> None:
        self._file = path.open("w", encoding="utf-8")
        self._classes = classes
        self.entry_count = 0

    def __enter__(self) -> Self:
        self._file.write("[")
        return self

    def __exit__(self, *exception_info: object) -> None:
        with self._file:
            self._file.write("\n]\n")

    def write_entries(self, entries: Iterable[Mapping[str, object]]) -> None:
        """Append entries, one per line."""
        for entry in entries:
            if self.entry_count == 0:
                self._file.write("\n" + format_json({**entry, MODEL_CLASSES_KEY: self._classes}))
            else:
                self._file.write(",\n" + format_json(entry))
            self.entry_count += 1


def read_raw_entries(path: Path) -> list[dict[str, object]]:
    """Return the objects in the JSON list at `path`, unvalidated; none if the file is not such a list."""
    with suppress(OSError, ValueError):
        entries = json.loads(path.read_bytes())
        if isinstance(entries, list):
            return [entry for entry in entries if isinstance(entry, dict)]
    return []
