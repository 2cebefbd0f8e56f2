"""Generates labelled scenes on demand, for the stage that stores them and for training on the fly."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.random import Generator

from balgap.contracts import Paster, SceneDiversifier, Simplifier, build_plugin
from balgap.engine.stage import Stage, StageInputs
from balgap.imaging.geometry import compute_box_areas, compute_box_intersections
from balgap.pipeline.pools import StoredPools
from balgap.pipeline.real_crops import sample_crop
from balgap.storage.artifacts import BackgroundStore, CutoutStore, VariantStore
from balgap.structures import ImageSize, Labels, Scene
from balgap_registry.plugin_registry import ConfiguredPlugin

if TYPE_CHECKING:
    from balgap.contracts import Context
    from balgap.pipeline.real_crops import LabelledFile

REAL_BACKGROUND_PROBABILITY = 0.6
MAX_OVERLAID_OBJECTS = 3
MAX_COVERED_FRACTION = 0.25
"""The fraction of a real object's box that an overlaid object's box may cover."""


@dataclass(frozen=True, kw_only=True)
class SceneRecipe:
    """Everything but the random generators that determines a scene."""

    paster: ConfiguredPlugin
    size: ImageSize
    cutouts: Stage[CutoutStore]
    distractors: Stage[CutoutStore] | None
    variants: Stage[VariantStore] | None
    variant_count: int
    backgrounds: Stage[BackgroundStore]
    simplifiers: Sequence[ConfiguredPlugin]
    scene_diversifiers: Sequence[ConfiguredPlugin]
    """Applied to each finished scene."""

    @property
    def recipe(self) -> SceneRecipe:
        """These fields alone. A stage that holds them depends on the paster's inputs, and not on stored scenes."""
        return SceneRecipe(**{field.name: getattr(self, field.name) for field in fields(SceneRecipe)})

    def open_pools(self, inputs: StageInputs) -> StoredPools:
        """Return the pools from which the paster samples."""
        return StoredPools(
            size=self.size,
            seeds=inputs.read(self.cutouts),
            distractors=inputs.read(self.distractors) or (),
            variants=inputs.read(self.variants),
            variant_count=self.variant_count,
            background_directory=inputs.read(self.backgrounds).directory,
            simplifiers=[build_plugin(plugin, Simplifier) for plugin in self.simplifiers],
        )

    def open_scenes(self, scene_count: int, inputs: StageInputs, ctx: Context) -> GeneratedScenes:
        """Return a source of `scene_count` scenes, whose randomness comes from `ctx`."""
        diversifiers = [build_plugin(plugin, SceneDiversifier) for plugin in self.scene_diversifiers]
        return GeneratedScenes(
            scene_count, build_plugin(self.paster, Paster), self.open_pools(inputs), diversifiers, ctx
        )


@dataclass(frozen=True)
class GeneratedScenes:
    """Implements `balgap.SampleSource` by pasting a scene at each access."""

    scene_count: int
    paster: Paster
    pools: StoredPools
    diversifiers: Sequence[SceneDiversifier]
    ctx: Context
    real_backgrounds: Sequence[LabelledFile] = ()
    """Crops of these images make up `REAL_BACKGROUND_PROBABILITY` of the scenes."""

    def __len__(self) -> int:
        return self.scene_count

    def __getitem__(self, index: int) -> Scene:
        """Paste scene `index`, possibly onto a real background, and apply the scene diversifiers."""
        if not 0 <= index < self.scene_count:
            raise IndexError(f"scene index {index}: expected 0 to {self.scene_count - 1}")
        scene = self.paster.scene(index, self.pools, self.ctx)
        rng = self.ctx.rng("real background", index)
        if self.real_backgrounds and rng.random() < REAL_BACKGROUND_PROBABILITY:
            background = self.real_backgrounds[int(rng.integers(len(self.real_backgrounds)))]
            scene = overlay_objects(sample_crop(background, self.pools.size, rng), scene, rng)
        for diversifier in self.diversifiers:
            scene = replace(scene, image=diversifier.finish(scene.image, self.ctx.rng("finish", index)))
        return deepcopy(scene)  # a plugin may draw the next scene into the same arrays


def overlay_objects(background: Scene, pasted_scene: Scene, rng: Generator) -> Scene:
    """Return `background` with up to `MAX_OVERLAID_OBJECTS` of the labelled objects of `pasted_scene` drawn on it.

    They keep their positions, so one that would hide an object of `background` is left out. A scene without an
    instance map contributes none.
    """
    if pasted_scene.instances is None:
        return background
    real_labels, pasted_labels = background.labels, pasted_scene.labels
    intersections = compute_box_intersections(pasted_labels.boxes, real_labels.boxes)
    is_allowed = (intersections <= MAX_COVERED_FRACTION * compute_box_areas(real_labels.boxes)).all(axis=1)
    indices = rng.permutation(np.flatnonzero(is_allowed))[:MAX_OVERLAID_OBJECTS]

    mask = np.isin(pasted_scene.instances, indices + 1).astype(np.float32)
    # Feathering only inward keeps the pixels of the pasted scene's own background out.
    alpha = mask * cv2.blur(mask, (3, 3))
    image = cv2.blendLinear(pasted_scene.image, background.image, alpha, 1 - alpha)
    boxes = np.concatenate([real_labels.boxes, pasted_labels.boxes[indices]])
    classes = np.concatenate([real_labels.classes, pasted_labels.classes[indices]])
    return Scene(image, Labels(boxes, classes, real_labels.ignored), background.group)
