"""Cut, Paste and Learn (Dwibedi et al.): samples a layout, blends its objects, and labels their visible parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from balgap import Labels, Scene, mask_box
from balgap_plugins.paste.blends import apply_motion_blur, blend_images
from balgap_plugins.paste.hard_negatives import HardNegativeSampler
from balgap_plugins.paste.layout import LayoutSampler
from balgap_plugins.paste.sprites import Placement

if TYPE_CHECKING:
    from balgap import Context, Pools
    from balgap_plugins.paste import CutPasteOptions

UNLABELLED_INSTANCE_ID = 255


@dataclass(frozen=True)
class SceneLayout:
    index: int
    placements: list[Placement]
    background_scene: Scene
    """The final labels and instance map, on the bare background."""


class LayoutCache:
    """Samples the layouts of one set of scenes. It keeps the last, which `every_blend` requests once per mode."""

    def __init__(self, options: CutPasteOptions, pools: Pools, ctx: Context) -> None:
        self.options = options
        self.pools = pools
        self.ctx = ctx
        self.hard_negatives = HardNegativeSampler(pools.seeds)
        self.last_layout: SceneLayout | None = None

    def get_layout(self, index: int) -> SceneLayout:
        """Return the layout that `index` and the random seed determine."""
        layout = self.last_layout  # another thread may replace the attribute
        if layout is None or layout.index != index:
            rng = self.ctx.rng(index)
            background, group = self.pools.background(rng)
            placements = LayoutSampler(self.options, self.pools, self.hard_negatives, rng).sample_placements()
            labels, instances = compute_visible_labels(placements, self.pools.size, self.options.min_visible)
            layout = self.last_layout = SceneLayout(index, placements, Scene(background, labels, group, instances))
        return layout


class CutPaste:
    is_thread_safe = True

    def __init__(self, options: CutPasteOptions) -> None:
        self.options = options
        self.layouts: LayoutCache | None = None

    def scene(self, index: int, pools: Pools, ctx: Context) -> Scene:
        """Return scene `index`. With `options.every_blend`, consecutive scenes share a layout and differ in mode."""
        options = self.options
        layouts = self.layouts
        if layouts is None or layouts.pools is not pools or layouts.ctx is not ctx:
            layouts = self.layouts = LayoutCache(options, pools, ctx)
        rng = ctx.rng("blend", index)
        if options.every_blend:
            layout_index, mode_index = divmod(index, len(options.blends))
        else:
            layout_index, mode_index = index, int(rng.integers(len(options.blends)))
        layout = layouts.get_layout(layout_index)
        mode = options.blends[mode_index]

        image = layout.background_scene.image.copy()
        for placement in layout.placements:
            sprite = placement.sprite
            scene_region, sprite_region = placement.compute_slices(pools.size)
            mask = sprite.mask[sprite_region]
            if mask.any():
                radius = options.poisson_reach * max(sprite.size)
                image[scene_region] = blend_images(image[scene_region], sprite.image[sprite_region], mask, mode, radius)
        if mode == "motion":
            image = apply_motion_blur(image, rng)
        return replace(layout.background_scene, image=image)


def compute_visible_labels(
    placements: Sequence[Placement], scene_size: tuple[int, int], min_visible: float
) -> tuple[Labels, NDArray[np.uint8]]:
    """Return the labels and the instance map of a scene whose width and height are `scene_size`.

    A box covers an object's visible pixels. An object with a visible fraction under `min_visible` is unlabelled.
    """
    placement_map = np.zeros(scene_size[::-1], np.uint8)
    for placement_id, placement in enumerate(placements, start=1):
        scene_region, sprite_region = placement.compute_slices(scene_size)
        np.copyto(placement_map[scene_region], placement_id, where=placement.sprite.mask[sprite_region])

    boxes, classes = [], []
    instance_ids = np.full(256, UNLABELLED_INSTANCE_ID, np.uint8)
    instance_ids[0] = 0
    for placement_id, placement in enumerate(placements, start=1):
        sprite = placement.sprite
        (rows, columns), _ = placement.compute_slices(scene_size)
        visible_mask = placement_map[rows, columns] == placement_id
        visible_area = np.count_nonzero(visible_mask)
        if sprite.label >= 0 and visible_area and visible_area >= min_visible * np.count_nonzero(sprite.mask):
            boxes.append(np.add(mask_box(visible_mask), (columns.start, rows.start) * 2))
            classes.append(sprite.label)
            instance_ids[placement_id] = len(boxes)
    labels = Labels(np.array(boxes, np.float32).reshape(-1, 4), np.array(classes, np.int64))
    return labels, cv2.LUT(placement_map, instance_ids)
