"""Finds the candidates about which a user can be asked: one detection for each object in a target image."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from balgap.datasets.feedback import EntryKey, FeedbackEntry
from balgap.datasets.leaks import LeakDetector
from balgap.imaging.geometry import box_iou
from balgap.imaging.io import image_size, read_image
from balgap.imaging.transforms import resize
from balgap.structures import Image, ImageSize, Mask
from balgap.workflows.review_inputs import ReviewInputs
from balgap_registry.errors import BalgapError

MIN_SCORE_FRACTION = 0.04
"""A candidate's minimum score, as a fraction of the model's threshold."""
MAX_CANDIDATES_PER_IMAGE = 100
MIN_BOX_SIZE = 2
SAME_OBJECT_IOU = 0.6
DESCRIPTOR_SIZE = 8
DESCRIPTOR_IMAGE_SIZE = 640
OUTLINE_TOLERANCE = 0.002
"""The largest deviation of an outline from its mask, as a fraction of the mask's longer side."""

type Descriptor = NDArray[np.float32]
"""A box's RGB thumbnail, scaled so that a Euclidean distance is the RMS difference of values from 0 to 1."""
type Outline = list[list[list[int]]]
"""Polygons of (x, y) points, including those of holes."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A detection that can become a question."""

    entry: FeedbackEntry
    """Has no answer and no source."""
    score: float
    runner_up_score: float
    """The highest score of another class for the same object."""
    descriptor: Descriptor
    outline: Outline


class CandidateFinder:
    """Runs the model on single target images."""

    def __init__(self, inputs: ReviewInputs) -> None:
        self._inputs = inputs
        self._leak_detector = LeakDetector(inputs.graph.task) if inputs.graph.task.test else None
        self._leak_lock = Lock()
        self._is_test_image: dict[str, bool] = {}

    def list_file_names(self) -> list[str]:
        """Return the target images in a seeded random order, so that any prefix is a uniform sample."""
        file_names = list(self._inputs.target_paths)
        return [
            file_names[index] for index in np.random.default_rng(self._inputs.graph.seed).permutation(len(file_names))
        ]

    def check_image(self, file_name: str) -> None:
        """Raise a `BalgapError` if the target image `file_name` is a test image or a copy of one."""
        if self._leak_detector is None:
            return
        with self._leak_lock:
            if file_name not in self._is_test_image:
                test_path = self._leak_detector.find_test_image(self._inputs.target_paths[file_name])
                self._is_test_image[file_name] = test_path is not None
        if self._is_test_image[file_name]:
            raise BalgapError(f"{file_name} is a copy of a test image.")

    def find_candidates(self, file_name: str) -> list[Candidate]:
        """Return the candidates in an image, best first. Raises a `BalgapError` for an unreadable or a test image."""
        self.check_image(file_name)
        inputs = self._inputs
        path = inputs.target_paths[file_name]
        detections = inputs.model.predict(path, MIN_SCORE_FRACTION * inputs.model.threshold).sort_by_score()
        is_task_class = np.array([name is not None for name in inputs.class_names])[detections.classes]
        box_sizes = detections.boxes[:, 2:] - detections.boxes[:, :2]
        detections = detections[is_task_class & (box_sizes >= MIN_BOX_SIZE).all(axis=1)]
        image, full_size = read_image(path, DESCRIPTOR_IMAGE_SIZE), image_size(path)

        candidates: list[Candidate] = []
        is_suppressed = np.zeros(len(detections), bool)
        for index, (box, class_index) in enumerate(zip(detections.boxes, detections.classes, strict=True)):
            if is_suppressed[index] or len(candidates) == MAX_CANDIDATES_PER_IMAGE:
                continue
            is_same_object = box_iou(box[None], detections.boxes)[0] >= SAME_OBJECT_IOU
            runner_up_scores = detections.scores[is_same_object & ~is_suppressed & (detections.classes != class_index)]
            is_suppressed |= is_same_object
            outline: Outline = []
            if detections.masks is not None:
                left, top, mask = detections.masks.get_crop(index)
                outline = trace_outline(mask, (left, top))
            score = round(float(detections.scores[index]), 4)
            entry = FeedbackEntry(
                file_name=file_name,
                bbox=convert_to_bbox([float(value) for value in box]),
                category_name=inputs.class_names[int(class_index)] or "",
                score=score,
                model_id=inputs.model_id,
                segmentation=dict(detections.masks.encode_rle(index)) if detections.masks and outline else None,
            )
            descriptor = compute_descriptor(image, full_size, entry.xyxy)
            candidates.append(Candidate(entry, score, float(runner_up_scores.max(initial=0)), descriptor, outline))
        return candidates

    def describe_entries(self, entries: Iterable[FeedbackEntry]) -> dict[EntryKey, Descriptor]:
        """Return the descriptor of each answered entry whose image is a readable target image."""
        entries_by_image: dict[str, list[FeedbackEntry]] = {}
        for entry in entries:
            if entry.answer is not None and entry.file_name in self._inputs.target_paths:
                entries_by_image.setdefault(entry.file_name, []).append(entry)
        descriptors: dict[EntryKey, Descriptor] = {}
        for file_name, image_entries in entries_by_image.items():
            path = self._inputs.target_paths[file_name]
            try:
                image, full_size = read_image(path, DESCRIPTOR_IMAGE_SIZE), image_size(path)
            except BalgapError:
                continue
            descriptors |= {entry.key: compute_descriptor(image, full_size, entry.xyxy) for entry in image_entries}
        return descriptors


def convert_to_bbox(xyxy: Sequence[float]) -> tuple[float, float, float, float]:
    """Convert a box to COCO's left, top, width and height, in tenths of a pixel."""
    left, top, right, bottom = (round(value, 1) for value in xyxy)
    return left, top, round(right - left, 1), round(bottom - top, 1)


def crop_region(image: Image, full_size: ImageSize, xyxy: Sequence[float]) -> Image:
    """Return at least one pixel of `image`, a downscaled copy, for a box in the pixels of an image of `full_size`."""
    height, width = image.shape[:2]
    left, top, right, bottom = np.multiply(xyxy, np.tile(np.divide((width, height), full_size), 2)).tolist()
    left, top = min(max(0, round(left)), width - 1), min(max(0, round(top)), height - 1)
    return image[top : max(top + 1, round(bottom)), left : max(left + 1, round(right))]


def compute_descriptor(image: Image, full_size: ImageSize, xyxy: Sequence[float]) -> Descriptor:
    """Return the descriptor of a box. The arguments are those of `crop_region`."""
    thumbnail = resize(crop_region(image, full_size, xyxy), DESCRIPTOR_SIZE, DESCRIPTOR_SIZE)
    return thumbnail.ravel().astype(np.float32) / np.float32(255 * math.sqrt(thumbnail.size))


def trace_outline(mask: Mask, offset: tuple[int, int] = (0, 0)) -> Outline:
    """Return the simplified contours of `mask`, shifted by `offset`."""
    import cv2

    if not mask.any():
        return []
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=offset)
    tolerance = max(0.7, OUTLINE_TOLERANCE * max(mask.shape))
    polygons = [cv2.approxPolyDP(contour, tolerance, closed=True).reshape(-1, 2).tolist() for contour in contours]
    return [polygon for polygon in polygons if len(polygon) > 2]
