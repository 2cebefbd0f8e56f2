"""Samples the 32x32 patches between which the H-divergence is measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from balgap.imaging.geometry import compute_box_intersections
from balgap.structures import Boxes, Scene

PATCH_SIZE = 32
MAX_BACKGROUND_COVERAGE = 0.1
"""Of a background patch, by all boxes together. The paper's IoU rule would pass a patch deep inside a large box."""
MIN_OBJECT_COVERAGE = 0.97
"""Of an "object" patch, by instance masks."""


@dataclass(frozen=True)
class Patches:
    """N patches of one domain."""

    pixels: NDArray[np.uint8]
    """N x 32 x 32 x 3."""
    groups: NDArray[np.int64]
    """The group of each patch's scene. A group is never split between training and evaluation."""


def sample_patches(scenes: Sequence[Scene], regions: Sequence[str], count: int, rng: Generator) -> dict[str, Patches]:
    """Sample up to `count` patches of each of `regions`.

    "fg" lies inside a box, and "bg" outside all boxes. "object" lies on the object's own pixels where a scene has
    masks, and otherwise in the middle of its box.
    """
    patches_per_scene = 2 * math.ceil(count / len(scenes))
    pixels: dict[str, list[NDArray[np.uint8]]] = {region: [] for region in regions}
    groups: dict[str, list[int]] = {region: [] for region in regions}
    for scene in scenes:
        for region in regions:
            origins = _sample_region_origins(scene, region, 4 * patches_per_scene, rng)
            for x, y in origins[:patches_per_scene].tolist():
                pixels[region].append(scene.image[y : y + PATCH_SIZE, x : x + PATCH_SIZE].copy())
                groups[region].append(scene.group)
    keep_indices = {region: rng.permutation(len(groups[region]))[:count] for region in regions}
    return {
        region: Patches(
            np.array(pixels[region], np.uint8).reshape(-1, PATCH_SIZE, PATCH_SIZE, 3)[keep_indices[region]],
            np.array(groups[region], np.int64)[keep_indices[region]],
        )
        for region in regions
    }


def _sample_region_origins(scene: Scene, region: str, attempt_count: int, rng: Generator) -> NDArray[np.int64]:
    """Return the top left (x, y) of those among `attempt_count` random patches that lie in `region`."""
    height, width = scene.image.shape[:2]
    boxes = scene.labels.boxes.clip(0, (width, height, width, height))
    if region == "bg":
        origins = _sample_origins_in_boxes(np.array([[0, 0, width, height]], np.float32), attempt_count, rng)
        patch_boxes = np.hstack([origins, origins + PATCH_SIZE]).astype(np.float32)
        covered_areas = compute_box_intersections(patch_boxes, np.concatenate([boxes, scene.labels.ignored])).sum(
            axis=1
        )
        return origins[covered_areas <= MAX_BACKGROUND_COVERAGE * PATCH_SIZE**2]
    if region == "fg":
        return _sample_origins_in_boxes(boxes, attempt_count, rng)
    if scene.instances is None:
        box_sizes = boxes[:, 2:] - boxes[:, :2]
        margins = np.minimum(box_sizes / 5, np.clip(box_sizes - PATCH_SIZE - 2, 0, None) / 2)
        return _sample_origins_in_boxes(boxes + np.hstack([margins, -margins]), attempt_count, rng)
    is_object = (scene.instances > 0) & (scene.instances < 255)
    origins = _sample_origins_in_boxes(boxes, attempt_count, rng)
    coverages = np.array([is_object[y : y + PATCH_SIZE, x : x + PATCH_SIZE].mean() for x, y in origins])
    return origins[coverages > MIN_OBJECT_COVERAGE]


def _sample_origins_in_boxes(boxes: Boxes, count: int, rng: Generator) -> NDArray[np.int64]:
    """Return the top left (x, y) of `count` patches, each inside a random box; none if no box can hold a patch."""
    min_origins = np.ceil(boxes[:, :2]).astype(np.int64)
    max_origins = np.floor(boxes[:, 2:]).astype(np.int64) - PATCH_SIZE
    box_indices = np.flatnonzero((max_origins >= min_origins).all(axis=1))
    if len(box_indices):
        box_indices = rng.choice(box_indices, count)
    return rng.integers(min_origins[box_indices], max_origins[box_indices], endpoint=True)
