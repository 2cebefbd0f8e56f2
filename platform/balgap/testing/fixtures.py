"""The small synthetic task on which plugins are checked."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from balgap.engine.cache import StageRecord
from balgap.engine.context import StageContext
from balgap.structures import Cutout, Image, Labels, Scene, as_boxes
from balgap_registry.plugin_registry import PluginRegistry

SCENE_SIZE = 140
CLASS_COLOURS = ((220, 40, 30), (30, 60, 220))
"""RGB of the two classes. Backgrounds are green, so a pixel's colour identifies its class."""


@dataclass
class Fixtures:
    """Cutouts, scenes and stage contexts for one plugin's checks, which write under `directory`."""

    directory: Path
    plugin_registry: PluginRegistry
    _directory_count: int = 0

    def create_directory(self) -> Path:
        """Create and return a new, empty directory."""
        self._directory_count += 1
        directory = self.directory / f"stage-{self._directory_count}"
        directory.mkdir()
        return directory

    def create_context(self) -> StageContext:
        """Return a new stage context, always with the same random seed, and reseed torch from it."""
        ctx = StageContext(self.create_directory(), StageRecord(name="check"), seed=0)
        ctx.seed_torch()
        return ctx

    def create_background(self, index: int, width: int = SCENE_SIZE, height: int = SCENE_SIZE) -> Image:
        """Return a noisy green image that depends on `index`."""
        noise = np.random.default_rng(index).integers(-12, 12, (height, width, 3))
        return np.add(noise, (70 + 5 * index, 150, 80)).astype(np.uint8)

    @cached_property
    def cutouts(self) -> list[Cutout]:
        """A striped rectangle (class 0) and a chequered disc (class 1), each in two sizes."""
        cutouts = []
        for index, (height, width) in enumerate(((56, 40), (50, 50), (64, 46), (60, 60))):
            label = index % 2
            y, x = np.mgrid[:height, :width]
            pattern = (y // 7 + label * (x // 7)) % 2
            image = (np.array(CLASS_COLOURS[label]) * (0.7 + 0.3 * pattern[..., None])).astype(np.uint8)
            disc = np.hypot(x - width / 2 + 0.5, y - height / 2 + 0.5) < width / 2
            cutouts.append(Cutout(image, disc | (label == 0), label))
        return cutouts

    @cached_property
    def scenes(self) -> list[Scene]:
        """Four scenes, each with one object of each class."""
        scenes = []
        for index in range(4):
            image = self.create_background(index)
            instances = np.zeros((SCENE_SIZE, SCENE_SIZE), np.uint8)
            boxes = []
            for label in range(2):
                cutout = self.cutouts[index // 2 * 2 + label]
                left, top = 6 + 68 * ((index + label) % 2), 8 + (23 * index + 37 * label) % 64
                right, bottom = left + cutout.mask.shape[1], top + cutout.mask.shape[0]
                image[top:bottom, left:right][cutout.mask] = cutout.image[cutout.mask]
                instances[top:bottom, left:right][cutout.mask] = label + 1
                boxes.append((left, top, right, bottom))
            scenes.append(Scene(image, Labels(as_boxes(boxes), np.arange(2)), index, instances))
        return scenes
