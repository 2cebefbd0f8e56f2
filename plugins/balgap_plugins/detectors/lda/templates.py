"""Collects each class's positive windows, and clusters them into templates."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

if TYPE_CHECKING:
    from balgap import Context, Scene
    from balgap_plugins.detectors.lda.features import Dinov2Features, GridShape, HogFeatures

TEMPLATE_SHAPES = ((8, 4), (7, 5), (6, 6), (5, 7), (4, 8))
MAX_POSITIVES_PER_CLASS = 1000
MIN_MEAN_CLUSTER_SIZE = 8
KMEANS_ITERATIONS = 20


def find_nearest_shape(box: Sequence[float]) -> GridShape:
    """Return the template shape whose aspect ratio is nearest to that of an xyxy box."""
    aspect_ratio = max(box[3] - box[1], 1) / max(box[2] - box[0], 1)
    return min(TEMPLATE_SHAPES, key=lambda shape: abs(np.log(shape[0] / shape[1] / aspect_ratio)))


def collect_positives(
    scenes: Sequence[Scene], features: HogFeatures | Dinov2Features, class_count: int, ctx: Context
) -> list[dict[GridShape, Tensor]]:
    """Return, for each class and template shape, the N x channels x rows x columns features of its boxes."""
    positives: list[defaultdict[GridShape, list[Tensor]]] = [defaultdict(list) for _ in range(class_count)]
    counts = Counter[int]()
    for index in ctx.steps(len(scenes)):
        scene = scenes[index]
        is_needed = np.array([counts[label] < MAX_POSITIVES_PER_CLASS for label in scene.labels.classes.tolist()], bool)
        boxes = scene.labels.boxes[is_needed]
        labels = scene.labels.classes[is_needed].tolist()
        shapes = [find_nearest_shape(box) for box in boxes.tolist()]
        windows = features.extract_windows(scene.image, boxes, shapes)
        for label, shape, window in zip(labels, shapes, windows, strict=True):
            positives[label][shape].append(window)
        counts.update(labels)
    return [{shape: torch.stack(windows) for shape, windows in by_shape.items()} for by_shape in positives]


def cluster_positives(
    whitened: Mapping[GridShape, Tensor], max_cluster_count: int, rng: Generator
) -> list[tuple[GridShape, Tensor]]:
    """Return the shape and mean of each cluster. Shapes get clusters in proportion to their numbers of positives."""
    if not whitened:
        return []
    cluster_counts = Counter[tuple[int, int]]()
    for _ in range(max_cluster_count):
        shape = max(whitened, key=lambda shape: len(whitened[shape]) / (cluster_counts[shape] + 1))
        if not cluster_counts or len(whitened[shape]) >= MIN_MEAN_CLUSTER_SIZE * (cluster_counts[shape] + 1):
            cluster_counts[shape] += 1
    return [
        (shape, mean) for shape, count in cluster_counts.items() for mean in _run_kmeans(whitened[shape], count, rng)
    ]


def _run_kmeans(points: Tensor, cluster_count: int, rng: Generator) -> Tensor:
    """Return the means of the non-empty clusters of spherical k-means.

    A point is compared with its own cluster's mean without itself; in high dimensions none would move otherwise.
    """
    assignments = torch.from_numpy(rng.permutation(len(points)) % cluster_count)
    for _ in range(KMEANS_ITERATIONS):
        membership = functional.one_hot(assignments, cluster_count).float()
        cluster_sums = membership.mT @ points
        self_products = points.square().sum(dim=1, keepdim=True) * membership
        products = points @ cluster_sums.mT
        squared_norms = cluster_sums.square().sum(dim=1) - 2 * products * membership + self_products
        similarities = (products - self_products) / squared_norms.clamp(min=1e-6).sqrt()
        # Updating a random half of the points prevents two clusters from oscillating.
        is_updated = torch.from_numpy(rng.random(len(points)) < 0.5)
        assignments = torch.where(is_updated, similarities.argmax(dim=1), assignments)
    return torch.stack([points[assignments == cluster].mean(dim=0) for cluster in assignments.unique()])
