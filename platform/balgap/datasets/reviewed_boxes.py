"""Matches the answers of a feedback file with a task's target images and classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from balgap.config.request import Request
from balgap.datasets.archives import resolve_input_path
from balgap.datasets.class_names import normalize_class_name
from balgap.datasets.directory_layout import Layout
from balgap.datasets.feedback import (
    FEEDBACK_FILE_NAME,
    FeedbackEntry,
    Source,
    get_default_feedback_path,
    read_feedback,
    select_latest_answers,
)
from balgap.datasets.leaks import LeakDetector
from balgap.datasets.task import ImageFile, ReviewedBox, Task
from balgap.imaging.discovery import normalize_name
from balgap_registry.errors import BalgapError

MIN_HELD_OUT_COUNT = 20
MAX_HELD_OUT_FRACTION = 0.25
"""Beyond `MIN_HELD_OUT_COUNT` answers and this fraction of all, those of the random sample are trained on too."""
MIN_BOX_SIZE = 2
MAX_LISTED_NAMES = 10


def add_feedback(task: Task, layout: Layout, request: Request) -> Task:
    """Return `task` with the answers of `request.feedback`, or else of the task's own feedback file if it has one."""
    path = request.feedback or _find_default_file(request.task)
    if path is None:
        return task
    if request.feedback is None and layout.replaces_target:
        note = (
            f"{path.name} is not used, since --target replaces the images that it is about. To use it, add --feedback."
        )
        return replace(task, notes=(*task.notes, note))
    entries = select_latest_answers(read_feedback(resolve_input_path(path)))
    if not entries:
        return replace(task, notes=(*task.notes, f"{path.name} has no answers yet."))
    reviewed_boxes, notes = match_answers(entries, task, layout, path)
    return replace(task, feedback=reviewed_boxes, notes=(*task.notes, *notes))


def match_answers(
    entries: Sequence[FeedbackEntry], task: Task, layout: Layout, path: Path
) -> tuple[tuple[ReviewedBox, ...], list[str]]:
    """Convert the `entries` of the file `path`, and return them with notes on those that are left out.

    Raises a `BalgapError` if one is about a test image or lies outside its image, or if none can be used.
    """
    image_files = _match_images(entries, task, layout, path)
    labels = {normalize_class_name(name): index for index, name in enumerate(task.classes)}
    labels |= {
        normalize_class_name(alias): labels[normalize_class_name(name)]
        for alias, name in layout.aliases.items()
        if normalize_class_name(name) in labels
    }
    missing_images = [entry.file_name for entry in entries if entry.file_name not in image_files]
    unknown_classes = []
    reviewed_boxes = []
    held_out_budget = max(MIN_HELD_OUT_COUNT, int(MAX_HELD_OUT_FRACTION * len(entries)))
    for entry in entries:
        class_name = entry.confirmed_class or entry.category_name
        if normalize_class_name(class_name) not in labels:
            unknown_classes.append(class_name)
        elif entry.file_name in image_files:
            is_held_out = entry.source is Source.RANDOM and held_out_budget > 0
            held_out_budget -= is_held_out
            box = _create_reviewed_box(entry, image_files[entry.file_name], labels, path)
            reviewed_boxes.append(replace(box, is_held_out=is_held_out))

    reasons = {"images that are not in `target`": missing_images, "classes that the task lacks": unknown_classes}
    notes = [
        f"{len(names)} answers of {path.name} are left out, since they are about {reason}: {_format_names(names)}."
        for reason, names in reasons.items()
        if names
    ]
    if not reviewed_boxes:
        remedy = "Give the --target directory and the classes that it is about, or remove the file."
        raise BalgapError("\n".join([f"No answer of {path} applies to this task. {remedy}", *notes]))
    return tuple(reviewed_boxes), notes


def _find_default_file(task: Path | None) -> Path | None:
    """Return the task's feedback file: where `balgap review` writes it, or else inside the task's archive."""
    if task is None:
        return None
    paths = (get_default_feedback_path(task), resolve_input_path(task) / FEEDBACK_FILE_NAME)
    return next((path for path in paths if path.is_file()), None)


def _match_images(entries: Sequence[FeedbackEntry], task: Task, layout: Layout, path: Path) -> dict[str, ImageFile]:
    """Return the target image of each `file_name` that has one. Raises a `BalgapError` for a test image."""
    file_names = list(dict.fromkeys(entry.file_name for entry in entries))
    image_files = {}
    if layout.target:
        files_by_name = {
            sample.image_file.path.relative_to(layout.target).as_posix(): sample.image_file for sample in task.target
        }
        files_by_key = {normalize_name(name): image_file for name, image_file in files_by_name.items()}
        for name in file_names:
            if image_file := files_by_name.get(name) or files_by_key.get(normalize_name(name)):
                image_files[name] = image_file

    test_names = _find_test_names([name for name in file_names if name not in image_files], task)
    if task.transductive:  # otherwise `target` is known to hold no test image
        leaked_paths = {leak.path for leak in LeakDetector(task).find_leaks(list(image_files.values()))}
        test_names += [name for name, image_file in image_files.items() if image_file.path in leaked_paths]
    if test_names:
        raise BalgapError(
            f"{path} has answers about test images: {_format_names(test_names)}. Expected only target images, or the "
            "score would be false. Remove those answers."
        )
    return image_files


def _find_test_names(file_names: Sequence[str], task: Task) -> list[str]:
    """Return those of `file_names` that are the end of a test image's path, apart from any leading `../`."""
    test_paths = [sample.image_file.path.absolute().as_posix() for sample in task.test]
    endings = {name: "/" + name.rpartition("../")[2].lstrip("/") for name in file_names}
    return [name for name, ending in endings.items() if any(test_path.endswith(ending) for test_path in test_paths)]


def _create_reviewed_box(
    entry: FeedbackEntry, image_file: ImageFile, labels: Mapping[str, int], path: Path
) -> ReviewedBox:
    """Clip `entry` to its image, and map its class names by `labels`. `path` is the feedback file."""
    left, top, right, bottom = entry.xyxy
    left, top, right, bottom = (
        max(left, 0.0),
        max(top, 0.0),
        min(right, image_file.width),
        min(bottom, image_file.height),
    )
    if min(right - left, bottom - top) <= 0 or max(right, bottom) <= MIN_BOX_SIZE:
        raise BalgapError(
            f"{path} has the bbox {list(entry.bbox)} for {entry.file_name}, which is {image_file.width}x"
            f"{image_file.height}. Expected left, top, width and height in pixels inside it. Correct or remove it."
        )
    label = labels[normalize_class_name(entry.confirmed_class)] if entry.confirmed_class else -1
    predicted_label = labels.get(normalize_class_name(entry.category_name), label)
    match entry.segmentation:
        case {"counts": str(counts), "size": size} if size == [image_file.height, image_file.width]:
            encoded_mask = counts
        case _:
            encoded_mask = ""
    return ReviewedBox(image_file, (left, top, right, bottom), predicted_label, label, encoded_mask=encoded_mask)


def _format_names(names: Sequence[str]) -> str:
    distinct_names = list(dict.fromkeys(names))
    return ", ".join(distinct_names[:MAX_LISTED_NAMES]) + (", ..." if len(distinct_names) > MAX_LISTED_NAMES else "")
