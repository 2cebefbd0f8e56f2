"""Samples a scene's objects and their positions, back to front."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from balgap import Cutout
from balgap_plugins.paste.hard_negatives import HardNegativeSampler
from balgap_plugins.paste.sprites import Placement, Sprite, warp_cutout

if TYPE_CHECKING:
    from balgap import Pools
    from balgap_plugins.paste import CutPasteOptions

MAX_PLACEMENT_ATTEMPTS = 20
MAX_OBJECTS = 254
"""The instance map is uint8, and reserves 0 and 255."""
SPRITES_PER_STACK = 3


@dataclass(frozen=True)
class LayoutSampler:
    options: CutPasteOptions
    pools: Pools
    hard_negatives: HardNegativeSampler
    rng: Generator

    def sample_placements(self) -> list[Placement]:
        """Return one scene's objects in pasting order: stacks with probability `options.stacks`, else scattered."""
        is_stacked = self.rng.random() < self.options.stacks
        placements = self._sample_stacks() if is_stacked else self._sample_scattered_objects()
        return placements[:MAX_OBJECTS]

    def _sample_scattered_objects(self) -> list[Placement]:
        """Place labelled objects and distractors from the largest to the smallest, omitting any that does not fit."""
        options, rng = self.options, self.rng
        label_flags = [True] * rng.integers(*options.objects, endpoint=True)
        label_flags += [False] * rng.integers(*options.distractors, endpoint=True)
        sizes = sorted((self._sample_size(*options.size) for _ in label_flags), reverse=True)
        placements: list[Placement] = []
        for size, is_labelled in zip(sizes, rng.permutation(label_flags), strict=True):
            neighbour = None
            can_copy = placements and is_labelled and placements[-1].sprite.label >= 0
            if can_copy and rng.random() < options.copies:
                neighbour = placements[-1]
                sprite = neighbour.sprite
            else:
                max_degrees = 180 if rng.random() < options.any_rotation else options.rotation
                cutout = self.pools.variant(self.pools.pick(rng), rng) if is_labelled else self._sample_distractor()
                sprite = warp_cutout(cutout, size, rng.uniform(-max_degrees, max_degrees), options.perspective, rng)
                if placements and rng.random() < options.occv2:
                    neighbour = placements[rng.integers(len(placements))]
            placement = self._find_placement(sprite, placements, neighbour)
            if placement is not None:
                placements.append(placement)
        return placements

    def _sample_stacks(self) -> list[Placement]:
        """Place two to four stacks, from the one with the largest objects to the one with the smallest."""
        min_size, max_size = self.options.size
        size_range = min(1.3 * min_size, max_size), max(0.65 * max_size, min_size)
        sizes = [self._sample_size(*size_range) for _ in range(self.rng.integers(2, 5))]
        return [placement for size in sorted(sizes, reverse=True) for placement in self._sample_stack(size)]

    def _sample_stack(self, size: float) -> list[Placement]:
        """Place a grid of nearly upright copies of one cutout, whose long side is `size` pixels."""
        rng = self.rng
        seed_index = self.pools.pick(rng)
        cutout = self.pools.variant(seed_index, rng)
        if rng.random() < self.options.lookalikes:
            cutout = self.hard_negatives.sample_negative(seed_index, cutout, rng) or cutout
        degrees = rng.uniform(-10, 10)
        column_count = int(rng.integers(2, 6))
        row_count = int(rng.integers(1, 4))
        sprites = [
            warp_cutout(cutout, size, degrees + rng.uniform(-4, 4), self.options.perspective / 2, rng)
            for _ in range(SPRITES_PER_STACK)
        ]
        spacing = np.multiply(sprites[0].size, (rng.uniform(0.6, 1.05), rng.uniform(0.8, 1)))
        stack_centre = rng.uniform(0.15, 0.85, 2) * self.pools.size
        centre_cell = np.array([column_count - 1, row_count - 1]) / 2
        column_order = np.arange(column_count)[:: rng.choice([-1, 1])]
        placements = []
        for row in range(row_count):
            for column in column_order:
                sprite = sprites[rng.integers(SPRITES_PER_STACK)]
                offset = (np.array([column, row]) - centre_cell + rng.normal(0, 0.03, 2)) * spacing
                left, top = stack_centre + offset - np.divide(sprite.size, 2)
                placements.append(Placement(sprite, round(left), round(top)))
        return placements

    def _sample_size(self, min_fraction: float, max_fraction: float) -> float:
        """Return a log-uniform length in pixels, between two fractions of the scene's short side."""
        return min(self.pools.size) * float(np.exp(self.rng.uniform(np.log(min_fraction), np.log(max_fraction))))

    def _sample_distractor(self) -> Cutout:
        """Return a hard negative, one of the user's distractors, or a background patch in the shape of a cutout."""
        pools, rng = self.pools, self.rng
        seed_index = int(rng.integers(len(pools.seeds)))
        cutout = pools.variant(seed_index, rng)
        if rng.random() < self.options.lookalikes:
            negative = self.hard_negatives.sample_negative(seed_index, cutout, rng)
            if negative is not None:
                return negative
        if pools.distractors:
            return pools.distractors[int(rng.integers(len(pools.distractors)))]
        height, width = cutout.mask.shape
        return Cutout(pools.texture(width, height, rng), cutout.mask, -1)

    def _find_placement(
        self, sprite: Sprite, placements: Sequence[Placement], neighbour: Placement | None
    ) -> Placement | None:
        """Return a position where `sprite` covers at most `options.overlap` of each earlier box.

        Its box touches or overlaps that of `neighbour`, if given. The result is None if every attempt fails.
        """
        size = np.array(sprite.size)
        max_overhang = self.options.truncation * size
        min_corner = -max_overhang
        max_corner = np.maximum(min_corner, self.pools.size - size + max_overhang)
        if neighbour:
            touching_corners = np.array([np.subtract(neighbour.box[:2], size), neighbour.box[2:]])
            min_corner, max_corner = np.clip(touching_corners, min_corner, max_corner)
        corners = self.rng.uniform(min_corner, max_corner, (MAX_PLACEMENT_ATTEMPTS, 2)).astype(int)

        boxes = np.array([placement.box for placement in placements]).reshape(-1, 4)
        overlap_sizes = np.minimum(corners[:, None] + size, boxes[:, 2:]) - np.maximum(corners[:, None], boxes[:, :2])
        covered_fractions = overlap_sizes.clip(0).prod(axis=2) / (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        valid_corners = corners[(covered_fractions <= self.options.overlap).all(axis=1)]
        if not len(valid_corners):
            return None
        left, top = valid_corners[0].tolist()
        return Placement(sprite, left, top)
