"""Reads and writes `feedback.json`: a user's answers about boxes in target images.

The file is a JSON list of `FeedbackEntry` objects, so a script can append to it or concatenate two. For the same
reason, each entry carries the format version. The last answer about a box is the one that counts.
"""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Self

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, field_validator, model_validator

from balgap.datasets.unused_files import TASK_FILE_NAME
from balgap.storage.digests import compute_text_digest
from balgap.storage.json_text import format_json
from balgap.storage.paths import get_home_directory
from balgap_registry.errors import BalgapError

FEEDBACK_FILE_NAME = "feedback.json"
FORMAT_VERSION = 1

type Extent = Annotated[FiniteFloat, Field(gt=0)]
type EntryKey = tuple[str, tuple[float, ...]]


class Answer(StrEnum):
    """Whether a box shows an object of its `category_name`."""

    YES = "yes"
    NO = "no"
    """It shows `correct_category_name` or, without that, none of the task's classes."""
    SKIP = "skip"
    """The user cannot tell. The box is neither used nor asked about again."""


class Source(StrEnum):
    """How a box came to be asked about."""

    INFORMATIVE = "informative"
    """Selected because the model is uncertain about it, so it is biased as a sample."""
    RANDOM = "random"
    """Drawn uniformly from the detections of `model_id` with a score of at least `min_score`."""
    MANUAL = "manual"
    """Added by the user, for an object that the model missed."""


class FeedbackEntry(BaseModel):
    """A question about one box, and its answer once there is one. Unknown keys are kept when the file is rewritten."""

    model_config = ConfigDict(frozen=True, extra="allow", coerce_numbers_to_str=True)

    file_name: str = Field(min_length=1)
    """The image's path relative to the target directory, with forward slashes."""
    bbox: tuple[FiniteFloat, FiniteFloat, Extent, Extent]
    """Left, top, width and height in pixels of the upright image, as in COCO."""
    category_name: str = Field(min_length=1)
    answer: Answer | None = None
    """A file may also have true or false, or the name of another class, which is read as `correct_category_name`."""
    correct_category_name: str | None = None
    score: FiniteFloat | None = None
    source: Source | None = None
    min_score: FiniteFloat | None = None
    model_id: str | None = None
    """Identifies the weights that gave `score`."""
    segmentation: dict[str, object] | list[object] | None = Field(None, repr=False)
    """The object's mask as in COCO. balgap writes a compressed run-length encoding."""
    format: int = FORMAT_VERSION

    @model_validator(mode="before")
    @classmethod
    def _normalize_answer(cls, values: object) -> object:
        """Convert the other spellings of `answer` to an `Answer`."""
        if not isinstance(values, dict):
            return values
        answer = values.get("answer")
        if isinstance(answer, int) and answer in (0, 1):
            return values | {"answer": Answer.YES if answer else Answer.NO}
        if not isinstance(answer, str):
            return values
        keyword = answer.strip().casefold()
        if not keyword or keyword in Answer:
            return values | {"answer": keyword or None}
        if answer == values.get("category_name"):
            return values | {"answer": Answer.YES}
        return values | {"answer": Answer.NO, "correct_category_name": answer}

    @field_validator("file_name")
    @classmethod
    def _normalize_separators(cls, file_name: str) -> str:
        return file_name.replace("\\", "/").removeprefix("./")

    @field_validator("format")
    @classmethod
    def _check_format(cls, version: int) -> int:
        if version != FORMAT_VERSION:
            raise ValueError(f"this balgap reads format {FORMAT_VERSION}, so upgrade balgap")
        return version

    @model_validator(mode="after")
    def _check_correction(self) -> Self:
        if self.correct_category_name and self.answer is not Answer.NO:
            raise ValueError('correct_category_name requires the answer "no"')
        return self

    @property
    def key(self) -> EntryKey:
        """Equal for two entries about the same box."""
        return self.file_name, self.bbox

    @property
    def xyxy(self) -> tuple[float, float, float, float]:
        """The box as left, top, right and bottom."""
        left, top, width, height = self.bbox
        return left, top, left + width, top + height

    @property
    def confirmed_class(self) -> str | None:
        """The name of the class that the box shows according to the user, if any."""
        return self.category_name if self.answer is Answer.YES else self.correct_category_name or None

    @property
    def is_rejected(self) -> bool:
        """Whether the box shows none of the task's classes according to the user."""
        return self.answer is Answer.NO and not self.correct_category_name

    def to_dict(self) -> dict[str, object]:
        """Return the entry as a JSON object, without the keys that have no value."""
        return self.model_dump(mode="json", exclude_none=True)


def get_default_feedback_path(task: Path) -> Path:
    """Return where the feedback of `task` is by default: in a task directory, or beside a task file or archive.

    Several archives or task files can share a directory, so their feedback files start with their stems.
    """
    if task.is_dir():
        return task / FEEDBACK_FILE_NAME
    return task.with_name(FEEDBACK_FILE_NAME if task.name == TASK_FILE_NAME else f"{task.stem}.{FEEDBACK_FILE_NAME}")


def read_feedback(path: Path) -> list[FeedbackEntry]:
    """Return every entry of the file at `path`, in order. Raises a `BalgapError` that names the first invalid one."""
    try:
        rows = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise BalgapError(f"Cannot read the feedback file {path} as JSON: {error}") from error
    if not isinstance(rows, list):
        raise BalgapError(
            f"{path} holds a {type(rows).__name__}, expected a list of objects with file_name, bbox, category_name "
            "and answer."
        )
    return [_parse_entry(row, f"{path}, entry {index}") for index, row in enumerate(rows, 1)]


def select_latest_answers(entries: Iterable[FeedbackEntry]) -> list[FeedbackEntry]:
    """Return the last answer about each box, leaving out the boxes that are unanswered or skipped."""
    latest_entries = {entry.key: entry for entry in entries if entry.answer is not None}
    return [entry for entry in latest_entries.values() if entry.answer is not Answer.SKIP]


def update_feedback(
    path: Path, transform: Callable[[list[FeedbackEntry]], Sequence[FeedbackEntry]]
) -> list[FeedbackEntry]:
    """Replace the entries of the file at `path` by `transform(entries)`, and return the new entries.

    A missing file has no entries. Concurrent updates are serialized, and the file is on disk when this returns.
    """
    path = path.resolve()
    with FileLock(get_home_directory() / "locks" / f"feedback-{compute_text_digest(str(path))}"):
        entries = list(transform(read_feedback(path) if path.exists() else []))
        lines = ",\n".join(f"  {format_json(entry.to_dict())}" for entry in entries)
        write_durably(path, f"[\n{lines}\n]\n".encode())
    return entries


def write_durably(path: Path, content: bytes) -> None:
    """Replace the file at `path` atomically, and flush it to disk."""
    temporary_path = path.with_name(f".{path.name}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            temporary_path.chmod(path.stat().st_mode)
        temporary_path.replace(path)
    except OSError as error:
        raise BalgapError(f"Cannot write {path}: {error.strerror}.") from error
    with suppress(OSError):  # Windows and some network file systems cannot flush a directory
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _parse_entry(row: object, location: str) -> FeedbackEntry:
    """Validate one JSON object of a feedback file. An error message names it by `location`."""
    try:
        return FeedbackEntry.model_validate(row)
    except ValidationError as error:
        detail = error.errors()[0]
        field_name = ".".join(map(str, detail["loc"])) or "entry"
        raise BalgapError(f"{location}: {field_name}: {detail['msg']} (got {detail['input']!r}).") from None
