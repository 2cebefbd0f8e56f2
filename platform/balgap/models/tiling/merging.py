"""Merges the detections of overlapping tiles into one detection per object."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from balgap.imaging.geometry import box_iou, compute_box_areas, compute_box_intersections
from balgap.models.tiling.layout import Window
from balgap.structures import Boxes, Detections, ImageSize, as_boxes

BORDER_MARGIN = 0.015
"""A box this close to a tile's border, as a fraction of the tile's long side, counts as truncated by it."""
RELIABLE_SIZE_FRACTION = 1 / 8
"""Below this fraction of its tile's long side, a box is less accurate than the same object's in a smaller tile."""
DUPLICATE_IOU_THRESHOLD = 0.5
CONFLICT_OVERLAP_THRESHOLD = 0.7
MAX_FRAGMENT_FRACTION = 0.75
"""A detection is a fragment of an object only if its tile shows at most this fraction of the object's box."""
COMPARABLE_SCORE_RATIO = 0.5
"""A detection overrules one from another tile only if it has at least this fraction of that one's score."""
MAX_SCORE_DECAY = 0.9


@dataclass(frozen=True)
class Tile:
    """A window of an image with its detections, which are in the whole image's pixels."""

    window: Window
    detections: Detections

    @property
    def long_side(self) -> int:
        """The window's longer side in pixels."""
        left, top, right, bottom = self.window
        return max(right - left, bottom - top)


@dataclass(frozen=True)
class _Cluster:
    """The detections of one object in several tiles."""

    index: int
    """The detection that provides the box and the mask."""
    scores_by_tile: dict[int, float]


def compute_long_sides(boxes: Boxes) -> NDArray[np.float32]:
    """Return the longer side of each xyxy box, which is the measure of an object's size."""
    return (boxes[:, 2:] - boxes[:, :2]).max(axis=1)


def merge_tiles(tiles: Sequence[Tile], image_size: ImageSize, max_count: int) -> Detections:
    """Return at most `max_count` detections, best first, without truncated boxes, fragments and duplicates.

    Each tile must already be free of duplicates: two detections that one tile reports are two objects.
    """
    tiles = [_remove_truncated(tile, image_size) for tile in tiles]
    tiles = _remove_fragments(tiles)
    nonempty_tiles = [tile for tile in tiles if len(tile.detections)]
    if not nonempty_tiles:
        return tiles[0].detections
    detections = Detections.concatenate([tile.detections for tile in nonempty_tiles])
    tile_indices = np.repeat(np.arange(len(tiles)), [len(tile.detections) for tile in tiles])
    tile_sides = np.array([tile.long_side for tile in tiles])[tile_indices]

    clusters = _cluster_duplicates(detections, tile_indices, tile_sides)
    clusters.sort(key=lambda cluster: -max(cluster.scores_by_tile.values()))
    # Conflicts only lower scores, so a surplus of clusters is enough to fill `max_count`.
    clusters = clusters[: 2 * max_count]
    scores = np.array([max(cluster.scores_by_tile.values()) for cluster in clusters], np.float32)
    merged = replace(detections[np.array([cluster.index for cluster in clusters])], scores=scores)
    return _decay_conflicts(merged, clusters, tiles).sort_by_score()[:max_count]


def _remove_truncated(tile: Tile, image_size: ImageSize) -> Tile:
    """Remove the boxes that reach a border of the tile inside the image. Another tile shows those objects whole."""
    is_inner_border = np.not_equal(tile.window, (0, 0, *image_size))
    border_distances = (tile.detections.boxes - tile.window) * (1, 1, -1, -1)
    is_truncated = (is_inner_border & (border_distances < BORDER_MARGIN * tile.long_side)).any(axis=1)
    return replace(tile, detections=tile.detections[~is_truncated])


def _remove_fragments(tiles: Sequence[Tile]) -> list[Tile]:
    """Remove each box that matches the part, inside its tile, of a larger detection of its class in another tile.

    These are truncated objects whose predicted box ends before the tile's border.
    """
    all_detections = Detections.concatenate([replace(tile.detections, masks=None) for tile in tiles])
    areas = compute_box_areas(all_detections.boxes)
    remaining_tiles = []
    for tile in tiles:
        detections = tile.detections
        visible_boxes = all_detections.boxes.clip(tile.window[:2] * 2, tile.window[2:] * 2).astype(np.float32)
        visible_areas = compute_box_areas(visible_boxes)
        is_cut = (visible_areas > 0) & (visible_areas <= MAX_FRAGMENT_FRACTION * areas)
        is_fragment = box_iou(detections.boxes, visible_boxes[is_cut]) >= CONFLICT_OVERLAP_THRESHOLD
        is_fragment &= detections.classes[:, None] == all_detections.classes[is_cut]
        is_fragment &= COMPARABLE_SCORE_RATIO * detections.scores[:, None] <= all_detections.scores[is_cut]
        remaining_tiles.append(replace(tile, detections=detections[~is_fragment.any(axis=1)]))
    return remaining_tiles


def _cluster_duplicates(
    detections: Detections, tile_indices: NDArray[np.int64], tile_sides: NDArray[np.int64]
) -> list[_Cluster]:
    """Group overlapping detections of one class, at most one from each tile, under the most reliable of them."""
    boxes = detections.boxes
    reliabilities = np.minimum(1, compute_long_sides(boxes) / (RELIABLE_SIZE_FRACTION * tile_sides))
    is_unassigned = np.ones(len(detections), bool)
    clusters = []
    for index in np.lexsort((tile_sides, -detections.scores * reliabilities)).tolist():
        if not is_unassigned[index]:
            continue
        is_unassigned[index] = False
        is_near = (boxes[:, 0] < boxes[index, 2]) & (boxes[:, 2] > boxes[index, 0])
        candidates = np.flatnonzero(is_unassigned & is_near & (detections.classes == detections.classes[index]))
        ious = box_iou(boxes[[index]], boxes[candidates])[0]
        match_count = np.count_nonzero(ious >= DUPLICATE_IOU_THRESHOLD)
        scores_by_tile = {int(tile_indices[index]): float(detections.scores[index])}
        for candidate in candidates[np.argsort(-ious)[:match_count]]:
            if tile_indices[candidate] not in scores_by_tile:
                scores_by_tile[int(tile_indices[candidate])] = float(detections.scores[candidate])
                is_unassigned[candidate] = False
        clusters.append(_Cluster(index, scores_by_tile))
    return clusters


def _decay_conflicts(detections: Detections, clusters: Sequence[_Cluster], tiles: Sequence[Tile]) -> Detections:
    """Lower one score of each pair that is nested within a class, or that gives one box two classes.

    `detections` are in descending order of score. The lower score decays, unless it is comparable and comes from a
    smaller tile that shows both boxes whole: so a box around a group of small objects yields to those objects.
    A score never falls below the lower of the pair's two scores in a tile that reported both.
    """
    scores = detections.scores
    decayed_scores = scores.copy()
    best_tiles = [tiles[max(cluster.scores_by_tile, key=cluster.scores_by_tile.__getitem__)] for cluster in clusters]
    for first in range(len(detections)):
        for second in _find_conflicts(detections, first):
            is_overruled = (
                best_tiles[second].long_side < best_tiles[first].long_side
                and _contains_box(best_tiles[second].window, detections.boxes[first])
                and scores[second] >= COMPARABLE_SCORE_RATIO * scores[first]
            )
            winner, loser = (second, first) if is_overruled else (first, second)
            winner_scores, loser_scores = clusters[winner].scores_by_tile, clusters[loser].scores_by_tile
            joint_scores = [min(score, winner_scores.get(tile, 0)) for tile, score in loser_scores.items()]
            decayed_score = scores[loser] * (1 - MAX_SCORE_DECAY * decayed_scores[winner])
            decayed_scores[loser] = min(decayed_scores[loser], max(decayed_score, *joint_scores))
    return replace(detections, scores=decayed_scores)


def _find_conflicts(detections: Detections, index: int) -> list[int]:
    """Return the indices after `index` of the detections that probably describe the same object."""
    box, other_boxes = detections.boxes[[index]], detections.boxes[index + 1 :]
    smaller_areas = np.minimum(compute_box_areas(box), compute_box_areas(other_boxes))
    containments = compute_box_intersections(box, other_boxes)[0] / np.maximum(smaller_areas, 1e-9)
    is_same_class = detections.classes[index + 1 :] == detections.classes[index]
    overlaps = np.where(is_same_class, containments, box_iou(box, other_boxes)[0])
    return (np.flatnonzero(overlaps >= CONFLICT_OVERLAP_THRESHOLD) + index + 1).tolist()


def _contains_box(window: Window, box: Boxes) -> bool:
    window_box = as_boxes(window)[0]
    return bool((box[:2] >= window_box[:2]).all() and (box[2:] <= window_box[2:]).all())
