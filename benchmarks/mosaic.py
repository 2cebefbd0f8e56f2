"""Compares detection in 4000x3000 mosaics of 25 labelled images with detection in the same images one by one.

    python -m benchmarks.mosaic MODEL LABELLED_DIRECTORY [--min-object-size PIXELS] [--fast] [--memory]

Objects are counted at the model's threshold and an IoU of 0.5. `--memory` also measures the peak memory of
`balgap predict` on a 48-megapixel copy of the first mosaic. The result is printed as JSON.
"""

import argparse
import json
import resource
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np

import balgap
from balgap.datasets.annotations import match_labels, read_labels
from balgap.datasets.task import Sample
from balgap.imaging.geometry import box_iou, compute_box_areas, compute_box_intersections
from balgap.imaging.io import read_image, write_image
from balgap.imaging.transforms import scale, shrink
from balgap.imaging.visualization import BACKGROUND_GRAY_LEVEL, spread
from balgap.models.model import Model
from balgap.structures import Detections, Image, Labels
from balgap.structures.drawing import draw_detections
from balgap_registry.plugin_registry import PluginRegistry
from benchmarks.timing import time_command

CELL_SIZE = (800, 600)
MEMORY_IMAGE_LONG_SIDE = 8000
MATCH_IOU_THRESHOLD = 0.5
FRAGMENT_CONTAINMENT = 0.8
PICTURE_SIZE = 2000


@dataclass(frozen=True)
class LabelledImage:
    """An image with labels in its pixels."""

    image: Image
    labels: Labels


def read_cell(sample: Sample) -> LabelledImage:
    """Return the sample, scaled to fit a cell of the mosaic."""
    file = sample.image_file
    factor = min(CELL_SIZE[0] / file.width, CELL_SIZE[1] / file.height)
    return LabelledImage(scale(read_image(file.path), factor), sample.create_labels(factor))


def build_mosaic(cells: Sequence[LabelledImage], grid_size: int) -> LabelledImage:
    """Arrange `cells` in a grid of `grid_size` rows and columns."""
    image = np.full((grid_size * CELL_SIZE[1], grid_size * CELL_SIZE[0], 3), BACKGROUND_GRAY_LEVEL, np.uint8)
    boxes = []
    for index, cell in enumerate(cells):
        row, column = divmod(index, grid_size)
        left, top = column * CELL_SIZE[0], row * CELL_SIZE[1]
        image[top : top + cell.image.shape[0], left : left + cell.image.shape[1]] = cell.image
        boxes.append(cell.labels.boxes + np.array([left, top] * 2, np.float32))
    return LabelledImage(image, Labels(np.concatenate(boxes), np.concatenate([cell.labels.classes for cell in cells])))


def count_outcomes(detections: Detections, labels: Labels) -> Counter[str]:
    """Count the objects, and the detections by outcome.

    A duplicate is a further detection of a detected object: a second match, or a box of its class inside it.
    """
    is_same_class = detections.classes[:, None] == labels.classes
    ious = box_iou(detections.boxes, labels.boxes) * is_same_class
    areas = compute_box_areas(detections.boxes).clip(min=1)
    containments = compute_box_intersections(detections.boxes, labels.boxes) / areas[:, None] * is_same_class
    is_detected = np.zeros(len(labels.boxes), bool)
    unmatched_indices = []
    for index in range(len(detections)):
        available_ious = ious[index] * ~is_detected
        if available_ious.max(initial=0) >= MATCH_IOU_THRESHOLD:
            is_detected[available_ious.argmax()] = True
        else:
            unmatched_indices.append(index)
    is_on_object = (ious >= MATCH_IOU_THRESHOLD) | (containments >= FRAGMENT_CONTAINMENT)
    duplicate_count = int((is_on_object & is_detected)[unmatched_indices].any(axis=1).sum())
    return Counter(
        objects=len(labels.boxes),
        true_positives=int(is_detected.sum()),
        duplicates=duplicate_count,
        other_false_positives=len(unmatched_indices) - duplicate_count,
    )


def measure_peak_memory(image: Image, arguments: argparse.Namespace) -> float:
    """Return the peak resident memory, in GB, of `balgap predict` on `image` enlarged to 48 megapixels."""
    factor = MEMORY_IMAGE_LONG_SIDE / image.shape[1]
    flags = ["--fast"] if arguments.fast else []
    if arguments.min_object_size:
        flags += ["--min-object-size", str(round(factor * arguments.min_object_size))]
    with tempfile.TemporaryDirectory() as directory:
        image_path = Path(directory, "large.jpg")
        write_image(image_path, scale(image, factor))
        time_command("predict", arguments.model, image_path, "--out", Path(directory, "output"), *flags)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * bytes_per_unit / 1e9, 2)


def write_picture(path: Path, image: Image, detections: Detections, model: Model) -> None:
    """Write a downscaled copy of `image` with its detections."""
    preview = shrink(image, PICTURE_SIZE)
    write_image(path, draw_detections(preview, detections, model.classes, preview.shape[1] / image.shape[1]))


def run_benchmark(arguments: argparse.Namespace) -> dict[str, object]:
    """Return the outcome counts of both conditions, and the ratio of their recalls."""
    baseline_model = balgap.load(arguments.model, fast=arguments.fast)
    model = balgap.load(arguments.model, fast=arguments.fast, min_object_size=arguments.min_object_size)
    dataset = read_labels(arguments.labels, PluginRegistry.discover())
    samples = match_labels(dataset, arguments.labels, model.classes, {}).samples
    cell_count = arguments.grid_size**2
    single_counts: Counter[str] = Counter()
    mosaic_counts: Counter[str] = Counter()
    result: dict[str, object] = {"one_by_one": single_counts, "mosaic": mosaic_counts}
    selected_samples = spread(samples, arguments.mosaic_count * cell_count)
    for index, batch in enumerate(batched(selected_samples, cell_count, strict=False)):
        cells = [read_cell(sample) for sample in batch]
        mosaic = build_mosaic(cells, arguments.grid_size)
        for cell in cells:
            single_counts.update(count_outcomes(baseline_model.predict(cell.image), cell.labels))
        detections = model.predict(mosaic.image)
        mosaic_counts.update(count_outcomes(detections, mosaic.labels))
        if index == 0 and arguments.picture:
            write_picture(arguments.picture, mosaic.image, detections, model)
        if index == 0 and arguments.memory:
            result["peak_memory_gb"] = measure_peak_memory(mosaic.image, arguments)
    if single_counts["true_positives"]:
        result["recall_ratio"] = round(mosaic_counts["true_positives"] / single_counts["true_positives"], 3)
    return result


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--min-object-size", type=int, help="In the mosaic's pixels. Default: the model's.")
    parser.add_argument("--fast", action="store_true", help="Leave out the postprocessor.")
    parser.add_argument("--memory", action="store_true", help="Measure the peak memory on 48 megapixels.")
    parser.add_argument("--grid-size", type=int, default=5, help="The number of rows and of columns.")
    parser.add_argument("--mosaic-count", type=int, default=1)
    parser.add_argument("--picture", type=Path, help="Write the first mosaic with its detections to this file.")
    return parser.parse_args()


if __name__ == "__main__":
    print(json.dumps(run_benchmark(parse_arguments()), indent=1))
