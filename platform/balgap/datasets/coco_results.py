"""Writes and reads `detections.json`: COCO's results format, with names beside the ids."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from balgap.datasets.annotations import MatchedLabels, list_class_names
from balgap.datasets.box_validation import check_pixel_units
from balgap.datasets.class_names import normalize_class_name
from balgap.datasets.coco_ids import parse_coco_id
from balgap.datasets.image_index import ImageIndex
from balgap.datasets.segmentations import decode_segmentations
from balgap.datasets.task import Sample
from balgap.structures import Detections, LabelledSet, RunLengthEncoding, as_boxes
from balgap_registry.errors import BalgapError

DETECTIONS_FILE_NAME = "detections.json"

type _Entry = Mapping[str, Any]
"""An object of a results file, as parsed from JSON and not yet validated."""


class DetectionEntry(TypedDict):
    """A COCO result without the keys that identify its image."""

    category_id: int
    category_name: str
    bbox: list[float]
    """Left, top, width and height in pixels."""
    score: float
    segmentation: NotRequired[RunLengthEncoding]
    track_id: NotRequired[int | None]


class CocoResult(DetectionEntry):
    """One detection in `detections.json`."""

    image_id: int | str
    file_name: str


def serialize_detections(
    detections: Detections, image_id: int | str, file_name: str, class_ids: Mapping[str, int], classes: Sequence[str]
) -> Iterator[CocoResult]:
    """Yield one COCO result for each of an image's detections."""
    for entry in iterate_entries(detections, class_ids, classes):
        yield {"image_id": image_id, "file_name": file_name, **entry}


def iterate_entries(
    detections: Detections, class_ids: Mapping[str, int], classes: Sequence[str]
) -> Iterator[DetectionEntry]:
    """Yield an entry for each detection, with `segmentation` as RLE if the detections have masks."""
    columns = zip(detections.boxes.tolist(), detections.classes, detections.scores.tolist(), strict=True)
    for index, ((left, top, right, bottom), label, score) in enumerate(columns):
        entry: DetectionEntry = {
            "category_id": class_ids[classes[label]],
            "category_name": classes[label],
            "bbox": [round(value, 2) for value in (left, top, right - left, bottom - top)],
            "score": round(score, 7),
        }
        if detections.masks is not None:
            entry["segmentation"] = detections.masks.encode_rle(index)
        yield entry


def read_coco_results(path: Path, test_set: MatchedLabels) -> tuple[list[Detections], list[str]]:
    """Read a COCO results file. Returns the detections of each test image, and notes on those left out.

    Names take precedence over ids. Raises `BalgapError` if the file was thresholded, since its AP would be too low,
    or if an id has no certain meaning for these labels. Masks are read only if the labels have masks too.
    """
    label_by_name = {normalize_class_name(name): label for label, name in enumerate(test_set.classes)}
    image_resolver = _ImageResolver(test_set)
    rows_by_image: list[list[tuple[float, ...]]] = [[] for _ in test_set.samples]
    segmentations_by_image: list[list[object]] = [[] for _ in test_set.samples]
    skipped_classes: Counter[str] = Counter()
    try:
        results = json.loads(path.read_bytes())
        if not isinstance(results, list) or not all(isinstance(entry, dict) for entry in results):
            raise ValueError("expected a list of detections")
        _check_unthresholded(results, path)
        for entry, class_name in zip(results, _resolve_class_names(results, test_set.dataset), strict=True):
            left, top, width, height, score = _parse_values(entry)
            label = label_by_name.get(normalize_class_name(class_name))
            if label is None:
                skipped_classes[class_name] += 1
            else:
                row = (left, top, left + width, top + height, label, score)
                image_index = image_resolver.find_index(entry)
                rows_by_image[image_index].append(row)
                segmentations_by_image[image_index].append(entry.get("segmentation"))
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        reason = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise BalgapError(f"Cannot read {path} as COCO results: {reason}.") from error
    if results and not any(rows_by_image):
        raise BalgapError(f"No class in {path} is one of the test set's: {', '.join(test_set.classes)}.")
    check_pixel_units([row[:4] for rows in rows_by_image for row in rows], path)

    detections = [_create_detections(rows) for rows in rows_by_image]
    notes = []
    if skipped_classes:
        names = ", ".join(sorted(skipped_classes))
        notes.append(f"{skipped_classes.total()} detections of classes that are not scored were left out: {names}.")
    has_true_masks = any(annotation.segmentation for sample in test_set.samples for annotation in sample.annotations)
    if has_true_masks and any(map(any, segmentations_by_image)):
        try:
            detections = list(map(_attach_masks, detections, segmentations_by_image, test_set.samples, strict=True))
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            reason = f"a mask lacks {error}" if isinstance(error, KeyError) else error
            notes.append(f"Mask AP is not reported, since in {path.name} {reason}.")
    return detections, notes


def _attach_masks(detections: Detections, segmentations: Sequence[object], sample: Sample) -> Detections:
    if not all(segmentations):
        raise ValueError("only some entries have a `segmentation`")
    image_size = (sample.image_file.width, sample.image_file.height)
    return replace(detections, masks=decode_segmentations(segmentations, image_size))


def _create_detections(rows: Sequence[tuple[float, ...]]) -> Detections:
    """Build detections from rows of left, top, right, bottom, class index and score."""
    table = np.array(rows, float).reshape(-1, 6)
    return Detections(as_boxes(table[:, :4]), table[:, 4].astype(np.int64), table[:, 5].astype(np.float32))


def _check_unthresholded(results: Sequence[_Entry], path: Path) -> None:
    """Raise if an entry states a positive `score_threshold`, since the file's AP would be too low."""
    threshold = max((float(entry.get("score_threshold") or 0) for entry in results), default=0)
    if threshold > 0:
        raise BalgapError(
            f"{path} has only the detections above the score threshold {threshold:g}, so its AP would be too low. "
            "Write it with `balgap predict --threshold 0`, or use `balgap evaluate --model`."
        )


def _parse_values(entry: _Entry) -> list[float]:
    """Return x, y, width, height and score."""
    values = [*(entry["bbox"] or ()), entry["score"]]
    if len(values) != 5 or any(value in (None, "") or not math.isfinite(float(value)) for value in values):
        raise ValueError(f"an entry has bbox {entry['bbox']} and score {entry['score']}; expected 4 numbers and 1")
    return [float(value) for value in values]


def _resolve_class_names(results: Sequence[_Entry], dataset: LabelledSet) -> list[str]:
    """Return each entry's `category_name`, or else the class that its `category_id` stands for."""
    references = [
        parse_coco_id(entry["category_id"]) if entry.get("category_name") in (None, "") else str(entry["category_name"])
        for entry in results
    ]
    category_ids = {reference for reference in references if isinstance(reference, int) and reference >= 0}
    name_by_id = _map_category_ids(category_ids, dataset) if category_ids else {}
    return [
        name_by_id.get(reference, f"category_id {reference}") if isinstance(reference, int) else reference
        for reference in references
    ]


def _map_category_ids(category_ids: set[int], dataset: LabelledSet) -> dict[int, str]:
    """Return class names by id: the labels' own ids, or positions in their class list where the base is certain."""
    remedy = "Add `category_name` to each entry"
    if dataset.ids:
        name_by_id = {class_id: name for name, class_id in dataset.ids.items()}
        if 0 in category_ids and 0 not in name_by_id:
            raise ValueError(f"its category ids start at 0, and those of the labels at {min(name_by_id)}. {remedy}")
        return name_by_id
    if dataset.class_indices:
        indices = set(dataset.class_indices.values())
        bases = [base for base in (0, 1) if {category_id - base for category_id in category_ids} <= indices]
        if len(bases) != 1:
            raise ValueError(
                f"its category ids {sorted(category_ids)} do not show whether they count the "
                f"{len(indices)} classes of the labels from 0 or from 1. {remedy}"
            )
        return {index + bases[0]: name for name, index in dataset.class_indices.items()}
    names = list_class_names(dataset)
    if len(names) == len(category_ids) == 1:
        return dict(zip(category_ids, names, strict=True))
    raise ValueError(f"it has only category ids, and the labels have no ids or class order to match them. {remedy}")


class _ImageResolver:
    """Finds the test image that a result entry refers to."""

    def __init__(self, test_set: MatchedLabels) -> None:
        self._paths = [image.path for image in test_set.dataset.photos]
        self._image_index = ImageIndex(self._paths)
        self._index_by_path = {path: index for index, path in enumerate(self._paths)}
        self._index_by_name = {sample.name: index for index, sample in enumerate(test_set.samples)}
        self._index_by_id = {
            parse_coco_id(image.id): index
            for index, image in enumerate(test_set.dataset.photos)
            if image.id is not None
        }
        self._indices_by_number: defaultdict[int, list[int]] = defaultdict(list)
        for index, path in enumerate(self._paths):
            if path.stem.isdecimal():
                self._indices_by_number[int(path.stem)].append(index)

    def find_index(self, entry: _Entry) -> int:
        """Match `file_name`, else the labels' own image id, else the file's stem, which tools use as an id."""
        if entry.get("file_name"):
            return self._find_by_name(str(entry["file_name"]))
        image_id = parse_coco_id(entry["image_id"])
        if image_id in self._index_by_id:
            return self._index_by_id[image_id]
        if isinstance(image_id, str):
            return self._find_by_name(image_id)
        indices = [] if self._index_by_id else self._indices_by_number[image_id]
        if "scene_id" in entry:  # as in BOP's results, where each scene numbers its own frames
            indices = [index for index in indices if f"{int(entry['scene_id']):06}" in self._paths[index].parts]
        if len(indices) != 1:
            raise ValueError(f"image_id {image_id} does not identify a test image. Add `file_name` to each entry")
        return indices[0]

    def _find_by_name(self, name: str) -> int:
        """Return the index of the test image with the file name `name`. Raises `ValueError` unless one matches."""
        if name not in self._index_by_name:
            try:
                self._index_by_name[name] = self._index_by_path[self._image_index.find_by_name(name)]
            except BalgapError as error:
                raise ValueError(f"{name!r} does not name exactly one test image") from error
        return self._index_by_name[name]
